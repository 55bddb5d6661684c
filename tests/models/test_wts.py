import struct

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

from runner.errors import RunError
from runner.models import wts_file
from runner.models.pytorch import hash_weights
from runner.models.wts import Wts
from tests.conftest import TINY
from tests.seeded import given

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
VALUES = {"conv.weight": [1.5, 0.0, -2.25, 1e-40, 3.0], "bn.num_batches_tracked": [0.0], "fc.bias": [0.1, -7.0]}


def text(word="{:08x}", gap=" ", after=" ", end="\n"):
    def line(name, values):
        words = (word.format(struct.unpack(">I", struct.pack(">f", value))[0]) for value in values)
        return f"{name} {len(values)}{after}{gap.join(words)}"

    return end.join([str(len(VALUES)), *(line(*item) for item in VALUES.items())]) + end


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("wts") / "model.wts"

    def parse(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return wts_file.read(path)

    return parse


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text(after="  "),
        text(gap="  "),
        text(gap="\t"),
        text(end="\r\n"),
        text(end=" \n\n"),
        text("{:08X}"),
        text("{:x}"),
        text("{:#x}"),
        text().rstrip(),
        "\ufeff" + text(),
    ],
)
def test_every_writers_form_gives_the_same_weights(read, content):
    assert {k: v.tolist() for k, v in read(content).items()} == {k: np.float32(v).tolist() for k, v in VALUES.items()}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (text().replace("3\n", "4\n", 1), "line 1: it promises 4 tensors, but the file has 3"),
        (
            text().replace("weight 5", "weight 99999999999"),
            "line 2: 'conv.weight' promises 99999999999 values, but has 5",
        ),
        (text()[:-10], "line 4: 'fc.bias' promises 2 values, but has 1"),
        (text()[:-3], "line 4: the last value of 'fc.bias' is cut short"),
        (text().replace("3fc00000", "3fc0000g"), "line 2: 'conv.weight' holds '3fc0000g'"),
        (text().replace("3fc00000", "3fc000000"), "line 2: 'conv.weight' holds '3fc000000'"),
        (text().replace("fc.bias", "conv.weight"), "line 4: 'conv.weight' is there twice"),
        (b"PK\x03\x04\xff\xfe", "line 1: expected the number of tensors"),
    ],
)
def test_damage_is_named_by_line(read, content, message):
    with pytest.raises(RunError, match=message):
        read(content)


@given(bits=st.lists(st.lists(st.integers(0, 2**32 - 1), max_size=20), max_size=5))
def test_any_bits_round_trip(tmp_path_factory, bits):
    path = tmp_path_factory.getbasetemp() / "round.wts"
    wts_file.write(path, {f"t{i}": np.array(row, np.uint32).view(np.float32) for i, row in enumerate(bits)})
    assert [values.view(np.uint32).tolist() for values in wts_file.read(path).values()] == bits


def test_a_file_cut_anywhere_is_refused(read):
    for length in range(len(text()) - 1):
        with pytest.raises(RunError):
            read(text()[:length])


@given(at=st.integers(0, len(text())), junk=st.binary(min_size=1, max_size=4))
def test_garbled_bytes_give_weights_of_the_declared_size_or_a_clear_error(read, at, junk):
    try:
        sizes = [len(values) for values in read(text().encode()[:at] + junk + text().encode()[at:]).values()]
    except RunError as error:
        assert "line" in str(error)
    else:
        assert sizes == [5, 1, 2]


def test_a_saved_model_comes_back_the_same_and_says_what_it_assumed(cli):
    saved = cli(*TINY, "model.save_wts=true")
    loaded = cli("model=wts", f"model.path={saved.record['artifacts']['wts']}", *TINY[1:2], *TINY[3:], "backend=torch")
    assert loaded.metrics["agreement"] == 1
    assert loaded.record["hashes"] == saved.record["hashes"]
    assert "preprocessing is that of timm test_resnet" in loaded.text


@pytest.fixture
def export(tmp_path):
    def run(state, name):
        wts_file.write(tmp_path / "m.wts", {key: tensor.numpy() for key, tensor in state.items()})
        return Wts(path=str(tmp_path / "m.wts"), name=name, input_shape=[3, 64, 64]).export(tmp_path, 0)

    return run


def test_a_torchvision_architecture_with_another_number_of_classes(export):
    from torchvision.models import squeezenet1_1

    module = squeezenet1_1(num_classes=7)
    info = export(module.state_dict(), "squeezenet1_1")
    assert (info.weights_hash, info.signature.outputs[0].shape) == (hash_weights(module), [7])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("bn1.bias"), "lacks 'bn1.bias'"),
        (lambda state: state.update(extra=torch.ones(1)), "has no 'extra'"),
        (lambda state: state.update({"fc.bias": torch.ones(10)}), "'fc.bias' has 10 values, not 1000 values"),
    ],
)
def test_a_tensor_that_is_missing_extra_or_the_wrong_size_is_named(export, change, message):
    import timm

    state = timm.create_model("test_resnet").state_dict()
    change(state)
    with pytest.raises(RunError, match=message):
        export(state, "test_resnet")
