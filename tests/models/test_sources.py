import re

import pytest
import timm
import torch
import torchvision
from torch import nn

from boardfit import InputError
from boardfit.models import build_model
from boardfit.models.libraries import cut_to_wordnet_ids
from boardfit.models.networks import Network
from boardfit.models.sources import build_network
from boardfit.spec.model import ModelSpec
from boardfit.spec.settings import parse
from tests.data.files import write
from tests.models import detectors


def from_file(folder, source):
    return build_model(parse(ModelSpec, {"source": source}, origin="job", folder=folder))


@pytest.mark.parametrize(
    ("source", "build"),
    [
        ("timm:test_resnet", lambda: timm.create_model("test_resnet", num_classes=5)),
        ("torchvision:squeezenet1_1", lambda: torchvision.models.squeezenet1_1(num_classes=5)),
        ("torchvision:mnasnet0_5", lambda: torchvision.models.mnasnet0_5(num_classes=5)),
    ],
)
def test_a_library_model_takes_its_class_count_from_the_checkpoint(tmp_path, source, build):
    theirs, images = build().eval(), torch.randn(2, 3, 32, 32)
    torch.save(nn.DataParallel(theirs).state_dict(), tmp_path / "best.pt")
    network = build_network(ModelSpec(source=source, weights=tmp_path / "best.pt"))
    assert torch.equal(network.module(images), theirs(images))
    bare = build_model(ModelSpec(source=source, arguments=network.arguments), weights=False)
    assert bare(images).shape == (2, 5)


@pytest.mark.parametrize("reduced", [False, True], ids=["from the ImageNet backbone", "from the COCO model"])
def test_ssdlite_loads_with_either_of_the_tails_that_torchvision_gives_it(tmp_path, monkeypatch, reduced):
    from torchvision.models.detection import ssdlite

    with monkeypatch.context() as patch:
        backbone = ssdlite.mobilenet_v3_large
        patch.setattr(ssdlite, "mobilenet_v3_large", lambda **given: backbone(**given | {"reduced_tail": reduced}))
        state = ssdlite.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4).state_dict()
    torch.save(state, tmp_path / "best.pt")
    source = "torchvision:ssdlite320_mobilenet_v3_large"
    network = build_network(ModelSpec(source=source, weights=tmp_path / "best.pt"))
    assert (network.input, network.preprocessing["mean"]) == ((3, 320, 320), [0.5] * 3)
    assert all(torch.equal(tensor, state[name]) for name, tensor in network.module.state_dict().items())
    build_model(ModelSpec(source=source, arguments=network.arguments), weights=False).load_state_dict(state)


def test_wordnet_ids_choose_the_rows_of_a_pretrained_classifier():
    whole = nn.Sequential(nn.Linear(4, 1000))
    wanted = whole(features := torch.randn(2, 4))[:, [0, 217]]
    cut = cut_to_wordnet_ids(Network(whole, pretrained=True), ["n01440764", "n02102040"])
    torch.testing.assert_close(cut.module(features), wanted)


def test_a_users_module_is_never_changed():
    theirs = nn.Sequential(nn.Linear(2, 2), nn.Dropout()).double().requires_grad_(False)
    ours = build_model(ModelSpec(source=theirs))
    assert (ours.training, ours[0].weight.dtype, ours[0].weight.requires_grad) == (False, torch.float32, True)
    assert (theirs.training, theirs[0].weight.dtype, theirs[0].weight.requires_grad) == (True, torch.float64, False)


def test_two_files_of_one_name_stay_apart_and_can_import_their_neighbours(tmp_path):
    for width in (2, 3):
        write(tmp_path / f"{width}/width_of_{width}.py", f"WIDTH = {width}")
        code = f"import torch\nfrom width_of_{width} import WIDTH\ndef build(): return torch.nn.Linear(1, WIDTH)"
        write(tmp_path / f"{width}/my nets.py", code, encoding="utf-8-sig", newline="\r\n")
        assert from_file(tmp_path / str(width), "my nets.py:build").out_features == width


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("timm:resnet81", "Did you mean resnet18"),
        ("torchvision:ResNet18", "Did you mean resnet18"),
        ("resnet18", "write it as FILE.py:FUNCTION"),
        ("gone.py:build", r"gone\.py does not exist"),
        ("nets.py:biuld", "It defines: broken, nothing"),
        ("nets.py:broken", r"nets\.py, line 2: ZeroDivisionError"),
        ("nets.py:nothing", "returned NoneType, not a model"),
        ("ultralytics:best.pt", "trust_pickle: true"),
    ],
)
def test_a_source_that_cannot_be_built_gets_its_remedy(tmp_path, source, message):
    write(tmp_path / "nets.py", "def broken():\n    return 1 / 0\ndef nothing():\n    pass\n")
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, source)


def test_a_checkpoint_from_an_older_torchvision_has_its_keys_renamed(tmp_path):
    state = detectors.retinanet().state_dict()
    old = {re.sub(r"head\.conv\.(\d)\.0", lambda m: f"head.conv.{2 * int(m[1])}", k): v for k, v in state.items()}
    assert old.keys() != state.keys()
    torch.save(old, tmp_path / "old.pt")
    loaded = build_model(ModelSpec(source=detectors.retinanet, weights=tmp_path / "old.pt")).state_dict()
    assert all(torch.equal(loaded[name], tensor) for name, tensor in state.items())
