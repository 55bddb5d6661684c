"""The model's own names for the nodes of its graph."""

from fnmatch import fnmatchcase

import onnx_ir as ir

from runner.errors import RunError, did_you_mean
from runner.graph import edit, qdq


def layer_name(node: ir.Node) -> str:
    """`layer1.0.conv1` for the node that PyTorch exported as `/layer1/layer1.0/conv1/Conv`."""
    name = node.name or node.outputs[0].name or ""
    scopes = name.split("/")[1:-1] if name.startswith("/") else []
    # A container's child repeats the container's name.
    kept = [scope for scope, inner in zip(scopes, [*scopes[1:], ""], strict=False) if not inner.startswith(f"{scope}.")]
    return ".".join(kept) or name


def excluded_nodes(model: ir.Model, patterns: list[str], float_tail: bool = False) -> set[ir.Node]:
    """A pattern takes the layers that it names, and all that they hold."""
    excluded = tail_nodes(model) if float_tail else set()
    for pattern in patterns:
        matches = {
            node
            for node in model.graph
            if pattern == node.name or any(fnmatchcase(layer_name(node), form) for form in (pattern, f"{pattern}.*"))
        }
        if not matches:
            hint = did_you_mean(pattern, {layer_name(node) for node in model.graph})
            raise RunError(f"quant.exclude: the model has no layer '{pattern}'.{hint}")
        excluded |= matches
    return excluded


def tail_nodes(model: ir.Model) -> set[ir.Node]:
    """All that feeds no weighted layer. A layer that only averages a softmax, as YOLO's box decoding does, is none."""
    body: set[ir.Node] = set()
    for node in reversed(model.graph):
        weighted = node.op_type in (*qdq.WEIGHTED, "ConvTranspose") and edit.constant(node.inputs[1]) is not None
        source = node.inputs[0] if weighted else None
        while moved := edit.produced_by(source, "Transpose", "Reshape"):
            source = moved.inputs[0]
        if (weighted and not edit.produced_by(source, "Softmax")) or any(after in body for after in node.successors()):
            body.add(node)
    return set(model.graph) - body
