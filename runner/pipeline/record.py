"""`result.json`: everything that a run found. `docs/results.md` describes each field."""

import json
import os
from dataclasses import asdict, dataclass, field, fields
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

FORMAT = 1
RESULT = "result.json"
PREDICTIONS = "predictions.csv"
EVIDENCE = "evidence.npz"
TIMINGS = "timings.json"
LOG = "run.log"


@dataclass(kw_only=True)
class Record:
    format: int = FORMAT
    status: str = "failed"
    reason: str | None = None
    name: str
    choices: dict[str, str]
    swept: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    artifacts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)  # the warnings that put the accuracy in doubt
    mlflow_run_id: str | None = None
    folder: str
    started: str = field(default_factory=lambda: datetime.now(timezone.utc).isoformat(timespec="seconds"))
    overrides: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    dataset: dict[str, Any] = field(default_factory=dict)
    quantization: dict[str, Any] = field(default_factory=dict)
    execution: dict[str, Any] = field(default_factory=dict)
    parity: dict[str, Any] = field(default_factory=dict)
    examples: list[dict[str, Any]] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    machine: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    def save(self) -> None:
        write_json(Path(self.folder) / RESULT, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Record":
        stored = json.loads(path.read_text(encoding="utf-8"))
        known = {field.name for field in fields(cls)}
        stored["folder"] = str(path.parent)
        return cls(**{key: value for key, value in stored.items() if key in known})


def write_json(path: Path, data: object) -> None:
    """Atomically, so that a reader never sees half a file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False) + "\n", encoding="utf-8")
    partial.replace(path)
