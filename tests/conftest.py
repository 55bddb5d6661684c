import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from runner.datasets.synthetic import Clouds

ROOT = Path(__file__).resolve().parents[1]
TINY = ("model=timm", "model.name=test_resnet", "model.weights=random", "model.input_shape=[3,64,64]")


@dataclass
class Outcome:
    code: int
    text: str
    folder: Path

    @property
    def record(self):
        return json.loads((self.folder / "result.json").read_text(encoding="utf-8"))

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text(encoding="utf-8"))

    @property
    def metrics(self):
        assert self.code == 0, self.text
        return self.record["metrics"]

    def refused(self, *words):
        """The user's mistake is named, briefly."""
        assert self.code != 0, self.text
        assert "Traceback" not in self.text
        assert len(self.text.splitlines()) < 16, self.text
        for word in words:
            assert word in self.text
        return True


@pytest.fixture(scope="session")
def output_dir(tmp_path_factory):
    """Shared, so that the tests share one cache."""
    return tmp_path_factory.mktemp("outputs")


@pytest.fixture(scope="session")
def cli(output_dir, tmp_path_factory):
    """Runs the real command. Settings given later replace those given earlier."""

    def run(*overrides, env=None, cwd=ROOT, module="runner"):
        folder = tmp_path_factory.mktemp("run")
        flags = [item for item in overrides if item.startswith("-")]
        base = [f"output_dir={output_dir}", "tracking.uri=none", "measure.duration=0.05"]
        base += [f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}"]
        chosen = {item.partition("=")[0]: item for item in (*base, *overrides) if item not in flags}
        environment = os.environ | {"COLUMNS": "200", "PYTHONIOENCODING": "utf-8", "MLFLOW_TRACKING_URI": ""}
        environment |= env or {}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), environment.get("PYTHONPATH")]))
        done = subprocess.run(
            [sys.executable, "-m", module, *flags, *chosen.values()],
            cwd=cwd,
            env=environment,
            capture_output=True,
            encoding="utf-8",
        )
        return Outcome(done.returncode, done.stdout + done.stderr, folder)

    return run


@pytest.fixture(scope="session")
def faulty(cli):
    """Runs with a backend from `tests/faults.py`."""

    def run(backend, *overrides):
        return cli("--config-dir=tests/conf", f"backend={backend}", *overrides, module="tests.faults")

    return run


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Forty pictures in four folders, which are named in each of the ways that a class can be."""
    root = tmp_path_factory.mktemp("pictures")
    for index in range(40):
        folder = root / ("n01440764", "goldfish", "7", "Tiger_Shark")[index % 4]
        folder.mkdir(exist_ok=True)
        Clouds(1, index).load().resize((120, 90)).save(folder / f"{index}.png")
    return root
