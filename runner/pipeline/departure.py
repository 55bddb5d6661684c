"""Finds the first operator at which a backend leaves the literal graph, by compiling ever shorter starts of it."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from runner.errors import RunError
from runner.graph import prepare_file
from runner.models.base import GRAPH_IMPORTS
from runner.pipeline.deployment import Deployment
from runner.pipeline.replay import EXPECTED, PREPARED, compile_and_compare, relative_error
from runner.pipeline.stages import Graph
from runner.pipeline.workshop import Workshop
from runner.tasks.parity import Rule, Tolerance
from runner.tensors import Tensor

START = "start.onnx"


def locate(shop: Workshop, own: Deployment, graph: Graph, row: int) -> str:
    """Tries the picture in that row. Notes the operator in the record, and returns a sentence."""
    if own.backend.accepts != "onnx":
        return "The operator can be found only on a backend that takes ONNX."
    own = replace(own, inputs=replace(own.inputs, rows=[row]))
    try:
        with shop.timed("diagnose_parity"):
            operators = shop.worker("diagnose", imports=GRAPH_IMPORTS).call(list_cuts, graph.path)
            good, bad, error = -1, len(operators), 0.0
            while bad - good > 1:
                middle = (good + bad) // 2
                if found := _departs(shop, own, graph, middle):
                    bad, error = middle, found
                else:
                    good = middle
    except RunError as failure:
        return f"The operator could not be found. {failure}"
    if bad == len(operators):
        return "Compiled again, the graph stays within the tolerance at every cut that was tried, its end included."
    first, *fused = operators[bad]
    shop.record.diagnosis["departure"] = first | {"fused": fused, "relative_error": error}
    along = "".join(f", with {other['operator']} '{other['name']}'" for other in fused)
    return f"It first departs at {first['operator']} '{first['name']}'{along}, by {error:.2g} of that tensor's size."


def _departs(shop: Workshop, own: Deployment, graph: Graph, cut: int) -> float:
    rewrites = own.backend.rewrites(own.source.kind, own.source.runtime)
    with tempfile.TemporaryDirectory(dir=shop.folder) as scratch:
        worker = shop.worker("diagnose", imports=GRAPH_IMPORTS)
        outputs, allowed = worker.call(expect, own, graph.path, cut, rewrites, graph.tolerance, Path(scratch))
        source = replace(own.source, signature=replace(own.source.signature, outputs=outputs))
        errors = shop.worker("diagnose", own.python).call(
            compile_and_compare, replace(own, source=source), Path(scratch)
        )
    return max((error for error, limit in zip(errors, allowed, strict=True) if error > limit), default=0.0)


def list_cuts(graph: Path) -> list[list[dict[str, str]]]:
    from runner.graph import cutting, edit

    return [cut.operators for cut in cutting.cuts(edit.load(graph))]


def expect(
    own: Deployment, graph: Path, cut: int, rewrites: list[str], tolerance: Tolerance, folder: Path
) -> tuple[list[Tensor], list[float]]:
    """Writes the graph up to a cut and what it should give. Returns its outputs, and the error allowed in each."""
    from runner.graph import cutting, edit
    from runner.quant.literal import open_literal

    cutting.write_start(graph, cutting.cuts(edit.load(graph))[cut], folder / START)
    prepare_file(folder / START, folder / PREPARED, own.source.batch_size, rewrites)
    feed = own.feeds()[0]
    expected = open_literal(folder / START, own.threads)(feed)
    np.savez(folder / EXPECTED, *expected.values())
    # Right backends stay a hundred times below this in FP32. Rounding the other way is rare, but a whole step.
    allowed = np.full(len(expected), {Rule.close: 1e-4, Rule.spread: tolerance.limit / 2}.get(tolerance.rule, 2e-3))
    for seed in range(2 * (tolerance.rule is Rule.noise)):
        jittered = open_literal(folder / START, own.threads, jitter=seed)(feed)
        allowed = np.maximum(allowed, [3 * relative_error(jittered[name], array) for name, array in expected.items()])
    return [Tensor(name, list(array.shape[1:])) for name, array in expected.items()], allowed.tolist()
