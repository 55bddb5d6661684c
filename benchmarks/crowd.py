"""Six runs of ResNet-18 started at once on an empty output_dir, against runs made alone before and after.

The machine drifts between those. So what five waiting runs cost a timing is also measured in alternation.
"""

import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from time import sleep

import numpy as np
import onnxruntime
import psutil
from harness import ROOT, arguments, bare_median_ms, command, run, table

from runner.measure.contention import MachineTurn

options = arguments(__doc__, data=False).parse_args()
JOB = "model=resnet18", "measure.duration=5"
QUIET = {"cwd": ROOT, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def cost_of_waiting(scratch):
    """A bare loop's median beside the waiting runs, as a multiple of its median while they are suspended."""
    graph = run(options.output_dir, *JOB, "until=export", allow=["built"])["artifacts"]["onnx"]
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = psutil.cpu_count()
    session, turn, ratios = onnxruntime.InferenceSession(graph, settings), MachineTurn(), []
    feed = {session.get_inputs()[0].name: np.ones((1, 3, 224, 224), np.float32)}
    with turn.working(), turn.measuring():
        waiting = [psutil.Popen(command(options.output_dir, f"{scratch}/{n}", *JOB), **QUIET) for n in range(5)]
        try:
            sleep(20)
            for _ in range(30):
                times = []
                for step in (psutil.Process.suspend, psutil.Process.resume):
                    for process in waiting:
                        step(process)
                    times.append(bare_median_ms(lambda: session.run(None, feed), 1))
                ratios.append(times[1] / times[0])
        finally:
            for process in waiting:
                process.kill()
    return median(ratios)


alone = [run(options.output_dir, *JOB)["metrics"]["latency_p50_ms"] for _ in range(2)]
with tempfile.TemporaryDirectory() as scratch:
    folders = [Path(scratch) / f"run{number}" for number in range(6)]
    crowd = [subprocess.Popen(command(scratch, own, *JOB, "tracking.uri=null"), **QUIET) for own in folders]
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
with tempfile.TemporaryDirectory() as scratch:
    print(f"Beside five waiting runs, in alternation: {cost_of_waiting(scratch):.3f}")
