"""Which architectures get through prune, save, load, export, quantize and measure, beside plain Torch-Pruning.

    python -m benchmarks.coverage [NAME...]

Weights are random, so nothing is downloaded. A cut is right by value if it gives what the whole model gives with every
removed weight set to zero. That cannot hold where a LayerNorm or GroupNorm was narrowed, and the table then says so.
"""

import argparse
import copy
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import timm
import torch
import torchvision
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import boardfit
from boardfit import devices, quantization
from boardfit.models import tensors_in
from boardfit.models.surgery import apply_plan
from boardfit.spec.measurement import MeasureOptions
from boardfit.spec.pruning import PruningPlan

RATIO = 0.4
CLASSES = 10


class UNet(nn.Module):
    """Ronneberger, Fischer and Brox (2015), with BatchNorm and padding, at half the width."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()
        pairs = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.down = nn.ModuleList(self.stage(a, b) for a, b in zip((3, *widths), widths, strict=False))
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in pairs)
        self.merge = nn.ModuleList(self.stage(2 * narrow, narrow) for _, narrow in pairs)
        self.head = nn.Conv2d(widths[0], CLASSES, 1)

    @staticmethod
    def stage(inputs: int, width: int) -> nn.Module:
        return nn.Sequential(*(torchvision.ops.Conv2dNormActivation(n, width) for n in (inputs, width)))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.down:
            x = stage(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([up(x), skip], 1))
        return self.head(x)


def vgg() -> nn.Module:
    """VGG-11 with 512 hidden units in place of 4,096, which would only make the files large."""
    with torch.device("meta"):
        model = torchvision.models.vgg11_bn(init_weights=False)
    model.features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["A"], batch_norm=True)
    model.classifier = nn.Sequential(nn.Linear(512 * 49, 512), nn.ReLU(), nn.Dropout(), nn.Linear(512, CLASSES))
    return model


def _torchvision(name: str, size: int = 64, **options: object) -> tuple[Callable[[], nn.Module], int]:
    return partial(torchvision.models.get_model, name, num_classes=CLASSES, **options), size


def _timm(name: str, size: int = 64, **options: object) -> tuple[Callable[[], nn.Module], int]:
    return partial(timm.create_model, name, num_classes=CLASSES, **options), size


ARCHITECTURES = {
    "resnet18": _torchvision("resnet18"),
    "resnet50": _torchvision("resnet50"),
    "resnext50_32x4d": _torchvision("resnext50_32x4d"),
    "seresnet18": _timm("seresnet18"),
    "res2net50_26w_4s": _timm("res2net50_26w_4s"),
    "regnet_x_400mf": _torchvision("regnet_x_400mf"),
    "regnet_y_400mf": _torchvision("regnet_y_400mf"),
    "vgg11_bn": (vgg, 224),
    "densenet121": _torchvision("densenet121"),
    "googlenet": _torchvision("googlenet", aux_logits=False, init_weights=False),
    "inception_v3": _timm("inception_v3", 96),
    "squeezenet1_1": _torchvision("squeezenet1_1"),
    "shufflenet_v2_x1_0": _torchvision("shufflenet_v2_x1_0"),
    "mnasnet0_5": _torchvision("mnasnet0_5"),
    "mobilenet_v2": _torchvision("mobilenet_v2"),
    "mobilenet_v3_small": _torchvision("mobilenet_v3_small"),
    "mobilenetv3_large_100": _timm("mobilenetv3_large_100"),
    "mobilenetv4_conv_small": _timm("mobilenetv4_conv_small"),
    "efficientnet_b0": _torchvision("efficientnet_b0"),
    "tf_efficientnet_lite0": _timm("tf_efficientnet_lite0"),
    "ghostnet_100": _timm("ghostnet_100"),
    "repvgg_a0": _timm("repvgg_a0"),
    "cs3darknet_s": _timm("cs3darknet_s"),
    "convnext_atto": _timm("convnext_atto"),
    "convnext_tiny": _torchvision("convnext_tiny"),
    "vit_small_patch16_224": _timm("vit_small_patch16_224", img_size=64),
    "deit_tiny_distilled_patch16_224": _timm("deit_tiny_distilled_patch16_224", img_size=64),
    "swin_tiny_patch4_window7_224": _timm("swin_tiny_patch4_window7_224", 224),
    "deeplabv3_mobilenet_v3_large": _torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "lraspp_mobilenet_v3_large": _torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
    "unet": (UNet, 64),
}


@torch.no_grad()
def lively(model: nn.Module, images: Tensor) -> nn.Module:
    """Fresh weights often hide a branch behind a zero gamma, or let the signal die away. These do neither."""
    for parameter in model.parameters():
        if parameter.squeeze().ndim == 1 and parameter.min() == parameter.max():
            parameter.uniform_(0.2, 0.6)
    norms = {module: module.momentum for module in model.eval().modules() if isinstance(module, nn.BatchNorm2d)}
    for norm in norms:
        norm.momentum, norm.training = 1.0, True
    model(images)
    for norm, momentum in norms.items():
        norm.momentum = momentum
        norm.running_var += 0.1
    return model.eval()


@torch.no_grad()
def macs(model: nn.Module, images: Tensor) -> int:
    with FlopCounterMode(display=False) as counter, nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        copy.deepcopy(model).requires_grad_(False)(images)
    return counter.get_total_flops() // 2


@torch.no_grad()
def agree(whole: nn.Module, cut: nn.Module, images: Tensor) -> bool:
    """With 40% of a random network silenced, its stored statistics can leave outputs that ignore the image. So the two
    are also compared on the batch's own statistics, against how much the outputs vary from one image to another.
    """
    expected, got = (tensors_in(model(images))[0] for model in (whole, cut))
    if expected.shape != got.shape or not (expected - got).abs().max() <= 1e-4 * expected.abs().max():
        return False
    expected, got = (tensors_in(_on_batch_statistics(model)(images))[0] for model in (whole, cut))
    return bool((expected - got).abs().max() < 0.01 * (expected - expected.mean(0)).abs().max())


def _on_batch_statistics(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model)
    for module in model.modules():
        module.training |= isinstance(module, nn.BatchNorm2d)
    return model


def numbered(tensor: Tensor) -> Tensor:
    return torch.arange(tensor.numel(), dtype=torch.float32).view_as(tensor)


@torch.no_grad()
def by_value(whole: nn.Module, cut: nn.Module, survivors: Mapping[str, Tensor], images: Tensor) -> str:
    """`survivors` hold, for each parameter, the places in the whole model's of the values that were kept."""
    silenced = copy.deepcopy(whole)
    for name, parameter in silenced.named_parameters():
        places = survivors[name].long().ravel()
        owner = silenced.get_submodule(name.rpartition(".")[0])
        if len(places) < parameter.numel() and isinstance(owner, nn.LayerNorm | nn.GroupNorm):
            return "norm narrowed"
        parameter.view(-1).mul_(torch.zeros(parameter.numel()).index_fill_(0, places, 1))
    return "right" if agree(silenced, cut, images) else "WRONG"


