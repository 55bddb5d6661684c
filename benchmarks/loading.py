"""Evaluating ResNet-18 on ONNX Runtime from JPEG files, against the same runtime behind a tuned DataLoader."""

import shutil
from pathlib import Path
from statistics import median
from time import perf_counter

import onnxruntime
import timm
import torch
from harness import arguments, run, table
from torchvision.datasets import ImageFolder

options = arguments(__doc__).parse_args()
SETTINGS = "model=resnet18", "dataset=folder", f"dataset.path='{options.data}'", "measure.duration=0.05"


def runner_seconds():
    """Decoding, its worker's start included, and then the backend's pass over the pictures."""
    shutil.rmtree(options.output_dir / "cache" / "preprocess", ignore_errors=True)
    record = run(options.output_dir, *SETTINGS)
    return record, record["stages"]["preprocess"]["seconds"], record["metrics"]["evaluation_seconds"]


def loader_seconds(record, workers, spinning):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = record["execution"]["threads"]
    settings.add_session_config_entry("session.intra_op.allow_spinning", str(int(spinning)))
    session = onnxruntime.InferenceSession(Path(record["artifacts"]["compiled"]), settings)
    config = timm.data.resolve_data_config(timm.get_pretrained_cfg("resnet18").to_dict())
    pictures = ImageFolder(options.data, timm.data.create_transform(**config))
    start = perf_counter()
    for batch, _ in torch.utils.data.DataLoader(pictures, batch_size=16, num_workers=workers):
        for picture in batch.numpy():
            session.run(None, {"input": picture[None]})[0].argmax()
    return perf_counter() - start


torch.set_num_threads(1)
record, decoding, evaluating = runner_seconds()
tried = {setup: loader_seconds(record, *setup) for setup in ((0, True), (1, False), (2, False))}
best = min(tried, key=tried.get)
rounds = [(decoding, evaluating, tried[best]), (*runner_seconds()[1:], loader_seconds(record, *best))]
decoding, evaluating, loader = map(median, zip(*rounds, strict=True))
rows = [
    (f"DataLoader, best with {best[0]} workers", f"{loader:.1f} s", "1"),
    ("The runner, decoding first", f"{decoding + evaluating:.1f} s", f"{loader / (decoding + evaluating):.2f}"),
    ("The runner, from its cache", f"{evaluating:.1f} s", f"{loader / evaluating:.2f}"),
]
print(table((f"{record['metrics']['images']} pictures", "Time", "Speed against the DataLoader"), rows))
