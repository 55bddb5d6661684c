"""What each picture adds to mean IoU or mAP, so that either can be worked out again on any choice of pictures."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.tasks.base import PREFIXES

RESAMPLES = 200
RECALLS = np.linspace(0, 1, 101)


class Evidence(ABC):
    @abstractmethod
    def score(self, weights: np.ndarray) -> float:
        """With each picture counted so many times. NaN where they hold nothing to score."""


@dataclass
class Overlaps(Evidence):
    """Pixels, by picture and class."""

    intersections: np.ndarray
    unions: np.ndarray

    def score(self, weights: np.ndarray) -> float:
        shared, either = weights @ self.intersections, weights @ self.unions
        return float((shared[either > 0] / either[either > 0]).mean()) if either.any() else np.nan


@dataclass
class Matches(Evidence):
    """Detections, sorted by class and then by falling score, as COCO's evaluation matched them."""

    classes: np.ndarray
    pictures: np.ndarray
    outcomes: np.ndarray  # by overlap threshold and detection: 1 found an object, -1 found none, 0 is ignored
    objects: np.ndarray  # how many count, by picture and class

    def score(self, weights: np.ndarray) -> float:
        precisions = []
        for index, count in enumerate(weights @ self.objects):
            if not count:
                continue
            own = slice(*np.searchsorted(self.classes, [index, index + 1]))
            times, outcomes = weights[self.pictures[own]], self.outcomes[:, own]
            found, wrong = (np.cumsum((outcomes == kind) * times, axis=1) for kind in (1, -1))
            best = np.maximum.accumulate((found / np.maximum(found + wrong, 1))[:, ::-1], axis=1)[:, ::-1]
            for recall, precision in zip(found / count, best, strict=True):
                precisions.append(np.append(precision, 0)[np.searchsorted(recall, RECALLS)].mean())
        return float(np.mean(precisions)) if precisions else np.nan


def compare(metric: str, evidence: dict[str, Evidence], chosen: np.ndarray) -> dict[str, float]:
    """On the chosen pictures: each one's score, and its drop with a paired bootstrap interval."""
    reference, others = evidence["reference"], {PREFIXES[who]: evidence[who] for who in PREFIXES if who in evidence}
    figures = {f"reference_{metric}": reference.score(chosen.astype(np.int64))}
    if np.isnan(figures[f"reference_{metric}"]):
        return {}
    random, drops = np.random.default_rng(0), np.zeros((RESAMPLES, len(others)))
    for row in drops if others else ():
        weights = np.bincount(random.choice(np.flatnonzero(chosen), chosen.sum()), minlength=len(chosen))
        row[:] = reference.score(weights) - np.array([other.score(weights) for other in others.values()])
    for (prefix, other), resampled in zip(others.items(), drops.T, strict=True):
        figures[prefix + metric] = other.score(chosen.astype(np.int64))
        figures[f"{prefix}{metric}_drop"] = figures[f"reference_{metric}"] - figures[prefix + metric]
        for end, share in (("low", 2.5), ("high", 97.5)):
            figures[f"{prefix}{metric}_drop_{end}"] = float(np.nanpercentile(resampled, share))
    return figures


def save_evidence(path: Path, evidence: dict[str, Evidence]) -> None:
    arrays = {f"{who}.{name}": array for who, own in evidence.items() for name, array in vars(own).items()}
    np.savez_compressed(path, **arrays)


def load_evidence(path: Path) -> dict[str, Evidence]:
    parts: dict[str, dict[str, np.ndarray]] = {}
    with np.load(path) as file:
        for key, array in file.items():
            parts.setdefault(key.partition(".")[0], {})[key.partition(".")[2]] = array
    return {who: Overlaps(**own) if "unions" in own else Matches(**own) for who, own in parts.items()}
