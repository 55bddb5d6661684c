"""Pictures decoded once to a file, and streamed from it as model inputs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np

from runner.datasets.base import Picture
from runner.datasets.preprocess import Geometry, Preprocess
from runner.datasets.rows import read_rows, write_rows
from runner.progress import track


def decode(pictures: list[Picture], geometry: Geometry, threads: int, target: Path) -> None:
    def one(picture: Picture) -> list[np.ndarray]:
        return [geometry.apply(picture.load())[None]]

    with ThreadPoolExecutor(threads) as pool:
        window = 32 * threads  # Executor.map would decode all of them ahead of the writer
        starts = range(0, len(pictures), window)
        arrays = (array for start in starts for array in pool.map(one, pictures[start : start + window]))
        write_rows([target], len(pictures), track(arrays, len(pictures), "decoding"))


@dataclass
class Inputs:
    pixels: Path
    rows: list[int]
    preprocess: Preprocess

    def batches(self, size: int, label: str) -> Iterator[np.ndarray]:
        """The last batch may be short."""
        for start in track(range(0, len(self.rows), size), ceil(len(self.rows) / size), label):
            yield self.batch(self.rows[start : start + size])

    def batch(self, rows: list[int]) -> np.ndarray:
        return self.preprocess.normalize(read_rows(self.pixels, rows))
