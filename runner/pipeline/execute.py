"""What runs inside workers to put pictures through a model: the reference, the literal graph or a backend."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from time import perf_counter

import numpy as np

from runner import progress
from runner.backends.base import Backend, Placement, Source
from runner.datasets.inputs import Inputs
from runner.datasets.rows import write_rows
from runner.errors import RunError
from runner.measure.machine import peak_memory_mb
from runner.measure.timing import Timings, collect, time_calls
from runner.models.base import Model, ModelInfo
from runner.quant.literal import open_literal
from runner.tasks.mistakes import Suspect, preprocessing_suspects
from runner.tasks.outputs import Outputs, output_files
from runner.tasks.parity import Difference
from runner.tensors import Arrays, Signature

# The reference and the literal graph are not timed, so their batch size is only a matter of speed and memory.
UNTIMED_BATCH = 4
JITTERED_PICTURES = 64
TIMED_FEEDS = 8


@dataclass
class Execution:
    load_seconds: float
    evaluation_seconds: float
    timings: Timings
    device_timings: Timings | None
    peak_memory_mb: float
    placement: Placement


def run_reference(model: Model, exported: Path, signature: Signature, inputs: Inputs, folder: Path) -> None:
    _infer("reference", model.reference(exported, signature), signature, inputs, UNTIMED_BATCH, folder)


def try_preprocessing(
    info: ModelInfo, exported: Path, output: int, inputs: Inputs, labels: list[int], right: list[bool]
) -> list[Suspect]:
    run, name, tensor = (
        info.source.reference(exported, info.signature),
        info.signature.input.name,
        info.signature.outputs[output],
    )

    def top_of(some: Inputs) -> np.ndarray:
        batches = some.batches(UNTIMED_BATCH, "trying other preprocessing")
        scores = np.concatenate([run({name: batch})[tensor.name] for batch in batches]).reshape(len(some.rows), -1)
        return scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > 0.5 * tensor.probabilities).astype(int)

    return preprocessing_suspects(top_of, inputs, np.array(labels), np.array(right))


def run_literal(
    graph: Path, signature: Signature, inputs: Inputs, threads: int, folder: Path, with_sensitivity: bool
) -> list[float] | None:
    _infer("literal graph", open_literal(graph, threads), signature, inputs, UNTIMED_BATCH, folder)
    if not with_sensitivity:
        return None
    rows = list(range(0, len(inputs.rows), ceil(len(inputs.rows) / JITTERED_PICTURES)))
    some, squares = replace(inputs, rows=[inputs.rows[row] for row in rows]), []
    with tempfile.TemporaryDirectory() as scratch:
        literal, jittered = Outputs(folder, signature, rows), Outputs(Path(scratch), signature, list(range(len(rows))))
        for seed in range(min(4, JITTERED_PICTURES // len(rows))):  # few pictures are run several times
            run = open_literal(graph, threads, jitter=seed)
            _infer("jittered graph", run, signature, some, UNTIMED_BATCH, Path(scratch))
            errors = (Difference.between(jittered, literal, index).rms for index in range(len(signature.outputs)))
            squares.append([np.mean(error**2) for error in errors])
    return np.sqrt(np.mean(squares, axis=0)).tolist()


def run_backend(
    backend: Backend, artifact: Path, source: Source, inputs: Inputs, threads: int, duration: float, folder: Path
) -> Execution:
    """Evaluate and time one session, so that what is timed is what is verified."""
    start = perf_counter()
    session = backend.open(artifact, source, threads, folder / "session")
    load_seconds = perf_counter() - start
    _infer("backend", session.run, source.signature, inputs, source.batch_size, folder, pad=True)
    evaluation_seconds = perf_counter() - start - load_seconds

    size, rows = source.batch_size, inputs.rows
    starts = range(0, min(len(rows), max(size, TIMED_FEEDS)), size)
    batches = (inputs.batch([rows[(start + offset) % len(rows)] for offset in range(size)]) for start in starts)
    feeds = [{source.signature.input.name: batch} for batch in batches]
    with progress.timing():
        timings = time_calls(session.run, feeds, duration)
        device_timer = session.device_timer()
        device_timings = collect(device_timer, duration) if device_timer else None
    memory = peak_memory_mb()
    placement = session.placement(feeds[0])
    return Execution(load_seconds, evaluation_seconds, timings, device_timings, memory, placement)


def _infer(
    who: str,
    run: Callable[[Arrays], Arrays],
    signature: Signature,
    inputs: Inputs,
    size: int,
    folder: Path,
    pad: bool = False,
) -> None:
    def chunks() -> Iterator[list[np.ndarray]]:
        for batch in inputs.batches(size, f"running the {who}"):
            count = len(batch)
            if pad and count < size:  # a compiled model takes one batch size only
                batch = np.concatenate([batch, np.repeat(batch[-1:], size - count, axis=0)])
            outputs = run({signature.input.name: batch})
            for tensor in signature.outputs:
                array, expected = outputs[tensor.name], [len(batch), *tensor.shape]
                if list(array.shape) != expected:
                    raise RunError(f"The {who}'s '{tensor.name}' has shape {list(array.shape)}, not {expected}.")
                if not np.isfinite(array[:count]).all():
                    raise RunError(f"The {who}'s '{tensor.name}' holds NaN or infinity.")
            yield [outputs[name][:count] for name in signature.output_names]

    write_rows(output_files(folder, signature), len(inputs.rows), chunks())
