"""A user's own project: a small network, fine-tuned on scikit-learn's digits under class names of its own."""

import shutil

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits

NAMES = ["zero", "one", "two", "three", "four", "five"]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SOURCE = """
from torch import nn


def build(classes=6):
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()

    return nn.Sequential(*block(3, 16), *block(16, 32), nn.Flatten(), nn.Linear(512, classes))
"""


def make_project(root):
    """Odd digits are red and even ones blue, so that the channel order matters. Classes go in ImageFolder's order."""
    digits = load_digits(n_class=len(NAMES))
    ink = np.kron(digits.images / 16, np.ones((1, 2, 2)))[..., None]
    pixels = (ink * np.where(digits.target[:, None] % 2, [255, 60, 0], [0, 60, 255])[:, None, None]).astype(np.uint8)
    labels = torch.tensor([sorted(NAMES).index(NAMES[digit]) for digit in digits.target])
    for index in range(240):
        (folder := root / "val" / NAMES[digits.target[index]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[index]).save(folder / f"{index}.png")
    (root / "mynet.py").write_text(SOURCE)
    exec(SOURCE, scope := {})
    torch.manual_seed(0)
    module, inputs = scope["build"](), torch.tensor((pixels / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(120):
        batch = torch.randint(240, len(inputs), (64,))
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(inputs[batch]), labels[batch]).backward()
        optimizer.step()
    torch.save({"state_dict": {f"model.{k}": v for k, v in module.eval().state_dict().items()}}, root / "best.ckpt")
    with torch.no_grad():
        return module, float((module(inputs[:240]).argmax(1) == labels[:240]).double().mean())


def export(module, path, example=None, fixed=False, outputs=("logits",), **options):
    example = torch.zeros(1, 3, 16, 16) if example is None else example
    axes = None if fixed else {name: {0: "n"} for name in ("pixels", *outputs)}
    names = {"input_names": ["pixels"], "output_names": list(outputs)}
    torch.onnx.export(module, (example,), path, dynamo=False, dynamic_axes=axes, **names, **options)
    return "model=onnx", f"model.path={path}"


def relabelled(source, target, rename):
    for folder in source.iterdir():
        shutil.copytree(folder, target / str(rename(sorted(NAMES).index(folder.name))))
    return f"dataset.path={target}"
