"""Whether a backend computed the model that it was given. `docs/measurement.md` gives the reasons for each rule."""

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from runner.tasks.outputs import Outputs


class Rule(Enum):
    close = "every value within {limit:g}, absolute plus relative"
    steps = "every value within one output step ({limit:g})"
    spread = "each picture's RMS error within {limit:.0%} of its outputs' spread"
    noise = "RMS error within {limit:g} times what harmless changes of rounding cause"


@dataclass(frozen=True)
class Tolerance:
    rule: Rule
    limit: float

    def describe(self) -> str:
        return self.rule.value.format(limit=self.limit)


FP32 = Tolerance(Rule.close, 1e-3)
FP16 = Tolerance(Rule.spread, 0.02)
BF16 = Tolerance(Rule.spread, 0.16)  # three bits fewer
NOISE = Tolerance(Rule.noise, 2.0)
# One picture's error may exceed the limit on the mean by this factor.
ONE_PICTURE = 3.0


@dataclass
class Difference:
    """Between two sets of one output. The arrays have one value per picture."""

    largest: np.ndarray
    mean: np.ndarray
    rms: np.ndarray
    closeness: np.ndarray  # the largest of |difference| / (1 + |expected|)
    spread: np.ndarray  # of the expected values
    variation: float  # the RMS by which the expected values change from picture to picture

    @classmethod
    def between(cls, actual: Outputs, expected: Outputs, output: int) -> "Difference":
        columns, first, moved = [], None, 0.0
        for got, wanted in zip(actual.chunks(output), expected.chunks(output), strict=True):
            got, wanted = (array.reshape(len(array), -1).astype(np.float64) for array in (got, wanted))
            if not wanted.size:
                got = wanted = np.zeros((len(wanted), 1))
            error = np.abs(got - wanted)
            rms = np.sqrt((error**2).mean(1))
            spread = wanted.std(1) if wanted.shape[1] > 1 else np.abs(wanted[:, 0])
            columns.append([error.max(1), error.mean(1), rms, (error / (1 + np.abs(wanted))).max(1), spread])
            first = wanted[0] if first is None else first
            moved += float(((wanted - first) ** 2).mean(1).sum())
        largest, mean, rms, closeness, spread = (np.concatenate(parts) for parts in zip(*columns, strict=True))
        variation = np.sqrt(moved / (len(rms) - 1) / 2) if len(rms) > 1 else spread[0]
        return cls(largest, mean, rms, closeness, spread, float(variation))


@dataclass
class Parity:
    tolerance: str
    against: str
    used: float  # the share of the tolerance that the backend used: above 1 fails
    worst_picture: str
    worst_output: str
    conclusive: bool
    outputs: dict[str, dict[str, float]]  # for each: the share used, and the largest difference
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return self.used <= 1

    def also(self, used: float, rule: str, picture: str) -> None:
        """A task's own rule, which must hold as well."""
        self.tolerance = f"{self.tolerance}, and {rule}"
        if used > self.used:
            self.used, self.worst_picture = used, picture


def verify(
    backend: Outputs, literal: Outputs | None, reference: Outputs, tolerance: Tolerance, ids: list[str]
) -> Parity:
    """Judge the backend against the literal graph, or against the reference where there is none."""
    verdicts, from_reference, from_target = [], [], []
    for index, tensor in enumerate(reference.signature.outputs):
        if not tensor.compared:
            continue
        total = Difference.between(backend, reference, index)
        own = Difference.between(backend, literal, index) if literal else total
        used, allowed = _judge(tolerance, own, literal.sensitivity[index] if literal and literal.sensitivity else 0.0)
        conclusive = min(own.variation, total.variation) > allowed
        verdicts.append((float(used.max()), ids[int(used.argmax())], tensor.name, conclusive))
        from_reference.append(total)
        from_target.append(own)
    used_most, picture, output, _ = max(verdicts)
    metrics = {
        "max_abs_diff": max(float(difference.largest.max()) for difference in from_reference),
        "mean_abs_diff": float(np.mean([difference.mean.mean() for difference in from_reference])),
        "backend_max_abs_diff": max(float(difference.largest.max()) for difference in from_target),
    }
    against = "literal graph" if literal else "reference"
    each = {
        v[2]: {"used": v[0], "max_abs_diff": float(d.largest.max())} for v, d in zip(verdicts, from_target, strict=True)
    }
    return Parity(tolerance.describe(), against, used_most, picture, output, all(v[3] for v in verdicts), each, metrics)


def _judge(tolerance: Tolerance, own: Difference, sensitivity: float) -> tuple[np.ndarray, float]:
    """Each picture's share of the tolerance, and the size of an error that would still pass."""
    if tolerance.rule is Rule.close:
        return own.closeness / tolerance.limit, tolerance.limit
    if tolerance.rule is Rule.steps:
        return own.largest / tolerance.limit, tolerance.limit
    if tolerance.rule is Rule.spread:
        allowed = np.maximum(tolerance.limit * np.maximum(own.spread, np.median(own.spread)), FP32.limit * 1e-3)
        return own.rms / allowed, float(np.median(allowed))
    typical = max(tolerance.limit * sensitivity, FP32.limit * 1e-3)
    each = own.rms / (ONE_PICTURE * typical * np.maximum(1, own.spread / max(np.median(own.spread), 1e-30)))
    each[own.rms.argmax()] = max(each[own.rms.argmax()], _rms(own.rms) / typical)
    return each, typical


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt((values**2).mean()))
