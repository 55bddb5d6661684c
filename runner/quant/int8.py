from dataclasses import dataclass
from typing import ClassVar

from runner.errors import RunError, Unsupported
from runner.quant.base import GraphQuant, Job, Quantized
from runner.quant.ranges import Method
from runner.tasks.parity import NOISE, Tolerance


@dataclass(kw_only=True)
class Int8(GraphQuant):
    """Static Q/DQ with per-channel weights, in the profile that the backend declares."""

    kind: ClassVar[str] = "int8"
    precision: ClassVar[str] = "int8"
    tolerance: ClassVar[Tolerance] = NOISE
    follows_profile: ClassVar[bool] = True

    method: Method = Method.percentile
    percentile: float = 99.999

    @property
    def calibrates(self) -> bool:
        return True

    def check(self) -> None:
        if not 50 < self.percentile <= 100:
            raise RunError(f"quant.percentile must be above 50 and at most 100, not {self.percentile}.")

    def quantize(self, job: Job) -> Quantized:
        from runner.graph import edit
        from runner.quant import insertion, placement
        from runner.quant.calibration import calibrate
        from runner.quant.layers import excluded_nodes

        assert job.profile is not None
        model = edit.raise_opset(edit.load(job.source), 13)  # the first with per-channel scales
        excluded = excluded_nodes(model, self.exclude, job.float_tail)
        layers = placement.weighted_layers(model, excluded)
        if not layers:
            raise Unsupported("No convolution or matrix product with FP32 weights is left to quantize.")
        plan = placement.plan(model, layers, excluded, job.profile.around_operators)
        observed = list(dict.fromkeys(plan.range_source(value) for value in plan.readers))
        ranges = calibrate(model, observed, job, self.method, self.percentile, job.profile.symmetric)
        insertion.insert_integers(model, plan, ranges, job.profile)
        edit.save(model, job.target)
        return Quantized(self.tolerance)
