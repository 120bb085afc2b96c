import subprocess
import sys

import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn

import boardfit
from boardfit import InputError
from boardfit.models.snapshots import snapshot_plan
from boardfit.models.user_code import resolve
from boardfit.spec.model import ModelSpec
from tests.pruning.networks import assert_same, head, images, ready, resnet, unit

SOURCE = """
import torch
from torch import nn

class Halves(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU())
        self.left, self.right = nn.Conv2d(8, 4, 1, bias=False), nn.Conv2d(24, 4, 1, groups=2)

    def forward(self, x):
        left, right = self.stem(x).split([8, 24], 1)
        return self.left(left) + self.right(right)
"""


def test_a_model_pruned_twice_loads_in_a_new_process_from_another_folder(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "halves.py").write_text(SOURCE)
    source = ModelSpec(source=f"{tmp_path / 'halves.py'}:Halves")
    first = boardfit.prune(ready(resolve(source.source)()), images(1), 0.3)
    second = boardfit.prune(first.model, images(1), 0.3)
    boardfit.save_snapshot(tmp_path / "run" / "twice.safetensors", second.model, [first.plan, second.plan], source)
    torch.save(images(), tmp_path / "run" / "images.pt")

    script = (
        "import boardfit, torch; model = boardfit.load_snapshot('twice.safetensors');"
        "torch.save(model(torch.load('images.pt')), 'out.pt')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "run", check=True)
    torch.testing.assert_close(torch.load(tmp_path / "run" / "out.pt"), second.model(images()))


@pytest.fixture(scope="module")
def pruned():
    torch.manual_seed(0)
    return boardfit.prune(resnet(), images(1), 0.8, [images(32)], blocks=True)


@pytest.fixture
def saved(pruned, tmp_path):
    boardfit.save_snapshot(tmp_path / "pruned.safetensors", pruned.model, pruned.plan)
    return tmp_path / "pruned.safetensors"


def test_a_snapshot_is_replayed_on_a_fresh_model_which_stays_as_it_was(pruned, saved):
    fresh = resnet()
    assert pruned.plan.removed_blocks
    assert_same(pruned.model, boardfit.load_snapshot(saved, fresh))
    assert fresh[0][0].weight.shape == (32, 3, 3, 3)
    assert snapshot_plan(saved) == pruned.plan


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "is damaged"),
        (lambda content: b"", "is damaged"),
        (lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "do not match their checksum"),
        (lambda content: content.replace(b"snapshot-1", b"snapshot-2"), "not a snapshot that this version can read"),
        (lambda content: safetensors.torch.save({"weight": torch.zeros(1)}), "Plain weights go in"),
    ],
)
def test_a_damaged_snapshot_is_named_as_such(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(InputError, match=message):
        boardfit.load_snapshot(saved, resnet())


def test_a_snapshot_says_when_it_lacks_its_model_or_has_the_wrong_one(saved):
    with pytest.raises(InputError, match="Pass the unpruned model"):
        boardfit.load_snapshot(saved)
    with pytest.raises(InputError, match="does not fit this model"):
        boardfit.load_snapshot(saved, nn.Sequential(unit(3, 8), head(8)))
    with pytest.raises(InputError, match="There is no snapshot"):
        boardfit.load_snapshot(saved.with_name("other"))


def test_a_module_that_checks_its_own_version_loads(tmp_path):
    model = torchvision.models.mnasnet0_5(num_classes=2)
    boardfit.save_snapshot(tmp_path / "whole.safetensors", model)
    loaded = boardfit.load_snapshot(tmp_path / "whole.safetensors", torchvision.models.mnasnet0_5(num_classes=2))
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
