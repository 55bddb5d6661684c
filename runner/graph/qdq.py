"""Reading QuantizeLinear and DequantizeLinear nodes."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from runner.graph import edit

Q, DQ = "QuantizeLinear", "DequantizeLinear"
WEIGHTED = ("Conv", "Gemm", "MatMul")
# Their outputs are some of their first input's values, moved about.
SELECTING = ("MaxPool", "Flatten", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Identity")


@dataclass
class Grid:
    """The values that a quantized tensor can take: (integer - zero) * scale."""

    scale: np.ndarray
    zero: np.ndarray
    axis: int

    @property
    def per_tensor(self) -> bool:
        return self.scale.size == 1

    def quantize(self, value: float) -> int:
        limits = np.iinfo(self.zero.dtype)
        with np.errstate(over="ignore"):
            steps = float(np.rint(np.float32(value) / self.scale.reshape(())))
        return int(np.clip(steps + self.zero.item(), limits.min, limits.max))

    def dequantize(self, integers: np.ndarray) -> np.ndarray:
        shape = [1] * integers.ndim
        if not self.per_tensor:
            shape[self.axis] = -1
        zero, scale = self.zero.reshape(shape), self.scale.reshape(shape)
        return (integers.astype(np.int64) - zero).astype(scale.dtype) * scale


def grid(node: ir.Node | None) -> Grid | None:
    """None unless the node has a constant scale and an integer zero point, per tensor or per channel."""
    if node is None or node.attributes.get_int("block_size"):
        return None
    scale, zero = edit.constant(node.inputs[1]), edit.constant(edit.input_of(node, 2))
    if edit.input_of(node, 2) is None and (stored := edit.constant(node.inputs[0])) is not None and scale is not None:
        zero = np.zeros(scale.shape, stored.dtype)
    if scale is None or zero is None or zero.dtype.kind not in "iu" or not (scale > 0).all():
        return None
    return Grid(scale, zero, node.attributes.get_int("axis", 1))


@dataclass
class Activation:
    """A tensor that is quantized at run time: its Q, perhaps one integer Clip, and the DQs that alone read it."""

    quantize: ir.Node
    clip: ir.Node | None
    readers: list[ir.Node]
    grid: Grid
    low: int
    high: int

    def change(self, model: ir.Model, dtype: type, shift: int, low: int, high: int) -> None:
        """Store it as `dtype` with `shift` added to every integer, limited to `low` and `high` (before the shift)."""
        for node in (self.quantize, *self.readers):
            old = grid(node)
            assert old is not None
            node.replace_input_with(2, edit.add_constant(model, np.array(old.zero.item() + shift, dtype), "zero"))
        self.quantize.attributes.pop("output_dtype", None)
        source = self.quantize.outputs[0]
        source.dtype = ir.DataType.from_numpy(np.dtype(dtype))
        limits = np.iinfo(dtype)
        if (low + shift, high + shift) != (limits.min, limits.max):
            bounds = [edit.add_constant(model, np.array(bound + shift, dtype), "bound") for bound in (low, high)]
            source = edit.add_node(model, "Clip", [source, *bounds], source.dtype)
        for reader in self.readers:
            reader.replace_input_with(0, source)
        if self.clip is not None:
            model.graph.remove(self.clip, safe=True)


def activation(quantize: ir.Node | None) -> Activation | None:
    """None unless it is 8 bits, per tensor, and everything that reads its integers is a plain DQ."""
    own = grid(quantize)
    if quantize is None or own is None or not own.per_tensor or own.zero.dtype.itemsize != 1:
        return None
    limits = np.iinfo(own.zero.dtype)
    stored, low, high = quantize.outputs[0], int(limits.min), int(limits.max)
    clip = edit.sole_consumer(stored)
    if clip is not None and clip.op_type == "Clip":
        if (bounds := clamp_bounds(clip)) is None:
            return None
        stored, low, high = clip.outputs[0], int(max(low, bounds[0])), int(min(high, bounds[1]))
    else:
        clip = None
    readers = list(stored.consumers())
    grids = [grid(reader) if reader.op_type == DQ else None for reader in readers]
    if stored.is_graph_output() or not all(g and g.per_tensor and g.zero.item() == own.zero.item() for g in grids):
        return None
    return Activation(quantize, clip, readers, own, low, high)


def activation_behind(value: ir.Value | None) -> Activation | None:
    """The activation that `value` is the dequantized form of."""
    reader = edit.produced_by(value, DQ)
    if reader is None:
        return None
    clip = edit.produced_by(reader.inputs[0], "Clip")
    return activation(edit.produced_by((clip or reader).inputs[0], Q))


def clamp_bounds(node: ir.Node) -> tuple[float, float] | None:
    """Of a Relu or a Clip, where they are constant and in order."""
    if node.op_type == "Relu":
        return 0.0, np.inf
    bounds = [node.attributes.get_float("min", -np.inf), node.attributes.get_float("max", np.inf)]
    for index in (0, 1):
        if (value := edit.input_of(node, index + 1)) is not None:
            if (array := edit.constant(value)) is None:
                return None
            bounds[index] = float(array.item())
    return (bounds[0], bounds[1]) if bounds[0] <= bounds[1] else None


def stored_constant(value: ir.Value | None) -> tuple[np.ndarray, Grid] | None:
    """The integers and grid of a weight or bias that is a constant behind a DQ."""
    reader = edit.produced_by(value, DQ)
    if reader is None:
        return None
    integers, own = edit.constant(reader.inputs[0]), grid(reader)
    return None if integers is None or own is None else (integers, own)


def add_stored_constant(model: ir.Model, integers: np.ndarray, own: Grid, hint: str) -> ir.Value:
    parts = ((integers, hint), (own.scale, "scale"), (own.zero, "zero"))
    inputs = [edit.add_constant(model, array, name) for array, name in parts]
    attributes = {} if own.scale.ndim == 0 else {"axis": own.axis}
    return edit.add_node(model, DQ, inputs, inputs[1].dtype, attributes)


def along(values: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """One value, or one per channel, shaped to go with a tensor of this rank."""
    return values.reshape([-1 if other == axis else 1 for other in range(rank)])


def output_channel_axis(node: ir.Node) -> int:
    """Of a weighted node's weight."""
    transposed = node.attributes.get_int("transB")
    return 0 if node.op_type == "Conv" or transposed else 1
