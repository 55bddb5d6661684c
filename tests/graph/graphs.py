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


def operator_zoo(batch):
    """Each form of convolution, pool and product that a compiler has its own rule for, as an output of its own."""
    build, random, outputs = Builder(), np.random.default_rng(0), {}

    def weights(*shape):
        return build.constant((random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32))

    def keep(value, rank=4):
        outputs[value] = onnx.TensorProto.FLOAT, rank
        return value

    x = build.node("Relu", build.node("Conv", "x", weights(24, 3, 3, 3), weights(24), pads=[1, 1, 1, 1]))
    keep(build.node("Conv", x, weights(17, 24, 1, 1), weights(17), strides=[2, 2]))
    keep(build.node("Conv", x, weights(32, 24, 1, 5), pads=[0, 2, 0, 1]))
    keep(build.node("Conv", x, weights(8, 24, 3, 3), dilations=[2, 2], pads=[2, 2, 2, 2]))
    keep(build.node("Conv", x, weights(12, 6, 3, 3), group=4, strides=[2, 1]))
    keep(build.node("Conv", x, weights(48, 1, 3, 3), group=24))
    keep(build.node("HardSwish", build.node("Conv", x, weights(24, 1, 3, 3), group=24, strides=[2, 2], pads=[1] * 4)))
    negative = build.node("Sub", x, build.constant(np.float32(3)))
    keep(build.node("MaxPool", negative, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1))
    for counted in (0, 1):
        keep(build.node("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=counted))
    gate = build.node("Sigmoid", build.node("GlobalAveragePool", x))
    joined = build.node("Concat", build.node("Mul", x, gate), negative, axis=1)
    variance = build.constant(random.uniform(0.5, 2, 48).astype(np.float32))
    keep(build.node("BatchNormalization", joined, weights(48), weights(48), weights(48), variance))
    keep(build.node("Gemm", build.node("Flatten", gate), weights(10, 24), weights(10), transB=1), 2)
    tokens = build.node("Reshape", build.node("Transpose", x, perm=[0, 2, 3, 1]), build.constant(np.array([0, -1, 24])))
    keys = build.node("Erf", build.node("MatMul", tokens, weights(24, 24)))
    keep(build.node("Softmax", build.node("MatMul", keys, build.node("Transpose", tokens, perm=[0, 2, 1]))), 3)
    clip = build.node("Reshape", x, build.constant(np.array([0, 6, 4, 9, 10])))
    keep(build.node("Conv", clip, weights(5, 6, 3, 3, 3), pads=[1] * 6, strides=[1, 2, 2]), 5)
    return build.model([3, 9, 10], outputs), {"x": random.standard_normal((batch, 3, 9, 10), dtype=np.float32)}
