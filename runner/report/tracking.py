"""Logs finished records to MLflow. A failure here costs a warning, never the result."""

import json
import logging
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from runner.errors import first_line
from runner.pipeline.record import LOG, RESULT, Record
from runner.report.model_store import log_model_files
from runner.report.plots import plot_latency
from runner.report.redaction import redact

if TYPE_CHECKING:
    from runner.report.summary import Summary

RUN_FILES = ("predictions", "timings", "latency_plot", "mean_image", "evidence")
LONGEST_VALUE = 6000
BATCH = 100


@dataclass
class Tracker:
    uri: str
    experiment: str
    # Where artifacts go when the store is the one in output_dir. Any other store decides for itself.
    artifact_root: Path | None = None
    _client: Any = field(default=None, repr=False)
    _experiment: Any = field(default=None, repr=False)

    @classmethod
    def configured(cls, uri: str | None, experiment: str, output_dir: Path) -> "Tracker | None":
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI")
        if uri is None or not uri:
            return cls(f"sqlite:///{(output_dir / 'mlflow.db').as_posix()}", experiment, output_dir / "mlartifacts")
        return None if uri == "none" else cls(uri, experiment)

    def log(self, record: Record, parent: Callable[[Callable[[str], str]], str] | None = None) -> None:
        """`parent` gives the id of the sweep's run, and gets the means to create one by name."""
        try:
            self._connect()
            tags = _tags(record)
            if parent:
                tags["mlflow.parentRunId"] = parent(lambda name: self._create(name, record.started, {}))
            if "timings" in record.artifacts:
                record.artifacts["latency_plot"] = str(plot_latency(record))
            record.mlflow_run_id = run_id = self._create(record.name, record.started, tags)
            record.save()
            stages = {f"{name}_seconds": stage["seconds"] for name, stage in record.stages.items()}
            self._log_values(run_id, record.choices | record.settings, record.metrics | stages)
            self._log_files(run_id, record)
            self._client.set_terminated(run_id, "FINISHED" if record.status in ("ok", "built") else "FAILED")
        except Exception as error:
            record.warnings.append(self._failure(error))

    def finish_sweep(self, run_id: str, summary: "Summary", overrides: list[str], failed: bool) -> str | None:
        """Returns a warning where it could not."""
        try:
            self._connect()
            statuses = [run.status for run in summary.runs]
            counts: dict[str, float] = {f"cells_{status}": statuses.count(status) for status in set(statuses)}
            params = {key.lstrip("+~"): redact(value) for key, _, value in (item.partition("=") for item in overrides)}
            self._log_values(run_id, params, counts)
            for path in summary.folder.glob("summary.*"):
                self._client.log_artifact(run_id, str(path))
            self._client.set_terminated(run_id, "FAILED" if failed else "FINISHED")
        except Exception as error:
            return self._failure(error)
        return None

    def ui_command(self) -> str | None:
        if self.uri.startswith("http"):
            return None
        words = [_mlflow_program(), "ui", "--backend-store-uri", redact(self.uri)]
        return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)

    def link(self, run_id: str) -> str:
        server = redact(self.uri).rstrip("/") if self.uri.startswith("http") else "http://127.0.0.1:5000"
        # Without the workflow type, MLflow opens its view for language models.
        return f"{server}/#/experiments/{self._experiment.experiment_id}/runs/{run_id}?workflowType=machine_learning"

    def _failure(self, error: Exception) -> str:
        logging.getLogger(__name__).error(redact(f"MLflow: {error!r}"))
        return redact(f"Logging to MLflow at {self.uri} failed; the files on disk are whole. {first_line(error)}")

    def _connect(self) -> None:
        if self._experiment is not None:
            return
        os.environ.setdefault("MLFLOW_CONFIGURE_LOGGING", "false")  # or it prints to the terminal
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # its own seven take minutes
        from mlflow import MlflowClient

        if self.artifact_root is None:
            self._open(MlflowClient)
        else:
            # Two processes that create the database at once can break its migration.
            with FileLock(self.artifact_root.with_name(".mlflow.lock")):
                self._open(MlflowClient)

    def _open(self, client: Any) -> None:
        self._client = client(self.uri)
        if self._client.get_experiment_by_name(self.experiment) is None:
            location = self.artifact_root.as_uri() if self.artifact_root else None
            self._client.create_experiment(
                self.experiment, location, {"mlflow.experimentKind": "custom_model_development"}
            )
        self._experiment = self._client.get_experiment_by_name(self.experiment)

    def _create(self, name: str, started: str, tags: dict[str, str]) -> str:
        start = int(datetime.fromisoformat(started).timestamp() * 1000)
        return self._client.create_run(self._experiment.experiment_id, start, tags, name[:250]).info.run_id

    def _log_values(self, run_id: str, params: dict[str, Any], metrics: dict[str, float]) -> None:
        from mlflow.entities import Metric, Param

        now = int(datetime.now().timestamp() * 1000)
        texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in params.items()}
        entries = [Param(re.sub(r"[^\w ./-]", "_", key), text[:LONGEST_VALUE]) for key, text in texts.items()]
        for start in range(0, len(entries), BATCH):
            self._client.log_batch(run_id, params=entries[start : start + BATCH])
        self._client.log_batch(run_id, metrics=[Metric(key, value, now, 0) for key, value in metrics.items()])

    def _log_files(self, run_id: str, record: Record) -> None:
        folder = Path(record.folder)
        paths = [folder / RESULT, folder / "config.yaml", folder / LOG]
        for path in (*paths, *(Path(record.artifacts[name]) for name in RUN_FILES if name in record.artifacts)):
            if path.exists():
                self._client.log_artifact(run_id, str(path))
        for name in record.artifacts.keys() & {"backend_files", "pictures"}:
            self._client.log_artifacts(run_id, record.artifacts[name], name.removesuffix("_files"))
        log_model_files(self._client, self._experiment.artifact_location, run_id, record)


def _tags(record: Record) -> dict[str, str]:
    tags = {"status": record.status, "reason": record.reason, "device": record.execution.get("device")}
    tags |= {"warnings": "\n".join(record.warnings), "mlflow.source.name": "python -m runner"}
    tags |= {f"machine.{key}": " ".join(v) if isinstance(v, list) else v for key, v in record.machine.items()}
    tags |= {f"version.{name}": version for name, version in record.versions.items()}
    tags |= {f"hash.{name}": value for name, value in record.hashes.items()}
    if record.reason:  # the run page shows this note as Markdown, where an indented block is plain text
        tags["mlflow.note.content"] = "    " + f"{record.status}: {record.reason}".replace("\n", " ")
    return {key: str(value)[:LONGEST_VALUE] for key, value in tags.items() if value}


def _mlflow_program() -> str:
    """By its path, unless this environment is the active one."""
    folder = Path(sys.executable).parent
    return "mlflow" if str(folder) in os.get_exec_path() else str(folder / "mlflow")
