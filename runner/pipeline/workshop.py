"""What every stage of one run works with: the cache, workers, the progress line and the record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, perf_counter
from typing import TypeVar

from runner.cache.store import Cache, Entry
from runner.config.settings import Settings
from runner.measure.contention import MachineTurn
from runner.records.record import LOG, Record
from runner.report.live import Live
from runner.workers.worker import Worker

T = TypeVar("T")


@dataclass
class Workshop:
    settings: Settings
    record: Record
    live: Live
    turn: MachineTurn
    threads: int
    cache: Cache
    earlier: Record | None = None  # the result that a resumed cell already has
    # For a trial of a search: its stages leave no lines, and its workers stop at this monotonic time.
    quiet: bool = False
    deadline: float | None = None

    @property
    def folder(self) -> Path:
        return Path(self.record.folder)

    def worker(self, stage: str, python: str | None = None, imports: tuple[str, ...] | None = None) -> Worker:
        timeout = self.settings.timeout
        timeout = timeout if self.deadline is None else min(timeout, self.deadline - monotonic())
        return Worker(stage, self.folder / LOG, timeout, self.threads, python, self.live.watch, imports)

    def cached(self, stage: str, key: object, build: Callable[[Path], T], shelf: str | None = None) -> Entry[T]:
        """Stages that name the same `shelf` share their entries."""
        with self.timed(stage):
            entry = self.cache.get(shelf or stage, key, build)
            self.record.stages[stage]["cached"] = entry.cached
        if entry.repaired:
            self.record.warnings.append(f"The cached {stage} stage was damaged, and was built again.")
        return entry

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        self.record.stages[stage] = {"seconds": 0.0, "cached": False}
        start = perf_counter()
        with self.live.stage(stage, None if self.quiet else self.record.stages[stage]):
            try:
                yield
            finally:
                self.record.stages[stage]["seconds"] = round(perf_counter() - start, 3)
