"""What a cell costs in a sweep of 20 and in one of 200, with MLflow, from an empty output_dir."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep

import psutil
from harness import ROOT, arguments, command, table
from small_job import small_job

arguments(__doc__, data=False).parse_args()
rows = []
with tempfile.TemporaryDirectory() as scratch:
    job = small_job(Path(scratch))
    for cells in (20, 200):
        home, peak, start = Path(scratch) / str(cells), 0, perf_counter()
        words = command(home, home, *job, "tracking.uri=null", f"seed=range(0,{cells})", "--multirun")
        process = psutil.Popen(words, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            sleep(0.1)
        seconds, ends = (
            perf_counter() - start,
            sorted(path.stat().st_mtime for path in home.glob("sweeps/*/*/timings.json")),
        )
        last = (ends[-1] - ends[-11]) / 10
        rows.append([len(ends), process.returncode, f"{seconds / cells:.2f}", f"{last:.2f}", f"{peak / 1e6:.0f}"])
print(table(["Cells", "Exit code", "Seconds a cell", "Of the last ten", "The parent's peak, MB"], rows))
