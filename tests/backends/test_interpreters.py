"""`backend.python`, with a real second environment that holds only an older NumPy and ONNX Runtime."""

import subprocess
import sys

import pytest

from tests.conftest import TINY


@pytest.fixture(scope="module")
def other_python(tmp_path_factory):
    home = tmp_path_factory.mktemp("other environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    python = home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    numpy = "numpy==1.23.5" if sys.version_info < (3, 12) else "numpy"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", numpy, "onnxruntime==1.20.1"]
    done = subprocess.run(install, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"the second environment could not be installed: {done.stderr[-200:]}")
    return python


def test_one_sweep_uses_two_interpreters_with_their_own_options(cli, other_python):
    options = f"+options.ort.python={other_python}", "+options.torch.channels_last=true", "+options.int8.method=mse"
    sweep = cli("--multirun", *TINY, "backend=ort,torch", "quant=none,int8", *options)
    ort, ort_int8, torch, _ = sweep.summary["runs"]
    assert [run["status"] for run in sweep.summary["runs"]] == ["ok", "ok", "ok", "unsupported"], sweep.text
    assert ort["versions"]["onnxruntime"] == ort_int8["versions"]["onnxruntime"] == "1.20.1"
    assert (ort_int8["settings"]["quant.method"], ort_int8["metrics"]["precision_share"]) == ("mse", 1)
    assert sweep.summary["warnings"] == []  # the finalists could be timed again there
    assert (torch["settings"]["backend.python"], torch["execution"]["channels_last"]) == (None, True)


def test_the_other_interpreter_does_not_see_this_ones_packages(cli, other_python):
    assert cli("backend=torch", f"backend.python={other_python}").refused("unsupported", "PyTorch is not installed")


def test_an_interpreter_that_is_not_there_is_named(cli):
    assert cli("backend.python=/no/python").refused("backend.python", "/no/python")
