"""Six runs of ResNet-18 started at once on an empty output_dir, against runs made alone before and after."""

import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from harness import ROOT, arguments, command, run, table

options = arguments(__doc__, data=False).parse_args()
JOB = "model=resnet18", "measure.duration=5"

alone = [run(options.output_dir, *JOB)["metrics"]["latency_p50_ms"] for _ in range(2)]
with tempfile.TemporaryDirectory() as scratch:
    folders = [Path(scratch) / f"run{number}" for number in range(6)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    crowd = [subprocess.Popen(command(scratch, own, *JOB, "tracking.uri=null"), cwd=ROOT, **quiet) for own in folders]
    codes = [process.wait() for process in crowd]
    records = [json.loads((folder / "result.json").read_text(encoding="utf-8")) for folder in folders]
alone += [run(options.output_dir, *JOB)["metrics"]["latency_p50_ms"] for _ in range(2)]
rows = [
    [
        code,
        not own["stages"]["export"]["cached"],
        bool(own["mlflow_run_id"]),
        f"{own['metrics']['latency_p50_ms'] / median(alone):.2f}",
        f"{own['execution']['others_cpu_share']:.0%}",
    ]
    for code, own in zip(codes, records, strict=True)
]
print(table(["Exit code", "Exported", "In MLflow", "Latency, as a multiple of alone", "Others' CPU"], rows))
print("Alone:", ", ".join(f"{ms:.1f}" for ms in alone), "ms")
