"""A torchvision detector in two: the backbone and heads, which compile, and the data-dependent tail, which does not."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FrozenBatchNorm2d

from runner.tasks import boxes
from runner.tasks.decoders import DETECTIONS, MASKS
from runner.tensors import Arrays


def thaw(module: torch.nn.Module) -> torch.nn.Module:
    """The exporter folds only the ordinary batch norm into a convolution."""
    for name, frozen in list(module.named_modules()):
        if isinstance(frozen, FrozenBatchNorm2d):
            module.set_submodule(name, norm := torch.nn.BatchNorm2d(len(frozen.weight), max(frozen.eps, 1e-12)))
            norm.load_state_dict(norm.state_dict() | frozen.state_dict())
    return module


class Untouched(torch.nn.Module):
    """In place of the detector's own resizing and normalization, which the runner's preprocessing has done."""

    def forward(self, images: Any, targets: Any = None) -> tuple[ImageList, Any]:
        return ImageList(torch.stack(list(images)), [tuple(image.shape[-2:]) for image in images]), targets

    def postprocess(self, results: Any, *sizes: Any) -> Any:
        return results


class Core(torch.nn.Module):
    """A two-stage detector also gives its feature maps, from which the tail cuts regions."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.two_stage = hasattr(detector, "rpn")
        self.backbone, self.head = detector.backbone, detector.rpn.head if self.two_stage else detector.head
        self.eval()

    def forward(self, batch: torch.Tensor) -> Any:
        features = self.backbone(batch)
        answers = self.head(list(features.values()))
        return (features, answers) if self.two_stage else answers


class Given(torch.nn.Module):
    value: Any = None

    def forward(self, *inputs: Any) -> Any:
        return self.value


class Tail:
    """The detector's own code, with its backbone and heads standing in for what a backend has computed."""

    def __init__(self, detector: Any, sample: list[int]) -> None:
        self._detector, self._sample, core = detector, sample, Core(detector)
        with torch.inference_mode():
            self._shapes = {name: maps.shape[1:] for name, maps in core.backbone(torch.zeros(1, *sample)).items()}
            self._structure = pytree.tree_structure(core(torch.zeros(1, *sample)))
        self._two_stage, self._backbone, self._head = core.two_stage, Given(), Given()
        detector.backbone, (detector.rpn if core.two_stage else detector).head = self._backbone, self._head

    @torch.inference_mode()
    def __call__(self, outputs: list[np.ndarray]) -> Arrays:
        given, count = (
            pytree.tree_unflatten([torch.tensor(array) for array in outputs], self._structure),
            len(outputs[0]),
        )
        # Of the pictures, and of a one-stage detector's feature maps, only the shapes matter.
        blank = {name: torch.zeros(()).expand(count, *shape) for name, shape in self._shapes.items()}
        self._backbone.value, self._head.value = given if self._two_stage else (blank, given)
        return detections(self._detector, torch.zeros(()).expand(count, *self._sample))


def detections(detector: Any, batch: torch.Tensor) -> Arrays:
    results, most = detector(batch), getattr(detector, "roi_heads", detector).detections_per_img
    rows = [torch.column_stack([one["boxes"], one["scores"], one["labels"]]).numpy() for one in results]
    arrays = {DETECTIONS: np.stack([boxes.padded(found, most) for found in rows])}
    if "masks" in results[0]:
        arrays[MASKS] = np.stack([boxes.padded(one["masks"][:, 0].half().numpy(), most) for one in results])
    return arrays
