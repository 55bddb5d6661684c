"""A running `runner.workers.main`, and the lines that it sends."""

import atexit
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from runner.libraries import installations
from runner.workers import lifeline

SCRIPT = Path(__file__).with_name("main.py")
_running: set["Interpreter"] = set()


class Interpreter:
    def __init__(self, python: str, environment: dict[str, str], log: Path) -> None:
        self._born_in = environment, installations()
        # A worker that is killed cannot clean up, so its temporary files go where others remove them.
        self.scratch = Path(tempfile.mkdtemp(prefix="runner-"))
        with log.open("ab") as errors:
            self.process = subprocess.Popen(
                [python, "-u", str(SCRIPT)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        self._cut = lifeline.tie(self.process.pid, self.scratch)
        _running.add(self)
        self.lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._forward, daemon=True).start()

    def _forward(self) -> None:
        assert self.process.stdout
        with self.process.stdout as stream:
            for line in stream:
                self.lines.put(line)
        self.lines.put(None)

    def serves(self, environment: dict[str, str]) -> bool:
        """Libraries read their variables as they load, and pip may have replaced them since."""
        return self in _running and self._born_in == (environment, installations()) and self.process.poll() is None

    def send(self, *lines: str) -> None:
        with suppress(OSError):  # it died before reading, which its lines then show
            print(*lines, sep="\n", file=self.process.stdin, flush=True)

    def family(self) -> list[psutil.Process]:
        """Itself, and then all that it started."""
        if self not in _running:  # its process id may be another's by now
            return []
        try:
            own = psutil.Process(self.process.pid)
            return [own, *own.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []

    def kill_children(self) -> None:
        for child in self.family()[1:]:
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def end(self) -> None:
        if self not in _running:
            return
        if self.process.poll() is None:
            self.kill_children()
            self.process.kill()
        _running.remove(self)
        self._cut()
        self.process.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)
        with suppress(OSError):
            if self.process.stdin:
                self.process.stdin.close()


@atexit.register
def end_all() -> None:
    for interpreter in list(_running):
        interpreter.end()


def environment_for(python: str, threads: int) -> dict[str, str]:
    environment = dict(os.environ)
    if python != sys.executable:
        for name in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"):
            environment.pop(name, None)
    # Tools that pip installs, such as the ninja that Quark calls, are found without activating the environment.
    environment["PATH"] = os.pathsep.join([str(Path(python).parent), environment.get("PATH", "")])
    environment["OMP_NUM_THREADS"] = str(threads)
    # NumPy's BLAS threads spin while idle, on the cores that the runtime needs.
    environment["OPENBLAS_NUM_THREADS"] = "1"
    environment["PYTHONIOENCODING"] = "utf-8"
    # joblib sets this as it is imported, after which a worker that was started earlier would no longer serve.
    environment.setdefault("KMP_INIT_AT_FORK", "FALSE")
    return environment
