"""Detections matched by class and overlap, and their mAP."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any, ClassVar

import numpy as np

from runner.datasets.base import Sample
from runner.datasets.classes import Classes
from runner.datasets.objects import Objects
from runner.datasets.preprocess import Geometry
from runner.errors import RunError
from runner.tasks import boxes, drawing, parity
from runner.tasks.base import PREFIXES, Scores, Task
from runner.tasks.coco_matching import Found, coco_matches
from runner.tasks.decoders import DETECTIONS, MASKS
from runner.tasks.evidence import Evidence, compare
from runner.tasks.outputs import Outputs

# In FP32, the share of the detections' score that may find no twin. A near tie in ranking or suppression does that.
UNMATCHED = 0.02


@dataclass(kw_only=True)
class Detection(Task):
    name: ClassVar[str] = "detection"

    classes: Classes | None  # a decoder of the user's own does not say how many there are
    geometry: Geometry
    indices: list[int]  # the model's class for each of the dataset's

    def describe(self) -> dict[str, Any]:
        return super().describe() | (self.classes.describe() if self.classes else {}) | {"metric": "box_map"}

    def verify(
        self, backend: Outputs, literal: Outputs | None, reference: Outputs, tolerance: parity.Tolerance, ids: list[str]
    ) -> parity.Parity:
        result = super().verify(backend, literal, reference, tolerance, ids)
        matched, total = _agreement(backend, literal or reference, overlap=0.9)
        result.conclusive &= bool(total.any())
        if tolerance == parity.FP32 and total.any():
            rule = f"{1 - UNMATCHED:.0%} of detections matched by class and an overlap of 0.9"
            result.also(float(1 - matched.sum() / total.sum()) / UNMATCHED, rule, ids[int((total - matched).argmax())])
        return result

    def score(self, outputs: dict[str, Outputs], samples: list[Sample]) -> Scores:
        metrics: dict[str, float] = {}
        columns: dict[str, list] = {}
        for who, own in outputs.items():
            columns[f"{who}_detections"] = [len(boxes.real(found)) for found in own.named(DETECTIONS)]
            if who in PREFIXES:
                matched, total = _agreement(own, outputs["reference"], overlap=0.5)
                columns[f"{who}_matched_score"], columns[f"{who}_total_score"] = matched.tolist(), total.tolist()
                metrics |= {f"{PREFIXES[who]}agreement": float(matched.sum() / total.sum())} if total.any() else {}
        truths = [sample.truth for sample in samples if isinstance(sample.truth, Objects)]
        has_masks = MASKS in outputs["reference"].signature.output_names
        outlined = all(item.outline is not None for truth in truths for item in truth.objects)
        evidence: dict[str, dict[str, Evidence]] = {}
        for metric in ("box_map", "mask_map")[: 1 + (has_masks and outlined)] if truths else ():
            evidence[metric] = {
                who: coco_matches(samples, self._found(own, samples), self.indices, masks=metric == "mask_map")
                for who, own in outputs.items()
            }
            metrics |= compare(metric, evidence[metric], np.ones(len(samples), bool))
        rows = (
            {"id": sample.id} | {k: round(v[at], 6) for k, v in columns.items()} for at, sample in enumerate(samples)
        )
        return Scores(metrics, rows, pictures=self._pictures(outputs, samples), evidence=evidence.get("box_map", {}))

    def _found(self, outputs: Outputs, samples: list[Sample]) -> Iterator[Found]:
        """In each picture's own pixels."""
        masks = outputs.named(MASKS) if MASKS in outputs.signature.output_names else repeat(None)
        for sample, found, own in zip(samples, outputs.named(DETECTIONS), masks, strict=False):
            assert sample.size
            size, (resized, offset) = np.array(sample.size), map(np.array, self.geometry.placement(*sample.size))
            found = boxes.real(found).astype(np.float64)
            found[:, :4] = (found[:, :4] - np.tile(offset[::-1], 2)) * np.tile((size / resized)[::-1], 2)
            if self.classes and len(found) and not 0 <= found[:, 5].min() <= found[:, 5].max() < self.classes.count:
                raise RunError(f"A detection in '{sample.id}' is outside the {self.classes.count} classes.")
            yield Found(found, own, size)

    def _pictures(self, outputs: dict[str, Outputs], samples: list[Sample]) -> list:
        pictures, answers = [], (self._found(own, samples) for own in outputs.values())
        for sample, *found in islice(zip(samples, *answers, strict=True), self.examples):
            panels = {who: own.clipped() for who, own in zip(outputs, found, strict=True)}
            if isinstance(sample.truth, Objects):
                truth = [[*item.corners, 1, self.indices[item.category]] for item in sample.truth.in_pixels(sample)]
                panels = {"truth": np.array(truth).reshape(-1, 6), **panels}
            pictures.append(drawing.boxes(sample.picture.load(), panels, self.classes))
        return pictures


def _agreement(first: Outputs, second: Outputs, overlap: float) -> tuple[np.ndarray, np.ndarray]:
    """For each picture, the summed score of both sides' detections that have a twin, and of all of them."""
    matched, total = [], []
    for pair in zip(first.named(DETECTIONS), second.named(DETECTIONS), strict=True):
        one, other = (boxes.real(found).astype(np.float64) for found in pair)
        scores = one[:, boxes.SCORE], other[:, boxes.SCORE]
        total.append(scores[0].sum() + scores[1].sum())
        twins = np.array(boxes.match(one, other, overlap), int).reshape(-1, 2).T
        matched.append(total[-1] - sum(np.delete(own, found).sum() for own, found in zip(scores, twins, strict=True)))
    return np.array(matched), np.array(total)
