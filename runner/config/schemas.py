"""Tells Hydra about each choice's dataclass. A choice's YAML names its schema in its defaults list."""

from pathlib import Path

from hydra.core.config_store import ConfigStore

import runner
from runner.backends.ort.cpu import Ort
from runner.backends.ort.gpu import Dml, OrtCuda
from runner.backends.ort.npu import Npu
from runner.backends.torch.backend import Torch, TorchCompile, TorchCuda
from runner.backends.trt.backend import Trt
from runner.config.settings import Settings
from runner.datasets.folder import Folder
from runner.datasets.sample import SamplePhotographs
from runner.datasets.synthetic import Synthetic
from runner.models.timm import Timm
from runner.models.torchvision import Torchvision
from runner.models.wts import Wts
from runner.quant.base import Quant
from runner.quant.fp8 import Fp8
from runner.quant.half import Bf16, Fp16
from runner.quant.int8 import Int8
from runner.quant.quark import A8w8, A16w8, Xint8

GROUPS = ("model", "quant", "backend", "dataset")

SCHEMAS = {
    "settings": Settings,
    "model/timm": Timm,
    "model/torchvision": Torchvision,
    "model/wts": Wts,
    "quant/none": Quant,
    "quant/fp16": Fp16,
    "quant/bf16": Bf16,
    "quant/fp8": Fp8,
    "quant/int8": Int8,
    "quant/xint8": Xint8,
    "quant/a8w8": A8w8,
    "quant/a16w8": A16w8,
    "backend/ort": Ort,
    "backend/ort_cuda": OrtCuda,
    "backend/dml": Dml,
    "backend/npu": Npu,
    "backend/torch": Torch,
    "backend/torch_cuda": TorchCuda,
    "backend/torch_compile": TorchCompile,
    "backend/trt": Trt,
    "dataset/folder": Folder,
    "dataset/sample": SamplePhotographs,
    "dataset/synthetic": Synthetic,
}

_PACKAGE = Path(runner.__file__).parent
# Inside the package in a wheel, and beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def register() -> None:
    for path, schema in SCHEMAS.items():
        group, _, name = f"schema/{path}".rpartition("/")
        ConfigStore.instance().store(group=group, name=name, node=schema)
