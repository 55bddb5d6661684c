"""The precisions of AMD's Ryzen AI NPU, made by AMD Quark. Each is one model on every backend."""

import contextlib
import copy
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from runner.errors import Unsupported, first_line
from runner.libraries import installed, require
from runner.progress import Event, report
from runner.quant.base import GraphQuant, Job, Quantized
from runner.tasks.parity import NOISE, Rule, Tolerance

# With power-of-two scales these give the same integers in whatever order a backend sums.
EXACT_OPERATORS = {"Conv", "Gemm", "Add", "Relu", "Clip", "Concat", "MaxPool", "Flatten", "Reshape"}


@dataclass(kw_only=True)
class Xint8(GraphQuant):
    """Symmetric 8-bit integers with power-of-two scales."""

    kind: ClassVar[str] = "xint8"
    precision: ClassVar[str] = "int8"
    tolerance: ClassVar[Tolerance] = NOISE
    calibrates: ClassVar[bool] = True
    preset: ClassVar[str] = "XINT8_QCONFIG"

    def libraries(self) -> dict[str, str]:
        return super().libraries() | require("amd-quark", extra="quark") | installed("onnxslim")

    def quantize(self, job: Job) -> Quantized:
        from runner.graph import edit
        from runner.quant.layers import excluded_nodes

        model = edit.load(job.source)
        quark = _import_quark()
        config = copy.deepcopy(getattr(quark, self.preset))
        config.exclude = sorted(str(node.name) for node in excluded_nodes(model, self.exclude))
        # Quark folds each picture into its histograms at once, so its round trip through the disk saves nothing.
        config.extra_options["CalibOptimizeMem"] = False
        reader = _reader(quark, job, str(model.graph.inputs[0].name))
        # Quark leaves reports in the working directory.
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            quark.ModelQuantizer(config).quantize_model(str(job.source), str(job.target), reader)
        return Quantized(self._tolerance(job.target))

    def _tolerance(self, graph: Path) -> Tolerance:
        """One output step, where the graph lets a backend differ from it only by a rounding tie in its last pooling."""
        from runner.graph import edit, qdq

        model = edit.load(graph)
        grids = [qdq.grid(edit.produced_by(output, qdq.DQ)) for output in model.graph.outputs]
        others = [node.op_type for node in model.graph if node.op_type not in {*EXACT_OPERATORS, qdq.Q, qdq.DQ}]
        if (
            self.kind != "xint8"
            or self.exclude
            or others not in ([], ["GlobalAveragePool"], ["GlobalAveragePool", "Mul"])
        ):
            return self.tolerance
        steps = [float(grid.scale.max()) for grid in grids if grid]
        return Tolerance(Rule.steps, max(steps)) if len(steps) == len(grids) else self.tolerance


def _import_quark() -> Any:
    try:
        import quark.onnx
    except (RuntimeError, OSError, ImportError) as error:
        raise Unsupported(
            f"AMD Quark did not load: {first_line(error).rstrip('.')}. Its first start needs a C++ compiler."
        ) from error
    return quark.onnx


def _reader(quark: Any, job: Job, name: str) -> object:
    assert job.calibration is not None
    batches = job.calibration.batches(1, "reading pictures for Quark")

    class Reader(quark.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            batch = next(batches, None)
            if batch is None:
                report(Event("calibrating in Quark"))
            return None if batch is None else {name: batch}

    return Reader()
