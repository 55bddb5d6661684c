"""Peak memory of a run's whole process tree: against the dataset's size, and while calibrating on 600 pictures."""

import tempfile
from pathlib import Path

from harness import arguments, peak_memory, table

parser = arguments(__doc__)
parser.add_argument("--only", choices=("scaling", "calibration"))
parser.add_argument("--size", type=int, default=224, help="the input's side, for the scaling runs")
options = parser.parse_args()


rows = []
pictures = sorted(options.data.glob("*/*"))
for copies in (1, 10) if options.only != "calibration" else ():
    with tempfile.TemporaryDirectory() as folder:
        for picture in pictures:
            (Path(folder) / picture.parent.name).mkdir(exist_ok=True)
            for copy in range(copies):
                (Path(folder) / picture.parent.name / f"{copy}-{picture.name}").symlink_to(picture)
        shape = f"model.input_shape=[3,{options.size},{options.size}]"
        figures = peak_memory(
            "model=resnet18", shape, "dataset=folder", f"dataset.path='{folder}'", "measure.duration=1"
        )
    rows.append((f"ResNet-18 on {copies * len(pictures):,} pictures", *figures))
for quant in ("int8", "xint8") if options.only != "scaling" else ():
    figures = peak_memory(
        f"quant={quant}", f"calibration.path='{options.data}'", "calibration.samples=600", "until=quantize"
    )
    rows.append((f"ResNet-50 to {quant} on 600 pictures", *figures))
print(table(("Run", "Peak of all processes", "`peak_memory_mb`", "Time"), rows))
