"""What runs inside workers to put pictures through a model: the reference, the literal graph or a backend."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from time import perf_counter

import numpy as np

from runner import progress
from runner.backends.base import Placement
from runner.datasets.inputs import Inputs
from runner.datasets.rows import write_rows
from runner.errors import Departure
from runner.measure.machine import peak_memory_mb
from runner.measure.timing import Timings, collect, time_calls
from runner.models.base import ModelInfo
from runner.pipeline.deployment import UNTIMED_BATCH, Deployment, Run, Subject, padded
from runner.quant.literal import open_literal
from runner.tasks.mistakes import Suspect, preprocessing_suspects
from runner.tasks.outputs import Outputs, output_files
from runner.tasks.parity import Difference

JITTERED_PICTURES = 64


@dataclass
class Execution:
    load_seconds: float
    evaluation_seconds: float
    timings: Timings
    device_timings: Timings | None
    peak_memory_mb: float
    placement: Placement
    layer_times: dict[str, float] | None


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


def run_backend(own: Deployment, duration: float, folder: Path, profile: bool) -> Execution:
    """Evaluate and time one session, so that what is timed is what is verified."""
    start = perf_counter()
    session, run = own.open(folder / "session")
    load_seconds = perf_counter() - start
    _infer("backend", run, own.subject, own.inputs, own.source.batch_size, folder, pad=True)
    evaluation_seconds = perf_counter() - start - load_seconds

    feeds = own.feeds()
    with progress.timing():
        timings = time_calls(run, feeds, duration)
        device_timer = session.device_timer()
        device_timings = collect(device_timer, duration) if device_timer else None
    memory, placement = peak_memory_mb(), session.placement(feeds[0])
    layer_times = session.layer_times(feeds[0]) if profile else None
    return Execution(load_seconds, evaluation_seconds, timings, device_timings, memory, placement, layer_times)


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
            batch = padded(batch, size) if pad else batch
            outputs = run({signature.input.name: batch})
            for tensor in signature.outputs:
                array, expected = outputs[tensor.name], [len(batch), *tensor.shape]
                if list(array.shape) != expected:
                    raise Departure(f"The {who}'s '{tensor.name}' has shape {list(array.shape)}, not {expected}.")
                if not np.isfinite(array[:count]).all():
                    raise Departure(f"The {who}'s '{tensor.name}' holds NaN or infinity.")
            yield subject.head.keep(signature, {name: array[:count] for name, array in outputs.items()})

    write_rows(output_files(folder, subject.kept), len(inputs.rows), chunks())
