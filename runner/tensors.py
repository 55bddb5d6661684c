"""The names and shapes of a model's inputs and outputs."""

import re
from dataclasses import dataclass

import numpy as np

Arrays = dict[str, np.ndarray]
COMPUTE = re.compile("Conv|Gemm|MatMul")  # finds the ONNX operators that count as compute


@dataclass
class Tensor:
    name: str
    shape: list[int]  # of one sample
    dtype: str = "float32"
    channels_last: bool = False  # of an input
    probabilities: bool = False  # of an output that is past its softmax or sigmoid
    compared: bool = True  # of a kept output: whether parity compares it value by value

    def arrange(self, batch: np.ndarray) -> np.ndarray:
        """From channels first in FP32 to this input's layout and type."""
        return np.ascontiguousarray(np.moveaxis(batch, 1, -1) if self.channels_last else batch, self.dtype)


@dataclass
class Signature:
    input: Tensor
    outputs: list[Tensor]
    fixed_batch: int | None = None  # the only batch size that the graph takes

    @property
    def output_names(self) -> list[str]:
        return [output.name for output in self.outputs]
