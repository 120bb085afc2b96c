import argparse
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from boardfit import InputError
from boardfit.models import build_model
from boardfit.spec.model import ModelSpec


def network(classes=2):
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, classes))


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def same(model, state):
    return all(torch.equal(tensor, state[name]) for name, tensor in model.state_dict().items())


def load(path, **settings):
    return build_model(ModelSpec(source=network, weights=path, **settings))


FORMS = {
    "plain": lambda state: state,
    "DataParallel": lambda state: prefixed("module.", state),
    "compiled under DDP": lambda state: prefixed("module._orig_mod.", state),
    "Lightning": lambda state: {
        "state_dict": prefixed("model.", state) | {"criterion.weight": torch.ones(2)},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.zeros(4)}}}],
        "hyper_parameters": {"root": Path("data")},
    },
    "training script": lambda state: {
        "model": state,
        "ema": network().state_dict(),
        "args": argparse.Namespace(lr=0.1),
        "best": np.float64(0.9),
        "curve": np.ones(3, np.float32),
        "loss": torch.tensor(0.1),
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_checkpoints_load_as_training_scripts_save_them(tmp_path, form):
    state = network().state_dict()
    torch.save(FORMS[form](state), tmp_path / "best.ckpt")
    assert same(load(tmp_path / "best.ckpt"), state)


def test_safetensors_load_under_any_name(tmp_path):
    safetensors.torch.save_file(state := network().state_dict(), tmp_path / "best.bin")
    assert same(load(tmp_path / "best.bin"), state)


def test_several_sets_of_weights_need_a_choice(tmp_path):
    torch.save({"student": (state := network().state_dict()), "teacher": network().state_dict()}, tmp_path / "both.pt")
    with pytest.raises(InputError, match=r"(?s)student, teacher.*weights_key"):
        load(tmp_path / "both.pt")
    assert same(load(tmp_path / "both.pt", weights_key="student"), state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("3.bias"), "Missing from the file: 3.bias"),
        (lambda state: state.update({"4.weight": torch.ones(1)}), "Not in the model: 4.weight"),
        (
            lambda state: state.update(network(5).state_dict()),
            r"3.weight \(\[5, 4\] in the file, \[2, 4\] in the model",
        ),
        (lambda state: state["0.bias"].fill_(torch.nan), "NaN in 0.bias"),
    ],
)
def test_weights_never_load_in_part(tmp_path, change, message):
    change(state := network().state_dict())
    torch.save(state, tmp_path / "best.pt")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "best.pt")


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_code_in_a_checkpoint_runs_only_with_consent(tmp_path):
    model = network()
    torch.save({"model": model, "extra": LeavesAMark(tmp_path / "ran")}, tmp_path / "whole.pt")
    with pytest.raises(InputError, match="trust_pickle: true"):
        load(tmp_path / "whole.pt")
    assert not (tmp_path / "ran").exists()
    assert same(load(tmp_path / "whole.pt", trust_pickle=True), model.state_dict())
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:500], "Check that it is whole"),
        (lambda whole: b"", "not a PyTorch checkpoint"),
        (lambda whole: b"<!DOCTYPE html>", "not a PyTorch checkpoint"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_checkpoint_is_not_mistaken_for_one_that_needs_trust(tmp_path, damage, message):
    torch.save(network().state_dict(), path := tmp_path / "best.pt")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load(path)
