"""The root of the configuration."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from runner.backends.base import Backend
from runner.datasets.base import Dataset
from runner.datasets.split import Calibration
from runner.errors import RunError, Unsupported
from runner.models.base import Model
from runner.quant.base import Quant


class Until(Enum):
    export = "export"
    quantize = "quantize"
    compile = "compile"


@dataclass(kw_only=True)
class Measure:
    duration: float = 3.0


@dataclass(kw_only=True)
class Tracking:
    uri: str | None = None
    experiment: str = "runner"


@dataclass(kw_only=True)
class Settings:
    model: Model
    quant: Quant
    backend: Backend
    dataset: Dataset
    calibration: Calibration = field(default_factory=Calibration)
    measure: Measure = field(default_factory=Measure)
    tracking: Tracking = field(default_factory=Tracking)
    options: dict[str, Any] = field(default_factory=dict)
    batch_size: int = 1
    threads: int | None = None
    seed: int = 0
    timeout: float = 3600.0
    until: Until | None = None
    strict: bool = False
    output_dir: str = "outputs"

    def check(self) -> None:
        """Refuse bad values and combinations that cannot work, before anything heavy loads."""
        positive = {
            "batch_size": self.batch_size,
            "threads": self.threads,
            "timeout": self.timeout,
            "measure.duration": self.measure.duration,
            "dataset.limit": self.dataset.limit,
            "calibration.samples": self.calibration.samples,
        }
        for key, value in positive.items():
            if value is not None and not 0 < value < float("inf"):
                raise RunError(f"{key} must be above 0, not {value}.")
        if self.seed < 0:
            raise RunError(f"seed must not be negative: {self.seed}.")
        self.model.check()
        self.quant.check()
        if self.uses_backend:
            self.backend.check(self.quant.kind)
            if self.backend.accepts not in self.model.forms:
                raise Unsupported(
                    f"This backend takes a model in the form '{self.backend.accepts}', which this one lacks."
                )

    @property
    def uses_backend(self) -> bool:
        if self.until is Until.quantize:
            return self.quant.follows_profile
        return self.until is not Until.export
