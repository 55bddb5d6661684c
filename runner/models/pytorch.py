"""What all sources of PyTorch modules share."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from runner.datasets.classes import Classes
from runner.datasets.synthetic import probe_inputs
from runner.errors import RunError, first_line
from runner.models.base import GRAPH, Model, ModelInfo
from runner.tensors import Arrays, Signature

if TYPE_CHECKING:
    import torch

WEIGHTS = "weights.pt"


@dataclass(kw_only=True)
class TorchModel(Model):
    forms: ClassVar[frozenset[str]] = frozenset({"onnx", "torch"})
    libraries: ClassVar[tuple[str, ...]] = ("torch", "torchvision", "timm", "onnx", "onnx-ir", "numpy", "pillow")

    weights: str = "pretrained"

    @abstractmethod
    def build(self, size: list[int], trained: bool) -> "torch.nn.Module":
        """The module for inputs of this height and width. Unless `trained`, its weights may be anything."""

    @abstractmethod
    def classes(self, count: int) -> Classes: ...

    @abstractmethod
    def describe(self) -> str: ...

    def depends_on(self, seed: int) -> object:
        return seed if self.weights == "random" else None

    def export(self, folder: Path, seed: int) -> ModelInfo:
        import torch

        from runner.models.random_weights import randomize
        from runner.models.torch_export import export_checked

        preprocess = self.chosen_preprocess()
        module = self.build(preprocess.crop, trained=self.weights != "random").eval()
        probes = torch.from_numpy(probe_inputs(preprocess, 4))
        try:
            with torch.no_grad():
                module(probes[:1])
        except (RuntimeError, AssertionError, ValueError) as error:
            raise RunError(
                f"{self.describe()} does not take model.input_shape={preprocess.input_shape}: {first_line(error)}"
            ) from error
        warnings = []
        if self.weights == "random":
            randomize(module, probes, seed)
            warnings.append("The weights are random: timings and parity hold, but accuracy means nothing.")
        signature = export_checked(module, probes, self.opset, folder / GRAPH)
        torch.save(module.state_dict(), folder / WEIGHTS)
        classes = self.classes(signature.outputs[0].shape[0])
        return ModelInfo(self.describe(), hash_weights(module), signature, preprocess, classes, warnings)

    def restore(self, weights: Path, signature: Signature) -> "torch.nn.Module":
        """The module with the state that is saved in `weights`, in that state's precision."""
        import torch

        module = self.build(signature.input.shape[-2:], trained=False).eval()
        module.load_state_dict(torch.load(weights, weights_only=True), assign=True)
        return module

    def reference(self, folder: Path, signature: Signature) -> Callable[[Arrays], Arrays]:
        import torch

        module = self.restore(folder / WEIGHTS, signature)

        @torch.inference_mode()
        def run(inputs: Arrays) -> Arrays:
            outputs = flatten(module(torch.from_numpy(inputs[signature.input.name])))
            return {name: output.numpy() for name, output in zip(signature.output_names, outputs, strict=True)}

        return run


def flatten(outputs: object) -> "list[torch.Tensor]":
    """A module's outputs in the order in which ONNX lists them."""
    if isinstance(outputs, dict):
        outputs = list(outputs.values())
    if isinstance(outputs, list | tuple):
        return [tensor for output in outputs for tensor in flatten(output)]
    return [] if outputs is None else [outputs]  # type: ignore[list-item]


def hash_weights(module: "torch.nn.Module") -> str:
    """Of names, shapes and values, so that it does not depend on the file format they came in."""
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        if tensor.is_floating_point():
            digest.update(f"{name}{list(tensor.shape)}".encode())
            digest.update(tensor.float().numpy().astype("<f4").tobytes())
    return digest.hexdigest()


def download_failure(what: str, error: Exception) -> RunError:
    return RunError(
        f"The weights of {what} could not be downloaded: {first_line(error).rstrip('.')}. "
        "Check the network, or set model.weights=random to measure speed alone."
    )
