"""The parent's side: call a function in a fresh interpreter, so that a crash or a hang fails one run only."""

import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import IO, Any, ParamSpec, TypeVar

import psutil

from runner.errors import RunError, Unsupported
from runner.pipeline import wire
from runner.progress import Event

P = ParamSpec("P")
T = TypeVar("T")

SCRIPT = Path(__file__).with_name("worker_main.py")


@dataclass
class Worker:
    stage: str
    log: Path
    timeout: float
    threads: int
    python: str | None = None
    # Gets the worker's process id and its latest event, at each event and twice a second. Idle during timing.
    watch: Callable[[int, Event], None] = lambda pid, event: None
    deadline: float = field(init=False)

    def __post_init__(self) -> None:
        self.deadline = monotonic() + self.timeout

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`function` is a module's function or a dataclass's method. Arguments and result must suit `wire`."""
        python = self._interpreter()
        with self.log.open("ab") as log, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            log.write(f"\n--- {self.stage}: {function.__qualname__} ({python})\n".encode())
            log.flush()
            process = subprocess.Popen(
                [python, "-u", str(SCRIPT)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self._environment(python, scratch),
                encoding="utf-8",
                errors="replace",
            )
            assert process.stdin
            try:
                with suppress(OSError):  # it died before reading, which _await reports
                    print(wire.dumps([function, args, kwargs]), file=process.stdin, flush=True)
                return self._await(process)
            finally:
                _end(process)

    def _await(self, process: "subprocess.Popen[str]") -> Any:
        lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=_forward, args=(process.stdout, lines), daemon=True).start()
        event = Event("")
        while (left := self.deadline - monotonic()) > 0:
            self.watch(process.pid, event)
            try:
                line = lines.get(timeout=left if event.timing else min(left, 0.5))
            except queue.Empty:
                continue
            if line is None:
                raise RunError(f"The {self.stage} stage {_ending(process.wait())}. See {self.log}")
            if not line.startswith('["'):  # printed while the interpreter started, as some vendors' set-ups do
                continue
            kind, value = wire.loads(line)
            if kind == "result":
                return value
            if kind == "raised":
                raise RunError(f"The {self.stage} stage raised {value.rstrip('.')}. The traceback is in {self.log}")
            if kind != "event":
                raise Unsupported(value) if kind == "unsupported" else RunError(value)
            event = value
        raise RunError(f"The {self.stage} stage ran past timeout={self.timeout:g} seconds and was stopped.")

    def _interpreter(self) -> str:
        if self.python is None:
            return sys.executable
        found = shutil.which(str(Path(self.python).expanduser()))
        if found is None:
            raise RunError(f"backend.python: '{self.python}' is not a program that can be run.")
        return str(Path(found).absolute())  # not resolved: a virtual environment is known by its link

    def _environment(self, python: str, scratch: str) -> dict[str, str]:
        environment = dict(os.environ)
        if python != sys.executable:
            for name in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"):
                environment.pop(name, None)
        # Tools that pip installs, such as the ninja that Quark calls, are found without activating the environment.
        environment["PATH"] = os.pathsep.join([str(Path(python).parent), environment.get("PATH", "")])
        environment["OMP_NUM_THREADS"] = str(self.threads)
        # NumPy's BLAS threads spin while idle, on the cores that the runtime needs.
        environment["OPENBLAS_NUM_THREADS"] = "1"
        environment["PYTHONIOENCODING"] = "utf-8"
        # A worker that is killed cannot clean up, so its temporary files go where the parent removes them.
        environment["TMPDIR"] = scratch
        return environment


def _forward(stream: IO[str], lines: "queue.SimpleQueue[str | None]") -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put(None)


def _end(process: "subprocess.Popen[str]") -> None:
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.kill()
    process.wait()
    with suppress(OSError):
        if process.stdin:
            process.stdin.close()


def _ending(code: int) -> str:
    if code >= 0:
        return f"ended with exit code {code} and no result"
    name = signal.Signals(-code).name
    return "was killed (SIGKILL), most likely for lack of memory" if name == "SIGKILL" else f"crashed ({name})"
