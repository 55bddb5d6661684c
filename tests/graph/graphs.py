"""Small quantized graphs in the shapes that quantizers write, and some that they do not."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from hypothesis import strategies as st
from onnx import helper, numpy_helper


def run(model, feed, optimized=False):
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    proto = ir.to_proto(model) if isinstance(model, ir.Model) else model
    onnx.checker.check_model(proto, full_check=True)
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feed)


class Builder:
    def __init__(self):
        self.nodes, self.constants = [], []

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op, *inputs, **attributes):
        name = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def pair(self, value, scale, zero):
        grid = self.constant(np.float32(scale)), self.constant(zero)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", value, *grid), *grid)

    def stored(self, integers, scale):
        scale = np.asarray(scale, np.float32)
        parts = integers, scale, np.zeros(scale.shape, integers.dtype)
        return self.node("DequantizeLinear", *map(self.constant, parts), axis=0)

    def model(self, shape, outputs, opset=17):
        """`outputs` maps each name to its type and rank."""
        source = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", *shape])
        results = [helper.make_tensor_value_info(name, kind, [None] * rank) for name, (kind, rank) in outputs.items()]
        graph = helper.make_graph(self.nodes, "test", [source], results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


@st.composite
def quantized_graphs(draw):
    """Returns a model and an input for it, which is large enough to reach every clamp."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    build, outputs = Builder(), {}
    powers = draw(st.booleans())

    def scale(exponent):
        return 2.0**exponent * (1 if powers else random.uniform(0.7, 1.4))

    zeros = st.sampled_from(
        [np.int8(0), np.int8(0), np.uint8(128), np.uint8(128), np.uint8(0), np.int8(-7), np.uint8(201)]
    )
    step = scale(-5)
    value = build.pair("x", step, draw(zeros))
    for _ in range(draw(st.integers(1, 3))):
        skip = value
        weight_scale = [scale(-9 + int(k)) for k in random.integers(0, 2, 4)] if draw(st.booleans()) else scale(-8)
        limit = draw(st.sampled_from([63, 127]))
        weight = build.stored(random.integers(-limit - 1, limit + 1, (4, 4, 3, 3)).astype(np.int8), weight_scale)
        # The finest of these is no multiple of the accumulator's scale.
        bias = build.stored(random.integers(-128, 128, 4).astype(np.int8), scale(draw(st.sampled_from([-6, -8, -16]))))
        value = build.node("Conv", value, weight, bias, pads=[1] * 4)
        if draw(st.booleans()):
            value = build.node("Add", build.pair(value, scale(-4), draw(zeros)), skip)
        clamp = draw(st.sampled_from(["Relu", "Relu", (0, 6), (-1, 1.3), (0.4, 100), None]))
        if clamp == "Relu":
            value = build.node("Relu", value)
        elif clamp:
            value = build.node("Clip", value, *(build.constant(np.float32(bound)) for bound in clamp))
        if draw(st.integers(0, 4)) == 0:
            outputs[value] = onnx.TensorProto.FLOAT, 4
        step, zero = scale(draw(st.integers(-7, -3))), draw(zeros)
        value = build.pair(value, step, zero)
        if draw(st.integers(0, 4)) == 0:  # the integers themselves are an output
            outputs[build.nodes[-2].output[0]] = helper.np_dtype_to_tensor_dtype(zero.dtype), 4
        if draw(st.booleans()):
            pooled = build.node("MaxPool", value, kernel_shape=[3, 3], pads=[1] * 4)
            value = build.pair(pooled, step * draw(st.sampled_from([1, 1, 0.5, 2])), zero)
    outputs[value] = onnx.TensorProto.FLOAT, 4
    return build.model([4, 6, 6], outputs), {"x": random.normal(0, 2.5, (2, 4, 6, 6)).astype(np.float32)}
