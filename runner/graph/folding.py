"""Rewrites that work out at compile time what does not depend on the input."""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from runner.graph import edit


def fold_constants(model: ir.Model) -> None:
    """With a fixed batch, the arithmetic on shapes goes too. Quantized weights stay behind their DQ."""
    from onnxscript import optimizer

    def should_fold(node: ir.Node) -> bool | None:
        return False if node.op_type in ("QuantizeLinear", "DequantizeLinear") else None

    for _ in range(8):  # each shape that becomes known may settle further ones
        result = optimizer.fold_constants(
            model, onnx_shape_inference=True, input_size_limit=2**22, output_size_limit=2**22, should_fold=should_fold
        )
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
        passes.IdentityEliminationPass()(model)
        edit.tidy(model)
        if not result.modified:
            break
    edit.infer_shapes(model)
