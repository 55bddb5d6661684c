"""What runs inside workers to put pictures through a model: the reference, the literal graph or a backend."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import ceil, prod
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
from runner.models.base import ModelInfo
from runner.quant.literal import open_literal
from runner.tasks.heads import Head
from runner.tasks.mistakes import Suspect, preprocessing_suspects
from runner.tasks.outputs import Outputs, output_files
from runner.tasks.parity import Difference
from runner.tensors import Arrays, Signature

# The reference and the literal graph are not timed, so their batch size is only a matter of speed and memory.
UNTIMED_BATCH = 4
JITTERED_PICTURES = 64
TIMED_FEEDS = 8

Run = Callable[[Arrays], Arrays]


@dataclass
class Execution:
    load_seconds: float
    evaluation_seconds: float
    timings: Timings
    device_timings: Timings | None
    peak_memory_mb: float
    placement: Placement


@dataclass
class Subject:
    """The exported model, and what its task keeps of its outputs."""

    info: ModelInfo
    exported: Path
    head: Head

    @property
    def kept(self) -> Signature:
        return replace(self.info.signature, outputs=self.head.kept(self.info.signature))

    @property
    def untimed_batch(self) -> int:
        return UNTIMED_BATCH if prod(self.info.signature.input.shape) < 500_000 else 1

    def with_tail(self, run: Run) -> Run:
        if not self.info.tail:
            return run
        signature = self.info.signature
        tail = self.info.source.tail(self.exported, signature)

        def whole(inputs: Arrays) -> Arrays:
            outputs = run(inputs)
            return outputs | tail([outputs[name] for name in signature.output_names])

        return whole


def run_reference(subject: Subject, inputs: Inputs, folder: Path) -> None:
    run = subject.with_tail(subject.info.source.reference(subject.exported, subject.info.signature))
    _infer("reference", run, subject, inputs, subject.untimed_batch, folder)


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
    graph: Path, subject: Subject, inputs: Inputs, threads: int, folder: Path, with_sensitivity: bool
) -> list[float] | None:
    signature, size = subject.kept, subject.untimed_batch
    _infer("literal graph", subject.with_tail(open_literal(graph, threads)), subject, inputs, size, folder)
    if not with_sensitivity:
        return None
    rows = list(range(0, len(inputs.rows), ceil(len(inputs.rows) / JITTERED_PICTURES)))
    some, squares = replace(inputs, rows=[inputs.rows[row] for row in rows]), []
    with tempfile.TemporaryDirectory() as scratch:
        literal, jittered = Outputs(folder, signature, rows), Outputs(Path(scratch), signature, list(range(len(rows))))
        for seed in range(min(4, JITTERED_PICTURES // len(rows))):  # few pictures are run several times
            run = subject.with_tail(open_literal(graph, threads, jitter=seed))
            _infer("jittered graph", run, subject, some, size, Path(scratch))
            errors = (Difference.between(jittered, literal, index).rms for index in range(len(signature.outputs)))
            squares.append([np.mean(error**2) for error in errors])
    return np.sqrt(np.mean(squares, axis=0)).tolist()


def run_backend(
    backend: Backend,
    artifact: Path,
    source: Source,
    subject: Subject,
    inputs: Inputs,
    threads: int,
    duration: float,
    folder: Path,
) -> Execution:
    """Evaluate and time one session, so that what is timed is what is verified."""
    start = perf_counter()
    session = backend.open(artifact, source, threads, folder / "session")
    run = subject.with_tail(session.run)
    load_seconds = perf_counter() - start
    _infer("backend", run, subject, inputs, source.batch_size, folder, pad=True)
    evaluation_seconds = perf_counter() - start - load_seconds

    size, rows = source.batch_size, inputs.rows
    starts = range(0, min(len(rows), max(size, TIMED_FEEDS)), size)
    batches = (inputs.batch([rows[(start + offset) % len(rows)] for offset in range(size)]) for start in starts)
    feeds = [{source.signature.input.name: batch} for batch in batches]
    with progress.timing():
        timings = time_calls(run, feeds, duration)
        device_timer = session.device_timer()
        device_timings = collect(device_timer, duration) if device_timer else None
    memory = peak_memory_mb()
    placement = session.placement(feeds[0])
    return Execution(load_seconds, evaluation_seconds, timings, device_timings, memory, placement)


def _infer(
    who: str,
    run: Run,
    subject: Subject,
    inputs: Inputs,
    size: int,
    folder: Path,
    pad: bool = False,
) -> None:
    signature = subject.info.signature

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
            yield subject.head.keep(signature, {name: array[:count] for name, array in outputs.items()})

    write_rows(output_files(folder, subject.kept), len(inputs.rows), chunks())
