"""Model files in MLflow, stored once under their hash however many runs share them."""

from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from runner.hashing import hash_file
from runner.pipeline.record import Record

MODEL_FILES = ("onnx", "quantized", "compiled", "wts")
FOLDER = "model-files"


def log_model_files(client: Any, location: str, run_id: str, record: Record) -> None:
    """The run's `model/files.json` says where each is. In a local store, `model/` also holds hard links to them."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    store = get_artifact_repository(location, tracking_uri=client.tracking_uri)
    shared, own = _local(location), _local(client.get_run(run_id).info.artifact_uri)
    index = []
    for role in (role for role in MODEL_FILES if role in record.artifacts):
        main = Path(record.artifacts[role])
        for path in (path for path in (main, main.with_name(f"{main.name}.data")) if path.exists()):
            digest, size = hash_file(path), path.stat().st_size
            folder = f"{FOLDER}/{digest}"
            # The size tells a whole file from an upload that was cut short.
            stored = next((item.path for item in store.list_artifacts(folder) if item.file_size == size), None)
            if stored is None:
                store.log_artifact(str(path), folder)
                stored = f"{folder}/{path.name}"
            index.append(
                {"role": role, "name": path.name, "sha256": digest, "bytes": size, "uri": f"{location}/{stored}"}
            )
            if shared and own:
                with suppress(OSError):  # a file system without hard links
                    (own / "model").mkdir(parents=True, exist_ok=True)
                    (own / "model" / path.name).hardlink_to(shared / stored)
    if index:
        client.log_dict(run_id, {"files": index}, "model/files.json")


def _local(uri: str) -> Path | None:
    parts = urlparse(uri)
    if parts.scheme == "file":
        return Path(url2pathname(parts.path))
    return Path(uri) if Path(uri).is_absolute() else None
