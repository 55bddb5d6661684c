"""The parent's side: call a function in a process of its own, so that a crash or a hang fails one run only."""

import json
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
from typing import Any, ParamSpec, TypeVar

import psutil

from runner.errors import RunError, Unsupported
from runner.pipeline import wire
from runner.progress import Event

P = ParamSpec("P")
T = TypeVar("T")

SCRIPT = Path(__file__).with_name("worker_main.py")


class Interpreter:
    """A running `worker_main`, and the lines that it sends."""

    def __init__(self, python: str, environment: dict[str, str], log: Path) -> None:
        self.environment = environment
        with log.open("ab") as errors:
            self.process = subprocess.Popen(
                [python, "-u", str(SCRIPT)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                encoding="utf-8",
                errors="replace",
            )
        self.lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._forward, daemon=True).start()

    def _forward(self) -> None:
        assert self.process.stdout
        with self.process.stdout as stream:
            for line in stream:
                self.lines.put(line)
        self.lines.put(None)

    def send(self, *lines: str) -> None:
        with suppress(OSError):  # it died before reading, which its lines then show
            print(*lines, sep="\n", file=self.process.stdin, flush=True)

    def kill_children(self) -> None:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()

    def end(self) -> None:
        if self.process.poll() is None:
            self.kill_children()
            self.process.kill()
        self.process.wait()
        with suppress(OSError):
            if self.process.stdin:
                self.process.stdin.close()


# At most one, with its libraries loaded. It runs no call itself, and exits when this process does.
_idle: list[Interpreter] = []


@dataclass
class Worker:
    stage: str
    log: Path
    timeout: float
    threads: int
    python: str | None = None
    # Gets the worker's process id and its latest event, at each event and twice a second. Idle during timing.
    watch: Callable[[int, Event], None] = lambda pid, event: None
    # With these, the call runs in a fork of an interpreter that has imported them, so that a sweep does so once.
    imports: tuple[str, ...] | None = None
    deadline: float = field(init=False)

    def __post_init__(self) -> None:
        self.deadline = monotonic() + self.timeout

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`function` is a module's function or a dataclass's method. Arguments and result must suit `wire`."""
        python, request = self._interpreter(), wire.dumps([function, args, kwargs])
        forks = self.imports is not None and self.python is None and sys.platform == "linux"
        with self.log.open("a", encoding="utf-8") as log:
            print(f"\n--- {self.stage}: {function.__qualname__} ({python})", file=log)
        # A worker that is killed cannot clean up, so its temporary files go where the parent removes them.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            interpreter, reusable = self._start(python, forks), False
            try:
                setting = {"log": str(self.log), "scratch": scratch, "cwd": str(Path.cwd())}
                interpreter.send(json.dumps(setting | {"imports": self.imports if forks else None}), request)
                kind, value = self._await(interpreter)
                if forks and kind != "ended":
                    interpreter.kill_children()
                    self._await(interpreter)
                reusable = forks and interpreter.process.poll() is None
            finally:
                _idle.append(interpreter) if reusable else interpreter.end()
        if kind == "result":
            return value
        if kind == "ended":
            raise RunError(f"The {self.stage} stage {_ending(value)}. See {self.log}")
        if kind == "raised":
            raise RunError(f"The {self.stage} stage raised {value.rstrip('.')}. The traceback is in {self.log}")
        raise Unsupported(value) if kind == "unsupported" else RunError(value)

    def _start(self, python: str, forks: bool) -> Interpreter:
        environment = self._environment(python)
        while forks and _idle:
            interpreter = _idle.pop()
            if interpreter.environment == environment and interpreter.process.poll() is None:
                return interpreter
            interpreter.end()  # libraries read their variables as they load
        return Interpreter(python, environment, self.log)

    def _await(self, interpreter: Interpreter) -> tuple[str, Any]:
        """The next message that is not an event."""
        event = Event("")
        while (left := self.deadline - monotonic()) > 0:
            self.watch(interpreter.process.pid, event)
            try:
                line = interpreter.lines.get(timeout=left if event.timing else min(left, 0.5))
            except queue.Empty:
                continue
            if line is None:
                return "ended", interpreter.process.wait()
            if not line.startswith('["'):  # printed while the interpreter started, as some vendors' set-ups do
                continue
            kind, value = wire.loads(line)
            if kind != "event":
                return kind, value
            event = value
        raise RunError(f"The {self.stage} stage ran past timeout={self.timeout:g} seconds and was stopped.")

    def _interpreter(self) -> str:
        if self.python is None:
            return sys.executable
        found = shutil.which(str(Path(self.python).expanduser()))
        if found is None:
            key = "model.python" if self.stage in ("export", "reference") else "backend.python"
            raise RunError(f"{key}: '{self.python}' is not a program that can be run.")
        return str(Path(found).absolute())  # not resolved: a virtual environment is known by its link

    def _environment(self, python: str) -> dict[str, str]:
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
        return environment


def _ending(code: int) -> str:
    if code >= 0:
        return f"ended with exit code {code} and no result"
    name = signal.Signals(-code).name
    return "was killed (SIGKILL), most likely for lack of memory" if name == "SIGKILL" else f"crashed ({name})"
