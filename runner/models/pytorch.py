"""What all sources of PyTorch modules share."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from runner.datasets.classes import Classes
from runner.datasets.preprocess import Preprocess
from runner.datasets.synthetic import probe_inputs
from runner.errors import RunError, first_line
from runner.models.base import GRAPH, Model, ModelInfo
from runner.tensors import Arrays, Signature

if TYPE_CHECKING:
    import torch

    from runner.models.stored import Stored

WEIGHTS = "weights.pt"


@dataclass(kw_only=True)
class TorchModel(Model):
    forms: ClassVar[frozenset[str]] = frozenset({"onnx", "torch", "layers"})
    libraries: ClassVar[tuple[str, ...]] = ("torch", "torchvision", "timm", "onnx", "onnx-ir", "numpy", "pillow")

    weights: str = "pretrained"

    @abstractmethod
    def build(self, size: list[int], trained: bool, classes: int | None = None) -> "torch.nn.Module":
        """The module for inputs of this height and width. Unless `trained`, its weights may be anything."""

    @abstractmethod
    def classes_of(self, count: int) -> Classes: ...

    @abstractmethod
    def architecture(self) -> str: ...

    @abstractmethod
    def weights_name(self) -> str: ...

    def depends_on(self, seed: int) -> object:
        return seed if self.weights == "random" else None

    def export(self, folder: Path, seed: int) -> ModelInfo:
        from runner.models.random_weights import randomize

        preprocess = self.chosen_preprocess()
        module = self.build(preprocess.crop, trained=self.weights != "random").eval()
        probes = self._probes(module, preprocess)
        if self.weights != "random":
            return self._write(module, probes, preprocess, folder)
        randomize(module, probes, seed)
        warning = "The weights are random: timings and parity hold, but accuracy means nothing."
        return replace(self._write(module, probes, preprocess, folder), warnings=[warning])

    def export_with(self, stored: "Stored", folder: Path) -> ModelInfo:
        """Export this architecture with weights from a file, which says nothing of preprocessing or classes."""
        preprocess = self.chosen_preprocess()
        module = stored.load_into(lambda classes: self.build(preprocess.crop, trained=False, classes=classes)).eval()
        info = self._write(module, self._probes(module, preprocess), preprocess, folder)
        info.description = f"{self.architecture()}, weights from {stored.description}"
        if isinstance(self.preprocess, dict) and None in self.preprocess.values():
            info.assumed.append(
                f"The preprocessing is that of {self.architecture()}. If training used another, set model.preprocess."
            )
        if info.classes.names:
            info.assumed.append(f"The {info.classes.count} outputs are ImageNet's classes, in WordNet-id order.")
        return info

    def _probes(self, module: "torch.nn.Module", preprocess: Preprocess) -> "torch.Tensor":
        import torch

        probes = torch.from_numpy(probe_inputs(preprocess, 4))
        try:
            with torch.no_grad():
                module(probes[:1])
        except (RuntimeError, AssertionError, ValueError) as error:
            raise RunError(
                f"{self.architecture()} does not take model.input_shape={preprocess.input_shape}: {first_line(error)}"
            ) from error
        return probes

    def _write(
        self, module: "torch.nn.Module", probes: "torch.Tensor", preprocess: Preprocess, folder: Path
    ) -> ModelInfo:
        import torch

        from runner.models.torch_export import export_checked

        signature = export_checked(module, probes, self.opset, folder / GRAPH)
        torch.save(module.state_dict(), folder / WEIGHTS)
        description = f"{self.architecture()}, {'random' if self.weights == 'random' else self.weights_name()} weights"
        classes = self.classes_of(signature.outputs[0].shape[0])
        return ModelInfo(description, hash_weights(module), signature, preprocess, classes, self)

    def write_layers(self, folder: Path, info: ModelInfo, target: Path) -> None:
        from runner.models.resnet_layers import write_resnet

        write_resnet(self.restore(folder / WEIGHTS, info.signature), probe_inputs(info.preprocess, 2), target)

    def restore(self, weights: Path, signature: Signature) -> "torch.nn.Module":
        """The module with the state that is saved in `weights`, in that state's precision."""
        import torch

        module = self.build(signature.input.shape[-2:], trained=False, classes=signature.outputs[0].shape[0]).eval()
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
