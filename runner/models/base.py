"""What a model source does: export itself as FP32 ONNX, and run in its own framework as the reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from runner.datasets.classes import Classes
from runner.datasets.preprocess import NAMED_SETS, Preprocess, checked_overrides, named_set
from runner.errors import RunError
from runner.tensors import Arrays, Signature

GRAPH = "model.onnx"
PREPROCESS_KEYS = ("resize", "crop", "interpolation", "scale", "mean", "std", "channel_order")


@dataclass
class ModelInfo:
    description: str
    weights_hash: str
    signature: Signature
    preprocess: Preprocess
    classes: Classes
    source: "Model"  # rebuilds the model from the export folder, with no need for the files that it came from
    warnings: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)  # what the weights did not say for themselves


@dataclass(kw_only=True)
class Model(ABC):
    forms: ClassVar[frozenset[str]]
    libraries: ClassVar[tuple[str, ...]]

    input_shape: list[int] | None = None
    opset: int = 17
    save_wts: bool = False
    # Single keys, or the name of a whole set. A preset's name arrives here as that preset's Model.
    preprocess: Any = field(default_factory=lambda: dict.fromkeys(PREPROCESS_KEYS))

    @abstractmethod
    def export(self, folder: Path, seed: int) -> ModelInfo:
        """Write `GRAPH` with a free batch dimension, and whatever the other forms need, into `folder`."""

    def reference(self, folder: Path, signature: Signature) -> Callable[[Arrays], Arrays]:
        """The exported model, in FP32 in its source framework. Asked of `ModelInfo.source` only."""
        raise NotImplementedError

    def own_preprocess(self) -> Preprocess:
        """What the weights' metadata prescribes."""
        raise NotImplementedError

    def depends_on(self, seed: int) -> object:
        """What decides the export besides this object's fields, for the cache key."""
        return None

    def check(self) -> None:
        """Refuse bad settings. Loads nothing heavy."""
        if self.save_wts and "torch" not in self.forms:
            raise RunError("model.save_wts needs a PyTorch model.")
        if self.input_shape is not None and (len(self.input_shape) != 3 or min(self.input_shape) < 1):
            raise RunError(f"model.input_shape must be [channels,height,width], not {self.input_shape}.")
        if not (isinstance(self.preprocess, dict | Model) or self.preprocess in NAMED_SETS):
            raise RunError(f"model.preprocess must be the name of a set, or single keys, not {self.preprocess!r}.")
        crop = self._overrides().get("crop")
        if crop and self.input_shape and crop != self.input_shape[1:]:
            raise RunError(f"model.preprocess.crop={crop} contradicts model.input_shape={self.input_shape}.")

    def chosen_preprocess(self) -> Preprocess:
        """The source's own preprocessing under the user's settings. Its crop is the model's input size."""
        own, overrides = self.own_preprocess(), self._overrides()
        size = self.input_shape[1:] if self.input_shape else overrides.get("crop", own.crop)
        if isinstance(self.preprocess, Model):
            chosen = self.preprocess.chosen_preprocess().at_size(size)
        elif isinstance(self.preprocess, str):
            chosen = named_set(self.preprocess, size)
        else:
            chosen = own.at_size(size).with_overrides(overrides)
        if self.input_shape and self.input_shape != chosen.input_shape:
            raise RunError(f"model.input_shape={self.input_shape}: this model takes {len(chosen.mean)} channels.")
        return chosen

    def _overrides(self) -> dict[str, Any]:
        return checked_overrides(self.preprocess) if isinstance(self.preprocess, dict) else {}
