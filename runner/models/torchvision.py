from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.datasets.classes import Classes
from runner.datasets.preprocess import Preprocess
from runner.errors import RunError, did_you_mean
from runner.models.base import ModelInfo
from runner.models.pytorch import TorchModel, download_failure
from runner.models.timm import imagenet_classes

if TYPE_CHECKING:
    import torch

    from runner.models.stored import Stored


@dataclass(kw_only=True)
class Torchvision(TorchModel):
    """A torchvision classifier. A named set of weights is a member of its enum, such as `IMAGENET1K_V2`."""

    name: str

    def architecture(self) -> str:
        return f"torchvision {self.name}"

    def weights_name(self) -> str:
        return self._metadata().name

    def build(self, size: list[int], trained: bool, classes: int | None = None) -> "torch.nn.Module":
        from torchvision.models import get_model

        metadata = self._metadata()
        if self.weights == "random" or self.weights_file:
            # torchvision's own initialization of these two takes many seconds, and is overwritten anyway.
            quick = {"init_weights": False} if self.name in ("inception_v3", "googlenet") else {}
            return get_model(self.name, weights=None, **({"num_classes": classes or 1000} | quick | self.args))
        try:
            # Even to restore a saved state: the weights also set options, such as Inception's input transform.
            return get_model(self.name, weights=metadata, progress=False, **self.args)
        except (OSError, RuntimeError) as error:
            raise download_failure(f"torchvision's '{self.name}' ({metadata.url})", error) from error

    def export_with(self, stored: "Stored", folder: Path) -> ModelInfo:
        info = super().export_with(stored, folder)
        if self.name in ("inception_v3", "googlenet") and "transform_input" not in self.args:
            info.assumed.append(
                "transform_input is off. If training started from torchvision's own weights, it was on: "
                "set +model.args.transform_input=true."
            )
        return info

    def own_preprocess(self) -> Preprocess:
        transform = self._metadata().transforms()
        return Preprocess(
            resize=transform.resize_size[0],
            crop=list(transform.crop_size) * 2,
            interpolation=transform.interpolation.value,
            scale=1 / 255,
            mean=list(transform.mean),
            std=list(transform.std),
        )

    def classes_of(self, count: int) -> Classes:
        names = list(self._metadata().meta["categories"])
        if len(names) != count:
            return Classes(count)
        imagenet = imagenet_classes(count)
        if imagenet is None or imagenet.names is None:
            return Classes(count, names)
        synonyms = [[name, *full.split(", ")] for name, full in zip(names, imagenet.names, strict=True)]
        return Classes(count, [", ".join(dict.fromkeys(words)) for words in synonyms], imagenet.wordnet_ids)

    def _metadata(self) -> Any:
        from torchvision import models

        known = models.list_models(models)
        if self.name not in known:
            raise RunError(f"model.name: torchvision has no classifier '{self.name}'.{did_you_mean(self.name, known)}")
        sets = models.get_model_weights(self.name).__members__
        name = self.named_weights or "DEFAULT"
        if name not in sets:
            raise RunError(f"model.weights: torchvision's '{self.name}' has no '{name}'. It has: {', '.join(sets)}.")
        return sets[name]
