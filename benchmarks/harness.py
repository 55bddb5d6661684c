"""What the benchmark scripts share: running the product as a user does, and timing things in alternation."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

ROOT = Path(__file__).resolve().parents[1]


def arguments(description, data=True):
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=lambda path: Path(path).resolve(), help="ImageNet pictures in class folders")
    parser.add_argument("--output-dir", type=lambda path: Path(path).resolve(), default=ROOT / "outputs")
    return parser


def command(output_dir, folder, *overrides):
    fixed = [f"output_dir='{output_dir}'", f"hydra.run.dir='{folder}'", "tracking.uri=none"]
    return [sys.executable, "-m", "runner", *fixed, *overrides]


def run(output_dir, *overrides, allow=("ok",), env=None):
    """One run's record."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command(output_dir, folder, *overrides), cwd=ROOT, env=env, capture_output=True, text=True
        )
        if not (Path(folder) / "result.json").exists():
            sys.exit(done.stderr)
        record = json.loads((Path(folder) / "result.json").read_text(encoding="utf-8"))
    if record["status"] not in allow:
        sys.exit(f"{record['name']}: {record['status']}: {record['reason']}")
    return record


def sweep(output_dir, *overrides):
    """Each cell's record."""
    with tempfile.TemporaryDirectory() as folder:
        words = command(output_dir, folder, f"hydra.sweep.dir='{folder}'", *overrides, "--multirun")
        done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
        if not (Path(folder) / "summary.json").exists():
            sys.exit(done.stderr)
        return json.loads((Path(folder) / "summary.json").read_text(encoding="utf-8"))["runs"]


def bare_median_ms(call, seconds):
    for _ in range(10):
        call()
    samples, end = [], perf_counter() + seconds
    while perf_counter() < end:
        start = perf_counter()
        call()
        samples.append(perf_counter() - start)
    return 1000 * median(samples)


def table(headers, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (headers, ["---"] * len(headers), *rows))