def plan_by_value(model: nn.Module, plan: PruningPlan, images: Tensor) -> str:
    places = {name: numbered(parameter) for name, parameter in model.named_parameters()}
    survivors = dict(apply_plan(model, plan, places).named_parameters())
    return by_value(model, apply_plan(model, plan), survivors, images)


@dataclass(frozen=True)
class Outcome:
    removed: float
    value: str
    size_share: float | None = None
    """The INT8 file's size, against the original's parameters in FP32."""


def ours(model: nn.Module, images: Tensor, device: devices.Device, folder: Path) -> Outcome:
    pruned = boardfit.prune(model, images[:1], RATIO)
    value = plan_by_value(model, pruned.plan, images)
    boardfit.save_snapshot(folder / "pruned.safetensors", pruned.model, pruned.plan)
    loaded = boardfit.load_snapshot(folder / "pruned.safetensors", model)
    if not agree(pruned.model, loaded, images):
        value = "WRONG after loading"
    boardfit.export_onnx(loaded, (images[:1],), folder / "float.onnx")
    calibration = [(image[None].numpy(),) for image in images]
    quantization.convert(folder / "float.onnx", folder / "int8.onnx", device.recipe("int8"), calibration)
    measured = device.measure(folder / "int8.onnx", MeasureOptions.quick())
    size_share = measured.size_bytes / (4 * sum(parameter.numel() for parameter in model.parameters()))
    return Outcome(1 - macs(loaded, images[:1]) / macs(model, images[:1]), value, size_share)


def peer(model: nn.Module, images: Tensor) -> Outcome:
    """Group magnitude with its defaults, told only which layers give the outputs."""
    import torch_pruning

    cut = copy.deepcopy(model)
    layers = [module for module in cut.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
    pruner = torch_pruning.pruner.BasePruner(
        cut,
        images[:1],
        importance=torch_pruning.importance.GroupMagnitudeImportance(),
        pruning_ratio=RATIO,
        ignored_layers=[layer for layer in layers if len(layer.weight) == CLASSES],
        round_to=8,
    )
    # It slices a gradient along with its parameter, which shows what it kept.
    for parameter in cut.parameters():
        parameter.grad = numbered(parameter)
    pruner.step()
    removed = 1 - macs(cut, images[:1]) / macs(model, images[:1])
    if any(parameter.grad is None for parameter in cut.parameters()):
        return Outcome(removed, "not checked")
    return Outcome(removed, by_value(model, cut, {name: p.grad for name, p in cut.named_parameters()}, images))


def build(name: str) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    make, size = ARCHITECTURES[name]
    images = torch.randn(4, 3, size, size) * torch.rand(4, 3, 1, 1) * 2 + torch.randn(4, 3, 1, 1)
    return lively(make(), images), images


def cells(attempt: Callable[[], Outcome]) -> str:
    try:
        outcome = attempt()
    except Exception as failure:
        return f"crash | {type(failure).__name__}: {str(failure).partition(chr(10))[0][:60]}"
    size = "" if outcome.size_share is None else f" | {outcome.size_share:.1%}"
    return f"{outcome.removed:.0%} | {outcome.value}{size}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(ARCHITECTURES)}")
    names = parser.parse_args().names or list(ARCHITECTURES)
    if unknown := [name for name in names if name not in ARCHITECTURES]:
        parser.error(f"not in the table: {', '.join(unknown)}")
    print("| Architecture | Work removed | By value | INT8 size | Torch-Pruning: work removed | By value |")
    print("|---|---|---|---|---|---|")
    with devices.connect(devices.load_profile("cpu")) as device, tempfile.TemporaryDirectory() as folder:
        for name in names:
            model, images = build(name)
            mine = cells(partial(ours, model, images, device, Path(folder)))
            print(f"| {name} | {mine} | {cells(partial(peer, model, images))} |", flush=True)


if __name__ == "__main__":
    main()
