"""What `runner doctor` asks in a backend's own interpreter."""

from contextlib import suppress
from itertools import count

from runner.backends.base import Backend
from runner.backends.cuda import driver
from runner.errors import RunError, Unsupported


def probe_each(backend: Backend, kinds: list[str]) -> dict[str, dict[str, str | None]]:
    found: dict[str, dict[str, str | None]] = {}
    for kind in kinds:
        try:
            runtime = backend.probe(kind)
            found[kind] = {
                "state": "builds" if runtime.absent else "runs",
                "reason": runtime.absent,
                "device": runtime.device,
            }
        except Unsupported as error:
            found[kind] = {"state": "missing", "reason": str(error)}
    return found


def list_gpus() -> list[str]:
    gpus = []
    with suppress(RunError):  # past the last one
        for index in count():
            if (gpu := driver.find_gpu(index)) is None:
                break
            gpus.append(gpu.describe())
    return gpus
