"""A shipped model, as `mlflow.pyfunc.load_model` gives it: the run's own preprocessing, artifact and runtime."""

import io
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from runner.datasets.clips import VideoFile
from runner.datasets.files import VIDEOS, PictureFile, open_picture
from runner.errors import RunError
from runner.pipeline.deployment import Deployment, padded
from runner.records.record import DEPLOYMENT
from runner.tasks.classification import ranked
from runner.tensors import Arrays


class Served:
    def __init__(self, folder: Path) -> None:
        own, self._scratch = (
            Deployment.load(folder / DEPLOYMENT),
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True),
        )
        here, scratch = own.backend.probe(own.source.kind), Path(self._scratch.name)
        if here.absent or here.traits != own.source.runtime.traits:
            raise RunError(
                f"This model was compiled and verified for {own.source.runtime.device}, and {here.device} differs "
                "from that in what it can do. Run its command again on this kind of machine."
            )
        self._own = own = replace(
            own,
            artifact=folder / "compiled" / own.artifact.name,
            source=replace(own.source, exported=folder / "exported", store=scratch),
            subject=replace(own.subject, exported=folder / "exported"),
        )
        self._mean = np.load(folder / "mean.npy") if own.inputs.mean_image else None
        self._run = own.open(scratch)[1]

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Pictures give a classifier's table of answers, or another task's arrays. Floats give the raw outputs.

        A picture is a path, a file's bytes, a Pillow image or 8-bit pixels of height, width and channels.
        """
        own = self._own
        if isinstance(model_input, np.ndarray) and model_input.dtype.kind == "f":
            outputs = self._outputs(model_input.astype(own.source.signature.input.dtype), keep=False)
            return outputs if len(outputs) > 1 else next(iter(outputs.values()))
        if hasattr(model_input, "iloc"):
            model_input = model_input if model_input.ndim == 1 else model_input.iloc[:, 0]
        single = isinstance(model_input, str | bytes | Path | Image.Image)
        pictures, size = [model_input] if single else list(model_input), own.source.batch_size
        if not pictures:
            raise RunError("There are no pictures to answer.")
        parts = [
            self._outputs(self._prepare(pictures[at : at + size]), keep=True) for at in range(0, len(pictures), size)
        ]
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return outputs if own.scores is None else self._answers(outputs)

    def _prepare(self, pictures: list[Any]) -> np.ndarray:
        preprocess, pixels = self._own.inputs.preprocess, []
        for picture in pictures:
            if isinstance(picture, str | Path):
                kind = VideoFile if Path(picture).suffix.lower() in VIDEOS else PictureFile
                pixels.append(preprocess.geometry.read(kind(str(picture)))[0])
                continue
            if preprocess.frames:
                raise RunError("A video model takes the paths of clips.")
            opened = open_picture(io.BytesIO(picture), "given as bytes") if isinstance(picture, bytes) else picture
            pixels.append(
                preprocess.geometry.apply(Image.fromarray(opened) if isinstance(opened, np.ndarray) else opened)
            )
        return self._own.source.signature.input.arrange(preprocess.normalize(np.stack(pixels), self._mean))

    def _outputs(self, inputs: np.ndarray, keep: bool) -> Arrays:
        subject, size, parts = self._own.subject, self._own.source.batch_size, []
        signature = subject.info.signature
        if list(inputs.shape[1:]) != signature.input.shape:
            raise RunError(f"The model takes a batch of {signature.input.shape}, not {list(inputs.shape)}.")
        for batch in (inputs[start : start + size] for start in range(0, len(inputs), size)):
            outputs = self._run({signature.input.name: padded(batch, size)})
            outputs = {name: array[: len(batch)].copy() for name, array in outputs.items()}
            if keep:  # what the task adds, such as detections, beside the raw outputs
                outputs = (
                    dict(zip(subject.kept.output_names, subject.head.keep(signature, outputs), strict=True)) | outputs
                )
            parts.append(outputs)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _answers(self, outputs: Arrays) -> Any:
        import pandas

        own = self._own
        assert own.scores is not None
        tensor, rows = own.source.signature.outputs[own.scores], []
        for scores in outputs[tensor.name]:
            order, shares = ranked(scores, tensor.probabilities)
            rows.append({"class": int(order[0]), "name": own.classes[order[0]], "probability": float(shares[order[0]])})
        return pandas.DataFrame(rows)


def _load_pyfunc(path: str) -> Served:
    """MLflow calls this by name."""
    return Served(Path(path))
