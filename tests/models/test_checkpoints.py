import argparse
from fractions import Fraction

import pytest
import timm
import torch
from safetensors.torch import save_file

from runner.errors import RunError
from runner.models.checkpoint import read_checkpoint
from runner.models.pytorch import hash_weights


def build(classes=None):
    return timm.create_model("test_resnet", num_classes=classes)


PLAIN, AVERAGE = build(7), build(7)


def state(prefix="", module=PLAIN):
    return {prefix + name: tensor for name, tensor in module.state_dict().items()}


@pytest.fixture
def load(tmp_path):
    def load(content, allow_pickle=False, ema=None, key=None, save=torch.save):
        save(content, tmp_path / "weights.bin")
        stored, assumed = read_checkpoint(tmp_path / "weights.bin", list(state()), allow_pickle, ema, key)
        return hash_weights(stored.load_into(build)), stored.description, assumed

    return load


@pytest.mark.parametrize(
    "content",
    [
        state(),
        state("module."),
        state("_orig_mod.module."),
        {"model": state(), "args": argparse.Namespace(lr=1), "optimizer": {"state": {0: {"exp_avg": torch.ones(9)}}}},
        {"state_dict": state("net."), "epoch": 3, "callbacks": {"best": {"score": torch.tensor(1.0)}}},
    ],
)
def test_wrappers_are_seen_through(load, content):
    weights, description, assumed = load(content)
    assert (weights, "plain weights" in description, assumed) == (hash_weights(PLAIN), True, [])


def test_safetensors(load):
    assert load(state(), save=save_file)[0] == hash_weights(PLAIN)


@pytest.mark.parametrize(
    "content",
    [
        {"state_dict": state(), "state_dict_ema": state("module.", AVERAGE)},
        {"model": state(), "model_ema": state("module.", AVERAGE) | {"n_averaged": torch.tensor(5)}},
        {"state_dict": state("model.") | state("model_ema.module.", AVERAGE)},
    ],
)
def test_ema_weights_are_taken_and_marked_as_assumed(load, content):
    weights, description, (assumed,) = load(content)
    assert (weights, "EMA weights" in description, "model.ema=false" in assumed) == (hash_weights(AVERAGE), True, True)
    assert load(content, ema=False)[0] == hash_weights(PLAIN)


@pytest.mark.parametrize("content", [PLAIN, {"state_dict": state(), "options": Fraction(1, 3)}])
def test_nothing_is_unpickled_unless_asked(load, content):
    with pytest.raises(RunError, match=r"model\.allow_pickle=true"):
        load(content)
    assert load(content, allow_pickle=True)[0] == hash_weights(PLAIN)


@pytest.mark.parametrize(
    ("content", "message", "key"),
    [
        ({"student": state(), "teacher": state("", AVERAGE)}, "several sets", "student"),
        ({"state_dict": state("net.") | {"head.weight": torch.ones(2)}}, "'head.weight'", "state_dict.net"),
    ],
)
def test_an_unclear_file_needs_a_key(load, content, message, key):
    with pytest.raises(RunError, match=f"{message}.*model.weights_key"):
        load(content)
    assert load(content, key=key)[0] == hash_weights(PLAIN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({k: v for k, v in state().items() if k != "bn1.bias"}, "lacks 'bn1.bias'"),
        (state() | {"extra.weight": torch.ones(1)}, "has no 'extra.weight'"),
        (state() | {"bn1.bias": torch.ones(3)}, r"'bn1.bias' has shape \[3\]"),
        ({"other": torch.ones(1)}, "lacks"),
        ([1, 2], "no named tensors"),
    ],
)
def test_never_a_partial_load(load, content, message):
    with pytest.raises(RunError, match=message):
        load(content)


@pytest.mark.parametrize("data", [b"", b"<html>Not found</html>", b"PK\x03\x04 cut", b"\xff\0\0\0\0\0\0\0{cut"])
def test_a_damaged_file_is_named(load, data):
    with pytest.raises(RunError, match=r"weights\.bin' is not a whole"):
        load(data, save=lambda content, path: path.write_bytes(content))
