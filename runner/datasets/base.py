"""What a dataset is: a list of pictures, each with the name of its class where it has one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image


class Picture(ABC):
    """Where one picture's pixels come from. Subclasses are dataclasses, so that they can be sent to a worker."""

    @abstractmethod
    def content_hash(self) -> str: ...

    @abstractmethod
    def load(self) -> "Image": ...


@dataclass
class Sample:
    id: str  # the same on every platform, and wherever the dataset is kept
    picture: Picture
    label: str | None = None  # as the dataset spells it


@dataclass
class Listing:
    samples: list[Sample]
    warnings: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Dataset(ABC):
    limit: int | None = None

    @abstractmethod
    def list_samples(self, seed: int) -> Listing:
        """Every sample, in a fixed order. Reads no pixels."""
