"""What a task is: how a model's outputs are judged and scored. The base is a model with no known task."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from runner.datasets.base import Sample
from runner.tasks import parity
from runner.tasks.heads import Head
from runner.tasks.outputs import Outputs

# The literal graph's figures carry a prefix, so that none passes for a backend's.
PREFIXES = {"literal": "simulated_", "backend": ""}


@dataclass
class Scores:
    metrics: dict[str, float]
    rows: Iterable[dict[str, Any]]  # one per picture
    examples: list[dict[str, Any]] = field(default_factory=list)
    pictures: list = field(default_factory=list)  # the first few, with the answers drawn on them
    evidence: dict[str, Any] = field(default_factory=dict)  # see `runner.tasks.evidence`


@dataclass(kw_only=True)
class Task:
    name: ClassVar[str] = "none"

    # Whether all that follows the last layers stays in floating point. One scale cannot serve both pixels and scores.
    float_tail: ClassVar[bool] = True

    head: Head = field(default_factory=Head)
    top_k: int = 5
    examples: int = 3  # how many pictures' answers are given in full
    assumed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def describe(self) -> dict[str, Any]:
        """For the record's `model`."""
        return {"task": self.name}

    def verify(
        self, backend: Outputs, literal: Outputs | None, reference: Outputs, tolerance: parity.Tolerance, ids: list[str]
    ) -> parity.Parity:
        return parity.verify(backend, literal, reference, tolerance, ids)

    def score(self, outputs: dict[str, Outputs], samples: list[Sample]) -> Scores:
        """`outputs` has the `reference`, and perhaps the `literal` graph and the `backend`."""
        reference, metrics, columns = outputs["reference"], {}, {}
        for who in (who for who in PREFIXES if who in outputs):
            for index, name in enumerate(reference.signature.output_names):
                pairs = zip(outputs[who].each(index), reference.each(index), strict=True)
                columns[f"{who}_{name}_cosine"] = [_cosine(*pair) for pair in pairs]
            own = [np.mean(values) for key, values in columns.items() if key.startswith(who)]
            metrics[f"{PREFIXES[who]}cosine_similarity"] = float(min(own))
        rows = (
            {"id": sample.id} | {k: round(v[at], 6) for k, v in columns.items()} for at, sample in enumerate(samples)
        )
        return Scores(metrics, rows)


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first.ravel().astype(np.float64), second.ravel().astype(np.float64)
    size = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / size) if size else float(np.array_equal(first, second))
