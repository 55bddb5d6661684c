"""The root of the configuration."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from runner.backends.base import Backend
from runner.datasets.base import Dataset
from runner.datasets.calibration import Calibration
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
class Limits:
    download_gb: float = 200.0  # of one download, and of what one archive unpacks to
    download_timeout: float = 60.0  # seconds in which a server sends nothing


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
    limits: Limits = field(default_factory=Limits)
    options: dict[str, Any] = field(default_factory=dict)
    batch_size: int = 1
    threads: int | None = None
    seed: int = 0
    timeout: float = 3600.0
    until: Until | None = None
    top_k: int = 5  # how many classes are listed for a picture
    save_outputs: bool = False  # keep the backend's raw outputs in the run's folder
    strict: bool = False
    output_dir: str = "outputs"

    def check(self) -> None:
        """Refuse bad values and combinations that cannot work, before anything heavy loads."""
        positive = {
            "batch_size": self.batch_size,
            "threads": self.threads,
            "timeout": self.timeout,
            "top_k": self.top_k,
            "limits.download_gb": self.limits.download_gb,
            "limits.download_timeout": self.limits.download_timeout,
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
        if self.quant.accepts not in self.model.forms:
            raise Unsupported(
                f"quant={self.quant.kind} takes a model in the form '{self.quant.accepts}', which this one lacks."
            )
        if self.uses_backend:
            self.backend.check(self.quant.kind)
            if self.backend.accepts not in self.model.forms:
                raise Unsupported(
                    f"This backend takes a model in the form '{self.backend.accepts}', which this one lacks."
                )

    @property
    def backend_python(self) -> str | None:
        """A backend that runs the source's own form shares the source's interpreter, unless it has one."""
        return self.backend.python or (None if self.backend.accepts == "onnx" else self.model.interpreter)

    @property
    def uses_backend(self) -> bool:
        if self.until is Until.quantize:
            return self.quant.follows_profile
        return self.until is not Until.export
