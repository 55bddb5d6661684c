"""The model's own names for the nodes of its graph."""

from fnmatch import fnmatchcase

import onnx_ir as ir

from runner.errors import RunError, did_you_mean


def layer_name(node: ir.Node) -> str:
    """`layer1.0.conv1` for the node that PyTorch exported as `/layer1/layer1.0/conv1/Conv`."""
    name = node.name or node.outputs[0].name or ""
    scopes = name.split("/")[1:-1] if name.startswith("/") else []
    # A container's child repeats the container's name.
    kept = [scope for scope, inner in zip(scopes, [*scopes[1:], ""], strict=False) if not inner.startswith(f"{scope}.")]
    return ".".join(kept) or name


def excluded_nodes(model: ir.Model, patterns: list[str]) -> set[ir.Node]:
    """A pattern takes the layers that it names, and all that they hold."""
    excluded = set()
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
