"""A compiled model with all that it takes to run it, in this run or later."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path

import numpy as np

from runner.backends.base import Backend, Session, Source
from runner.datasets.inputs import Inputs
from runner.errors import RunError, first_line
from runner.models.base import ModelInfo
from runner.tasks.heads import Head
from runner.tensors import Arrays, Signature
from runner.workers import wire

# The reference and the literal graph are not timed, so their batch size is only a matter of speed and memory.
UNTIMED_BATCH = 4
TIMED_FEEDS = 8

Run = Callable[[Arrays], Arrays]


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


@dataclass
class Deployment:
    backend: Backend
    python: str | None
    artifact: Path
    source: Source
    subject: Subject
    inputs: Inputs
    threads: int
    classes: list[str] = field(default_factory=list)
    scores: int | None = None  # of a classifier: which output holds them

    @property
    def folders(self) -> list[Path]:
        """The cache's entries that it needs."""
        files = (self.artifact, self.inputs.pixels, self.inputs.mean_image)
        return [self.subject.exported, self.source.store, *(file.parent for file in files if file)]

    def open(self, folder: Path) -> tuple[Session, Run]:
        session = self.backend.open(self.artifact, self.source, self.threads, folder)
        return session, self.subject.with_tail(session.run)

    def feeds(self) -> list[Arrays]:
        """The batches that are timed."""
        size, rows = self.source.batch_size, self.inputs.rows
        starts = range(0, min(len(rows), max(size, TIMED_FEEDS)), size)
        batches = (self.inputs.batch([rows[(start + at) % len(rows)] for at in range(size)]) for start in starts)
        return [{self.source.signature.input.name: batch} for batch in batches]

    def save(self, path: Path) -> None:
        timed = replace(self.inputs, rows=self.inputs.rows[: self.source.batch_size + TIMED_FEEDS])
        path.write_text(wire.dumps(replace(self, inputs=timed)), encoding="utf-8")

    @staticmethod
    def load(path: Path) -> "Deployment":
        try:
            return wire.loads(path.read_text(encoding="utf-8"))
        except (OSError, ValueError, TypeError, ImportError, AttributeError) as error:
            raise RunError(f"Cannot load '{path}': {first_line(error)}") from error


def padded(batch: np.ndarray, size: int) -> np.ndarray:
    """A compiled model takes one batch size only."""
    return batch if len(batch) == size else np.concatenate([batch, np.repeat(batch[-1:], size - len(batch), axis=0)])
