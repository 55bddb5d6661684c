"""What every stage of one run works with: the cache, workers, the progress line and the record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import TypeVar

from runner.config.settings import Settings
from runner.measure.contention import MachineTurn
from runner.pipeline.cache import Cache, Entry
from runner.pipeline.record import LOG, Record
from runner.pipeline.worker import Worker
from runner.report.live import Live

T = TypeVar("T")


@dataclass
class Workshop:
    settings: Settings
    record: Record
    live: Live
    turn: MachineTurn
    threads: int

    @property
    def folder(self) -> Path:
        return Path(self.record.folder)

    @property
    def cache(self) -> Cache:
        return Cache(Path(self.settings.output_dir).absolute() / "cache")

    def worker(self, stage: str, python: str | None = None, imports: tuple[str, ...] | None = None) -> Worker:
        return Worker(stage, self.folder / LOG, self.settings.timeout, self.threads, python, self.live.watch, imports)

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
        with self.live.stage(stage, self.record.stages[stage]):
            try:
                yield
            finally:
                self.record.stages[stage]["seconds"] = round(perf_counter() - start, 3)
