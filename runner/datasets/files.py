"""Pictures that are files: finding them and opening them."""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from runner.datasets.base import Picture, Sample
from runner.errors import RunError, first_line
from runner.hashing import hash_file

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"}
# Listed although Pillow may not read them: a picture that cannot be scored must fail by name, not go missing.
SUFFIXES |= {".heic", ".heif", ".jp2", ".jxl"}


@dataclass
class PictureFile(Picture):
    path: str

    def content_hash(self) -> str:
        try:
            return hash_file(Path(self.path))
        except OSError as error:
            raise RunError(f"Cannot read the picture '{self.path}': {error.strerror}.") from error

    def load(self) -> "Image":
        """Upright by its EXIF tag, as a viewer shows it, with 8 bits a channel."""
        from PIL import Image, ImageOps

        try:
            with Image.open(self.path) as opened:
                picture = ImageOps.exif_transpose(opened)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise RunError(f"Cannot decode the picture '{self.path}': {first_line(error)}") from error
        if picture.mode.startswith("I;16"):  # Pillow's convert() clips 16-bit values at 255
            return Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        if picture.mode in ("I", "F"):
            raise RunError(f"The picture '{self.path}' has 32-bit values with no known range. Save it in 8 or 16 bits.")
        return picture


def find_pictures(key: str, path: str) -> list[Sample]:
    """Every picture at any depth below the folder that setting `key` names, labelled by its top subfolder."""
    root = Path(path).expanduser().absolute()
    if not root.is_dir():
        raise RunError(f"{key}: '{root}' {'is not a folder' if root.exists() else 'does not exist'}.")

    def refuse(error: OSError) -> None:
        raise RunError(f"{key}: cannot list '{error.filename}': {error.strerror}.")

    samples = []
    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(parent)
        if here.is_symlink() and here.resolve() in (above.resolve() for above in here.parents):
            raise RunError(f"{key}: '{here}' is a link to a folder that holds it.")
        folders[:] = [name for name in folders if not name.startswith(".") and name not in ("__MACOSX", "@eaDir")]
        for file in (here / name for name in files if not name.startswith(".")):
            if file.suffix.lower() in SUFFIXES:
                name = unicodedata.normalize("NFC", file.relative_to(root).as_posix())  # macOS stores accents apart
                samples.append(Sample(name, PictureFile(str(file)), name.split("/")[0] if "/" in name else None))
    if not samples:
        raise RunError(f"{key}: '{root}' holds no pictures.")
    return sorted(samples, key=lambda sample: sample.id)
