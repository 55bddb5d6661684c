"""PyTorch, running the model's own module."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from runner.backends.base import Backend, Placement, Runtime, Session, Source
from runner.errors import Unsupported
from runner.libraries import installed
from runner.measure.machine import processor_name
from runner.models.pytorch import WEIGHTS, flatten
from runner.tensors import Arrays

if TYPE_CHECKING:
    import torch

DTYPES = {"none": "float32", "fp16": "float16"}
PRECISIONS = {"torch.float32": "fp32", "torch.float16": "fp16"}
COMPUTE_FUNCTIONS = ("conv1d", "conv2d", "conv3d", "conv_transpose2d", "linear", "matmul", "bmm", "addmm")
NO_ONNX = "PyTorch cannot run a quantized ONNX graph: use backend=ort or backend=trt for it."


@dataclass(kw_only=True)
class Torch(Backend):
    """Eager, on the CPU."""

    accepts: ClassVar[str] = "torch"
    kinds: ClassVar[tuple[str, ...]] = tuple(DTYPES)
    refusals: ClassVar[dict[str, str]] = dict.fromkeys(("int8", "xint8"), NO_ONNX)

    # Unset, both memory layouts are tried when the model loads, and the faster one is kept.
    channels_last: bool | None = None

    def probe(self, kind: str) -> Runtime:
        versions = installed("torch", "torchvision", "timm")
        if "torch" not in versions:
            raise Unsupported("PyTorch is not installed in this backend's interpreter. Run: pip install torch")
        return Runtime(versions, processor_name())

    def compile(self, graph: Path | None, source: Source, folder: Path, threads: int) -> str:
        import torch

        dtype = getattr(torch, DTYPES[source.kind])
        state = torch.load(source.exported / WEIGHTS, weights_only=True)
        for name, tensor in state.items():
            state[name] = tensor.to(dtype) if tensor.is_floating_point() else tensor
        torch.save(state, folder / WEIGHTS)
        return WEIGHTS

    def open(self, artifact: Path, source: Source, threads: int, folder: Path) -> Session:
        import torch

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        dtype = getattr(torch, DTYPES[source.kind])
        session = TorchSession(source.model.restore(artifact, source.signature).to(dtype), source, dtype)
        session.choose_layout(self.channels_last)
        return session


class TorchSession(Session):
    def __init__(self, module: "torch.nn.Module", source: Source, dtype: "torch.dtype") -> None:
        import torch

        self._torch, self._source, self._dtype = torch, source, dtype
        self._module = module
        self._forward: Callable[..., Any] = module

    def choose_layout(self, channels_last: bool | None) -> None:
        import torch

        trial = {self._source.signature.input.name: np.ones(self._source.input_shape, np.float32)}

        def seconds(layout: "torch.memory_format") -> float:
            self._set_layout(layout)
            return min(timeit.repeat(lambda: self.run(trial), number=1, repeat=4))

        layouts = [torch.channels_last if channels_last else torch.contiguous_format]
        if channels_last is None and len(self._source.input_shape) == 4:
            try:
                layouts = sorted((torch.contiguous_format, torch.channels_last), key=seconds)
            except RuntimeError as error:  # a model that calls view() may take only its own layout
                print(f"Keeping the default layout: {error}")
        self._set_layout(layouts[0])

    def _set_layout(self, layout: "torch.memory_format") -> None:
        self._layout = layout
        if len(self._source.input_shape) == 4:
            self._module.to(memory_format=layout)

    def run(self, inputs: Arrays) -> Arrays:
        with self._torch.inference_mode():
            outputs = flatten(self._forward(self._tensor(inputs)))
            return {n: t.float().numpy() for n, t in zip(self._source.signature.output_names, outputs, strict=True)}

    def _tensor(self, inputs: Arrays) -> "torch.Tensor":
        return self._torch.from_numpy(inputs[self._source.signature.input.name]).to(
            self._dtype, memory_format=self._layout
        )

    def placement(self, inputs: Arrays) -> Placement:
        layers: dict[str, str] = {}

        class Watch(self._torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                result = func(*args, **(kwargs or {}))
                if func.__name__ in COMPUTE_FUNCTIONS:
                    layers[f"{func.__name__}_{len(layers)}"] = PRECISIONS.get(str(result.dtype), str(result.dtype))
                return result

        with Watch():
            self._module(self._tensor(inputs))
        return Placement.of_layers(
            self._source.runtime.device, layers, details={"channels_last": self._layout == self._torch.channels_last}
        )
