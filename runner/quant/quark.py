"""The precisions of AMD's Ryzen AI NPU, made by AMD Quark. Each is one model on every backend."""

import contextlib
import copy
import tempfile
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from runner.errors import RunError, Unsupported, first_line
from runner.hashing import hash_given_file
from runner.libraries import installed, require
from runner.progress import Event, report
from runner.quant.base import GraphQuant, Job, Quantized
from runner.tasks.parity import NOISE, Rule, Tolerance

if TYPE_CHECKING:
    import onnx_ir as ir

# With power-of-two scales these give the same integers in whatever order a backend sums.
EXACT_OPERATORS = {"Conv", "Gemm", "Add", "Relu", "Clip", "Concat", "MaxPool", "Flatten", "Reshape"}
EXACT_OPERATORS |= {"QuantizeLinear", "DequantizeLinear"}


@dataclass(kw_only=True)
class A8w8(GraphQuant):
    """Symmetric 8-bit integers with float scales."""

    kind: ClassVar[str] = "a8w8"
    precision: ClassVar[str] = "int8"
    tolerance: ClassVar[Tolerance] = NOISE
    preset: ClassVar[str] = "A8W8_QCONFIG"

    # Cross-layer equalization before quantizing, as in Quark's named default configurations.
    equalize: bool = True
    # The same model as Quark quantized it earlier or elsewhere. Quark is then not needed.
    path: str | None = None

    @property
    def calibrates(self) -> bool:
        return self.path is None

    def check(self) -> None:
        if self.path is not None and self.exclude:
            raise RunError("quant.exclude cannot change a model that is already quantized (quant.path).")
        self.depends_on()

    def depends_on(self) -> object:
        return None if self.path is None else hash_given_file("quant.path", self.path)

    def libraries(self) -> dict[str, str]:
        own = {} if self.path is not None else require("amd-quark", extra="quark") | installed("onnxslim")
        return super().libraries() | own

    def quantize(self, job: Job) -> Quantized:
        from runner.graph import edit

        if self.path is None:
            self._run_quark(job)
            return Quantized(self._tolerance(edit.load(job.target)))
        model = edit.load(Path(self.path).expanduser())
        if (found := _scheme(model)) != self.kind:
            raise RunError(f"quant.path: '{self.path}' holds a model in {found}, not {self.kind}.")
        ends = [[value.name for value in (*m.graph.inputs, *m.graph.outputs)] for m in (model, edit.load(job.source))]
        if ends[0] != ends[1]:
            raise RunError(f"quant.path: its inputs and outputs are {ends[0]}, but the model's are {ends[1]}.")
        edit.save(model, job.target)
        warning = "quant.path is taken on trust to be this model, calibrated on other pictures than those scored."
        return Quantized(self._tolerance(model), [warning])

    def _run_quark(self, job: Job) -> None:
        from runner.graph import edit
        from runner.graph.shaping import fixed_batch
        from runner.quant.layers import excluded_nodes

        model = edit.load(job.source)
        quark = _import_quark()
        config = copy.deepcopy(getattr(quark, self.preset))
        config.exclude = sorted(str(node.name) for node in excluded_nodes(model, self.exclude, job.float_tail))
        config.algo_config = [quark.CLEConfig()] if self.equalize else []
        # Quark folds each picture into its histograms at once, so its round trip through the disk saves nothing.
        config.extra_options["CalibOptimizeMem"] = False
        reader = _reader(quark, job, str(model.graph.inputs[0].name), fixed_batch(model) or 1)
        # Quark leaves reports in the working directory.
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            quark.ModelQuantizer(config).quantize_model(str(job.source), str(job.target), reader)

    def _tolerance(self, model: "ir.Model") -> Tolerance:
        return self.tolerance


@dataclass(kw_only=True)
class A16w8(A8w8):
    """16-bit activations and 8-bit weights."""

    kind: ClassVar[str] = "a16w8"
    precision: ClassVar[str] = "int16"
    preset: ClassVar[str] = "A16W8_QCONFIG"


@dataclass(kw_only=True)
class Xint8(A8w8):
    """Symmetric 8-bit integers with power-of-two scales."""

    kind: ClassVar[str] = "xint8"
    preset: ClassVar[str] = "XINT8_QCONFIG"

    def _tolerance(self, model: "ir.Model") -> Tolerance:
        """One output step, where a backend can differ from the graph only by a rounding tie in its last average."""
        from runner.graph import edit, qdq

        grids = [qdq.grid(edit.produced_by(output, qdq.DQ)) for output in model.graph.outputs]
        steps = [float(grid.scale.max()) for grid in grids if grid]
        layers = edit.nodes(model, *qdq.WEIGHTED)
        layers_left, exact = len(layers), all(qdq.stored_constant(layer.inputs[1]) for layer in layers)
        for node in model.graph:
            layers_left -= node.op_type in qdq.WEIGHTED
            exact &= _is_exact(node) or (node.op_type == "GlobalAveragePool" and layers_left <= 1)
        return Tolerance(Rule.steps, max(steps)) if exact and len(steps) == len(grids) else self.tolerance


def _is_exact(node: "ir.Node") -> bool:
    from runner.graph import edit

    if node.op_type == "AveragePool":  # dividing by a power of two
        area = prod(node.attributes["kernel_shape"].as_ints())
        return area.bit_count() == 1 and not any(node.attributes.get_ints("pads") or ())
    if node.op_type == "Mul":  # Quark follows an average with a factor that imitates the NPU's rounding
        return edit.constant(node.inputs[1]) is not None
    return node.op_type in EXACT_OPERATORS


def _scheme(model: "ir.Model") -> str:
    from runner.graph import edit, qdq

    grids = [grid for node in edit.nodes(model, qdq.Q) if (grid := qdq.grid(node))]
    if not grids:
        return "floating point"
    if any(grid.zero.dtype.itemsize == 2 for grid in grids):
        return "a16w8"
    if any((grid.zero != (128 if grid.zero.dtype == np.uint8 else 0)).any() for grid in grids):
        return "asymmetric int8"
    return "xint8" if all((np.frexp(grid.scale)[0] == 0.5).all() for grid in grids) else "a8w8"


def _import_quark() -> Any:
    try:
        import quark.onnx
    except (RuntimeError, OSError, ImportError) as error:
        raise Unsupported(
            f"AMD Quark did not load: {first_line(error).rstrip('.')}. Its first start needs a C++ compiler."
        ) from error
    return quark.onnx


def _reader(quark: Any, job: Job, name: str, size: int) -> object:
    assert job.calibration is not None
    batches = job.calibration.batches(1, "reading pictures for Quark")

    class Reader(quark.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            batch = next(batches, None)
            if batch is None:
                report(Event("calibrating in Quark"))
            return None if batch is None else {name: batch.repeat(size, axis=0)}

    return Reader()
