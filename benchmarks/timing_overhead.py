"""The reported median latency as a multiple of a bare loop's around the same runtime."""

from statistics import median

import numpy as np
import onnxruntime
import timm
import torch
from harness import arguments, bare_median_ms, run, table

options = arguments(__doc__, data=False).parse_args()
picture = np.random.default_rng(0).standard_normal((1, 3, 224, 224), dtype=np.float32)


def bare_ort(record):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = record["execution"]["threads"]
    session = onnxruntime.InferenceSession(record["artifacts"]["compiled"], settings)
    return bare_median_ms(lambda: session.run(None, {"input": picture}), 2)


def bare_torch(record):
    torch.set_num_threads(record["execution"]["threads"])
    module, tensor = timm.create_model("resnet18", pretrained=True).eval(), torch.from_numpy(picture)
    with torch.inference_mode():
        return bare_median_ms(lambda: module(tensor), 2)


rows = []
for settings, bare in (
    (("backend=ort",), bare_ort),
    (("backend=ort", "quant=int8"), bare_ort),
    (("backend=torch", "backend.channels_last=false"), bare_torch),
):
    pairs = []
    for _ in range(5):
        record = run(options.output_dir, "model=resnet18", "measure.duration=2", *settings)
        pairs.append((record["metrics"]["latency_p50_ms"], bare(record)))
    reported, own = map(median, zip(*pairs, strict=True))
    rows.append((record["name"], f"{reported:.2f} ms", f"{own:.2f} ms", f"{median(a / b for a, b in pairs):.3f}"))
print(table(("Run", "Reported", "Bare loop", "Median ratio of 5 pairs"), rows))
