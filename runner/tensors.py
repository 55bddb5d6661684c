"""The names and shapes of a model's inputs and outputs."""

from dataclasses import dataclass

import numpy as np

Arrays = dict[str, np.ndarray]


@dataclass
class Tensor:
    name: str
    shape: list[int]  # of one sample
    dtype: str = "float32"


@dataclass
class Signature:
    input: Tensor
    outputs: list[Tensor]

    @property
    def output_names(self) -> list[str]:
        return [output.name for output in self.outputs]
