"""From a model's graph to the one that a backend compiles."""

from collections.abc import Callable

import onnx_ir as ir

from runner.graph import activations, edit, weights

REWRITES: dict[str, Callable[[ir.Model], None]] = {
    rewrite.__name__: rewrite
    for rewrite in (
        activations.unsign_activations,
        activations.sign_activations,
        activations.clamp_after_quantizing,
        activations.zero_base_activations,
        weights.fold_biases,
        weights.widen_biases,
        weights.avoid_saturation,
    )
}


def rewrite(model: ir.Model, names: list[str]) -> None:
    for name in names:
        REWRITES[name](model)
        edit.tidy(model)


def fix_batch(model: ir.Model, batch_size: int) -> None:
    """Every runtime does best with shapes that it knows in advance."""
    for node in model.graph:
        for value in node.outputs:
            if not value.is_graph_output():
                value.shape = None
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.shape is not None:
            value.shape = ir.Shape([batch_size, *value.shape[1:]])
    edit.infer_shapes(model)
