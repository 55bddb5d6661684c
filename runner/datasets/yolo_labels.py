"""YOLO's labels: a text file per picture, with a line per object of class, centre and size as fractions."""

import unicodedata
from dataclasses import replace
from pathlib import Path

from runner.datasets.base import Listing
from runner.datasets.class_file import read_classes
from runner.datasets.files import find_pictures
from runner.datasets.objects import Object, Objects
from runner.errors import RunError, first_few
from runner.text_files import read_text

NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")
MOST_CLASSES = 100_000


def read_yolo(root: Path, labels: Path | None) -> Listing:
    """A picture with no file has no objects."""
    pictures = root / "images" if (root / "images").is_dir() else root
    if splits := [name for name in ("train", "val", "valid", "test") if (pictures / name).is_dir()]:
        raise RunError(f"'{pictures}' holds the splits {first_few(splits)}. Point dataset.path at one.")
    if labels is None:
        twins = (
            parent.with_name("labels") / pictures.relative_to(parent)
            for parent in (pictures, *pictures.parents)
            if parent.name == "images"
        )
        labels = next(filter(Path.is_dir, twins), pictures)
    files = {
        unicodedata.normalize("NFC", path.relative_to(labels).as_posix()).removesuffix(".txt"): path
        for path in labels.rglob("[!.]*.txt")
        if path.name not in NAME_FILES
    }
    places = (place / name for place in (labels, *labels.parents[:2]) for name in NAME_FILES)
    names = read_classes(path, "dataset.path").names if (path := next(filter(Path.is_file, places), None)) else None
    samples, stems = [], set()
    for sample in find_pictures("dataset.path", str(pictures)):
        stems.add(stem := sample.id.rpartition(".")[0])
        objects = _objects(files[stem], len(names) if names else MOST_CLASSES) if stem in files else []
        samples.append(replace(sample, label=None, truth=Objects(objects, fractions=True)))
    if stems.isdisjoint(files):
        raise RunError(f"There is no COCO JSON in '{root}', and no YOLO label in '{labels}'. Set dataset.annotations.")
    warnings = []
    if bare := sorted(stems - files.keys()):
        warnings.append(f"{len(bare)} pictures have no label file, and count as empty: {first_few(bare)}.")
    if orphans := sorted(files.keys() - stems):
        warnings.append(f"{len(orphans)} label files have no picture: {first_few(orphans)}.")
    last = max((item.category for sample in samples for item in sample.truth.objects), default=0)
    names = names or [str(number) for number in range(last + 1)]
    return Listing(samples, warnings, names, list(range(len(names))))


def _objects(path: Path, classes: int) -> list[Object]:
    objects = []
    for number, line in enumerate(read_text("dataset.annotations", path).split("\n"), start=1):
        if not line.strip():
            continue
        try:
            category, *values = map(float, line.split())
            if not (len(values) == 4 or (len(values) >= 6 and len(values) % 2 == 0)):
                raise ValueError(f"it has {len(values)} numbers after the class, not 4 or a polygon's")
            if not all(-0.01 <= value <= 1.01 for value in values):
                raise ValueError("its coordinates are not fractions of the picture")
            if not category.is_integer() or not 0 <= category < classes:
                raise ValueError(f"there is no class {category:g}")
        except ValueError as error:
            raise RunError(f"{path}, line {number}: {error}.") from error
        x, y = values[::2], values[1::2]
        if len(values) == 4:
            x, y = ([centre - size / 2, centre + size / 2] for centre, size in (x, y))
        objects.append(Object(int(category), [min(x), min(y), max(x), max(y)]))
    return objects
