"""Runs a graph as it is written: on ONNX Runtime's CPU provider, with every optimization off."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from runner.tensors import Arrays


def open_literal(graph: Path, threads: int, jitter: int | None = None) -> Callable[[Arrays], Arrays]:
    """With `jitter`, a seed, borderline values round differently: see `rounding.jitter`."""
    import onnxruntime

    from runner.graph import edit, rounding

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        model = edit.load(graph)
        if jitter is not None:
            rounding.jitter(model, jitter)
        if jitter is not None or rounding.has_halves(model):
            rounding.spell_out_rounding(model)
            graph = Path(scratch) / graph.name
            edit.save(model, graph)
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
