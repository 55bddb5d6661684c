"""What int8 and xint8 cost and gain on ONNX Runtime, for ResNet-18 and ResNet-50."""

import os
import subprocess
from pathlib import Path
from statistics import mean, median

from harness import arguments, run, table

parser = arguments(__doc__)
parser.add_argument("--hide-vnni", action="store_true", help="run the kernels of a processor without VNNI (Linux)")
parser.add_argument("--only", choices=("accuracy", "speed"))
options = parser.parse_args()

env = dict(os.environ)
if options.hide_vnni:
    options.output_dir.mkdir(exist_ok=True)
    env["LD_PRELOAD"] = str(options.output_dir / "hide_vnni.so")
    source = Path(__file__).with_name("hide_vnni.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", env["LD_PRELOAD"], source], check=True)


def metrics(*overrides):
    return run(options.output_dir, *overrides, env=env)["metrics"]


def accuracy(model):
    data = (f"model={model}", "dataset=folder", f"dataset.path='{options.data}'", "measure.duration=0.2")
    for backend in () if options.hide_vnni else ("torch", "ort"):
        m = metrics(*data, f"backend={backend}")
        right = f"{round(m['top1'] * m['images'])} of {m['images']} (top-5 {round(m['top5'] * m['images'])})"
        yield model, f"FP32 on {backend}", right, f"{100 * m['top1_drop']:.2f}", "", ""
    for quant, seeds in (("int8", (0, 1, 2)), ("xint8", (0,))):
        runs = [metrics(*data, f"quant={quant}", f"seed={seed}") for seed in seeds]
        yield (
            model,
            f"{quant}, seed {', '.join(map(str, seeds))}",
            f"{', '.join(str(round(m['top1'] * m['images'])) for m in runs)} of {runs[0]['images']}",
            f"{100 * mean(m['top1_drop'] for m in runs):.2f}",
            f"{max(m['backend_max_abs_diff'] for m in runs):.2f}",
            f"{min(m['precision_share'] for m in runs):.0%}",
        )


def speed(model):
    """Three passes over the precisions in turn, so that the machine's drift falls on all of them."""
    quants = ("none", "int8", "xint8")
    passes = [
        [metrics(f"model={model}", f"quant={q}", "measure.duration=2")["latency_p50_ms"] for q in quants]
        for _ in range(3)
    ]
    fp32, *others = map(median, zip(*passes, strict=True))
    return model, f"{fp32:.1f} ms", *(f"{ms:.1f} ms, {fp32 / ms:.2f} times as fast" for ms in others)


models = ("resnet18", "resnet50")
if options.only != "speed":
    headers = (
        "Model",
        "Run",
        "Correct",
        "Mean drop, points",
        "Largest difference from the literal graph",
        "In integers",
    )
    print(table(headers, [row for model in models for row in accuracy(model)]), flush=True)
if options.only != "accuracy":
    print(table(("Model", "FP32", "int8", "xint8"), map(speed, models)))
