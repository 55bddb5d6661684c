"""ResNet-50 through a `.wts` file: its score when read back, and the reader's speed against a per-value loop."""

import struct
import sys
from pathlib import Path
from time import perf_counter

from harness import ROOT, arguments, run

sys.path.insert(0, str(ROOT))
from runner.models import wts_file

options = arguments(__doc__).parse_args()
path = Path(run(options.output_dir, "model.save_wts=true", "until=export", allow=("built",))["artifacts"]["wts"])

start = perf_counter()
tensors = wts_file.read(path)
vectorized = perf_counter() - start
start = perf_counter()
with path.open() as file:
    count = sum(len([struct.unpack(">f", bytes.fromhex(word))[0] for word in line.split()[2:]]) for line in file)
loop = perf_counter() - start
assert count == sum(map(len, tensors.values()))
print(f"{count:,} values: {vectorized:.2f} s, which is {vectorized / loop:.2f} of the loop's {loop:.1f} s", flush=True)

data = ("dataset=folder", f"dataset.path='{options.data}'", "measure.duration=0.2")
metrics = run(options.output_dir, "model=wts", f"model.path='{path}'", "model.name=resnet50", *data)["metrics"]
print(f"Read back, it scores {round(metrics['top1'] * metrics['images'])} of {metrics['images']}")
