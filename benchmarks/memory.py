"""Peak memory of a run's whole process tree: against the dataset's size, and while calibrating on 600 pictures."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from harness import ROOT, arguments, command, table

parser = arguments(__doc__)
parser.add_argument("--only", choices=("scaling", "calibration"))
parser.add_argument("--size", type=int, default=224, help="the input's side, for the scaling runs")
options = parser.parse_args()


def measure(*overrides):
    """With an empty cache, so that every stage runs."""
    with tempfile.TemporaryDirectory() as scratch:
        start, peak = time.monotonic(), 0
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = psutil.Popen(command(scratch, Path(scratch) / "run", *overrides), cwd=ROOT, **quiet)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
            time.sleep(0.1)
        record = json.loads((Path(scratch) / "run" / "result.json").read_text(encoding="utf-8"))
    if record["status"] not in ("ok", "built"):
        sys.exit(record["reason"])
    backend = record["metrics"].get("peak_memory_mb")
    return f"{peak / 1e6:.0f} MB", f"{backend:.0f} MB" if backend else "", f"{time.monotonic() - start:.0f} s"


rows = []
pictures = sorted(options.data.glob("*/*"))
for copies in (1, 10) if options.only != "calibration" else ():
    with tempfile.TemporaryDirectory() as folder:
        for picture in pictures:
            (Path(folder) / picture.parent.name).mkdir(exist_ok=True)
            for copy in range(copies):
                (Path(folder) / picture.parent.name / f"{copy}-{picture.name}").symlink_to(picture)
        shape = f"model.input_shape=[3,{options.size},{options.size}]"
        figures = measure("model=resnet18", shape, "dataset=folder", f"dataset.path='{folder}'", "measure.duration=1")
    rows.append((f"ResNet-18 on {copies * len(pictures):,} pictures", *figures))
for quant in ("int8", "xint8") if options.only != "scaling" else ():
    figures = measure(
        f"quant={quant}", f"calibration.path='{options.data}'", "calibration.samples=600", "until=quantize"
    )
    rows.append((f"ResNet-50 to {quant} on 600 pictures", *figures))
print(table(("Run", "Peak of all processes", "`peak_memory_mb`", "Time"), rows))
