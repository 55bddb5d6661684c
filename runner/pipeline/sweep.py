"""A sweep's folder. Its cells share nothing else, so they may run in other processes."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from runner.pipeline.record import RESULT, Record, write_json

PLAN = "sweep.json"


@dataclass
class Sweep:
    folder: Path
    overrides: list[str]
    keys: list[str]  # those that are swept
    mlflow_run_id: str | None = None

    def save(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_json(self.folder / PLAN, {key: value for key, value in vars(self).items() if key != "folder"})

    @classmethod
    def load(cls, folder: Path) -> "Sweep":
        return cls(folder, **json.loads((folder / PLAN).read_text(encoding="utf-8")))

    @property
    def name(self) -> str:
        return " ".join(["sweep", *(override for override in self.overrides if self._sweeps(override))])

    def _sweeps(self, override: str) -> bool:
        return override.partition("=")[0].lstrip("+") in self.keys

    def parent_run(self, create: Callable[[str], str]) -> str:
        """The sweep's MLflow run. The first cell that has a record to log creates it."""
        with FileLock(self.folder / ".sweep.lock"):
            self.mlflow_run_id = Sweep.load(self.folder).mlflow_run_id or create(self.name)
            self.save()
        return self.mlflow_run_id

    def records(self) -> list[Record]:
        paths = sorted(self.folder.rglob(RESULT), key=lambda path: (len(str(path)), path))
        return [Record.load(path) for path in paths]
