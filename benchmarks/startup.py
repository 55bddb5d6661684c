"""How long a user waits, as a multiple of M, the time of `import mlflow`. ResNet-18 on ort, with MLflow."""

import subprocess
import sys
import tempfile
from statistics import median
from time import perf_counter

from harness import ROOT, arguments, table

parser = arguments(__doc__, data=False)
parser.add_argument("--repeats", type=int, default=7)
options = parser.parse_args()


def seconds(*words, code=0):
    start = perf_counter()
    done = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True)
    if done.returncode != code:
        sys.exit(done.stdout + done.stderr)
    return perf_counter() - start


def one_pass(home):
    """The second of timing is not counted."""
    job = "-m", "runner", "model=resnet18", "measure.duration=1", f"output_dir='{home}'"
    # Each cell has a budget, and so a verdict, of its own: no two are timed against each other.
    few, many = (f"budget.top1_drop={','.join(str(step / 100) for step in range(cells))}" for cells in (2, 6))
    return {
        "M": seconds("-c", "import mlflow"),
        "--help": seconds("-m", "runner", "--help"),
        "A misspelt key": seconds(*job, "batch_sise=2", code=2),
        "A first run": seconds(*job) - 1,
        "A cached run": seconds(*job) - 1,
        "Each further cached cell": (seconds(*job, "--multirun", many) - seconds(*job, "--multirun", few)) / 4 - 1,
    }


passes = []
for _ in range(options.repeats):
    with tempfile.TemporaryDirectory() as home:
        passes.append(one_pass(home))
medians = {name: median(own[name] for own in passes) for name in passes[0]}
print(table(["", "Seconds", "M"], [[name, f"{own:.2f}", f"{own / medians['M']:.2f}"] for name, own in medians.items()]))
