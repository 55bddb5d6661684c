"""Peak memory against the number of pictures, for a small detector, segmenter and video model."""

import sys
import tempfile
from pathlib import Path

import torch
from harness import ROOT, arguments, peak_memory, table

sys.path.insert(0, str(ROOT))
from tests import shapes
from tests.digits import export

arguments(__doc__, data=False).parse_args()
rows = []
with tempfile.TemporaryDirectory() as scratch:
    root, picture = Path(scratch), torch.zeros(1, 3, 64, 64)
    for count in (200, 2000):
        (root / str(count)).mkdir()
        shapes.write_datasets(root / str(count), count)
    video = torch.nn.Sequential(torch.nn.Conv3d(3, 2, (4, 64, 64)), torch.nn.Flatten())
    tasks = {
        "detection": (shapes.train_detector()[0], picture, "coco", "images", "model.postprocess=yolo"),
        "segmentation": (shapes.colour_segmenter(), picture, "voc", "", "model.task=segmentation"),
        "video": (video, torch.zeros(1, 3, 4, 64, 64), "images", "images", "model.task=video"),
    }
    for name, (module, example, dataset, folder, task) in tasks.items():
        settings = *export(module, root / f"{name}.onnx", example), task, "model.preprocess=yolo", f"dataset={dataset}"
        runs = (
            peak_memory(*settings, f"dataset.path='{root / count / folder}'", "measure.duration=0.2")
            for count in ("200", "2000")
        )
        rows.append((name, *(figures[0] for figures in runs)))
print(table(("Peak of all processes", "200 pictures", "2,000 pictures"), rows))
