"""What quant=auto wins back of plain xint8's loss on ResNet-50, and whether its recipe repeats that."""

import shutil
import tempfile
from pathlib import Path
from time import perf_counter

from harness import arguments, run, table

from runner.records.spreadsheet import read_csv

options = arguments(__doc__).parse_args()
job = ("model=resnet50", "dataset=folder", f"dataset.path='{options.data}'", "calibration.samples=250", "seed=0")


def answers(folder):
    return [(row["id"], row["backend_top_k"]) for row in read_csv(folder / "predictions.csv")]


with tempfile.TemporaryDirectory() as scratch:
    home, start = Path(scratch), perf_counter()
    auto = run(home, *job, "quant=auto", "quant.scheme=xint8", "budget.top1_drop=0.02", folder=home / "auto")
    minutes, search, count = (perf_counter() - start) / 60, auto["quantization"]["search"], auto["metrics"]["images"]
    print(*search["trials"], sep="\n")
    print(f"{minutes:.1f} minutes, {auto['metrics']['eight_bit_share']:.1%} in 8 bits, {search['chosen']}", flush=True)
    print(auto["stages"], auto["metrics"], flush=True)
    plain = run(home, *job, "quant=xint8")
    figures = {name: record["metrics"] for name, record in (("xint8", plain), ("auto", auto))}
    rows = [[name, round(own["top1"] * count), f"{100 * own['top1_drop']:.1f}"] for name, own in figures.items()]
    print(table(["Run", f"Right of {count}", "Drop"], rows))
    print(f"Won back: {1 - figures['auto']['top1_drop'] / figures['xint8']['top1_drop']:.0%}", flush=True)

    for stage in ("quantize", "repair"):
        shutil.rmtree(home / "cache" / stage, ignore_errors=True)
    run(home, f"--config-dir={home / 'auto' / 'recipe'}", *job, "quant=recipe", folder=home / "recipe")
    print(f"The recipe, quantized anew, gives the same answers: {answers(home / 'auto') == answers(home / 'recipe')}")
