"""Top-1, top-5 and agreement, each picture's answer, and a few answers in full."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from runner.datasets.classes import Classes
from runner.measure.statistics import paired_drop_interval, proportion_interval
from runner.tasks.outputs import Outputs

EXAMPLES = 3


@dataclass
class Guess:
    name: str
    probability: float


@dataclass
class Example:
    id: str
    label: str | None
    backend: list[Guess]
    reference: list[Guess]


@dataclass
class Answers:
    """One value per picture."""

    top: np.ndarray
    probability: np.ndarray
    label_rank: np.ndarray | None  # 0 where the label is the top class

    @classmethod
    def of(cls, outputs: Outputs, labels: list[int] | None) -> "Answers":
        top, probability, ranks = [], [], []
        for index, scores in enumerate(outputs.each()):
            scores = scores.ravel()
            top.append(int(scores.argmax()))
            probability.append(float(probabilities(scores)[top[-1]]))
            if labels is not None:  # a tie, common among quantized scores, goes to the lower index, as in argmax
                own = scores[labels[index]]
                ranks.append(int((scores > own).sum() + (scores[: labels[index]] == own).sum()))
        return cls(np.array(top), np.array(probability), None if labels is None else np.array(ranks))


def probabilities(scores: np.ndarray) -> np.ndarray:
    exponentials = np.exp(scores.astype(np.float64) - scores.max())
    return exponentials / exponentials.sum()


def accuracy(answers: Answers, prefix: str = "") -> dict[str, float]:
    if answers.label_rank is None:
        return {}
    return {f"{prefix}top{k}": float((answers.label_rank < k).mean()) for k in (1, 5)}


def against_reference(answers: Answers, reference: Answers, prefix: str = "") -> dict[str, float]:
    metrics = {"agreement": float((answers.top == reference.top).mean()), **accuracy(answers)}
    if answers.label_rank is not None and reference.label_rank is not None:
        metrics |= paired_top1(answers.label_rank == 0, reference.label_rank == 0)
    return {f"{prefix}{name}": value for name, value in metrics.items()}


def paired_top1(right: np.ndarray, reference_right: np.ndarray) -> dict[str, float]:
    total = len(right)
    lost, gained = int((reference_right & ~right).sum()), int((right & ~reference_right).sum())
    low, high = proportion_interval(int(right.sum()), total)
    drop_low, drop_high = paired_drop_interval(lost, gained, total)
    return {
        "top1": float(right.mean()),
        "top1_low": low,
        "top1_high": high,
        "top1_drop": (lost - gained) / total,
        "top1_drop_low": drop_low,
        "top1_drop_high": drop_high,
    }


def examples(
    backend: Outputs, reference: Outputs, ids: list[str], labels: list[int] | None, classes: Classes
) -> list[Example]:
    def best(scores: np.ndarray) -> list[Guess]:
        shares = probabilities(scores.ravel())
        return [Guess(classes.name(int(i)), float(shares[i])) for i in np.argsort(-shares, kind="stable")[:5]]

    pairs = islice(zip(backend.each(), reference.each(), strict=True), EXAMPLES)
    return [
        Example(ids[index], None if labels is None else classes.name(labels[index]), best(own), best(expected))
        for index, (own, expected) in enumerate(pairs)
    ]
