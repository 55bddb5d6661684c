"""A picture that is subtracted from every other. It is in pixel values, and in the model's channel order."""

import numpy as np

from runner.datasets.inputs import Inputs
from runner.datasets.preprocess import Preprocess
from runner.datasets.rows import read_rows
from runner.errors import RunError


def mean_of(inputs: Inputs) -> np.ndarray:
    total = np.zeros(inputs.preprocess.input_shape)
    for row in inputs.rows:
        total += read_rows(inputs.pixels, [row])[0]
    return (total[:: -1 if inputs.preprocess.channel_order == "bgr" else 1] / len(inputs.rows)).astype(np.float32)


def fitted(values: list, preprocess: Preprocess) -> np.ndarray:
    """Channels first or last. One that is larger than the input is cropped at the centre, as the pictures are."""
    mean = np.array(values, np.float32)
    if preprocess.frames:
        raise RunError("model.mean_image cannot be a file for a model that takes clips.")
    given, (channels, height, width) = list(mean.shape), preprocess.input_shape
    mean = mean[0] if mean.ndim == 4 and len(mean) == 1 else mean[None] if mean.ndim == 2 else mean
    if mean.ndim == 3 and len(mean) != channels:
        mean = np.moveaxis(mean, -1, 0)
    if mean.ndim != 3 or len(mean) != channels or mean.shape[1] < height or mean.shape[2] < width:
        raise RunError(f"model.mean_image has the shape {given}, but the input's is {preprocess.input_shape}.")
    if not np.isfinite(mean).all():
        raise RunError("model.mean_image holds NaN or infinity.")
    top, left = round((mean.shape[1] - height) / 2), round((mean.shape[2] - width) / 2)
    return mean[:, top : top + height, left : left + width]
