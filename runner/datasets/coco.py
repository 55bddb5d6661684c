"""Pictures with annotated objects: COCO's JSON, or YOLO's text files."""

import json
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any, ClassVar

from runner.datasets.base import Dataset, Listing, Sample
from runner.datasets.files import PictureFile
from runner.datasets.listed import Finder
from runner.datasets.objects import Object, Objects
from runner.datasets.yolo_labels import read_yolo
from runner.errors import RunError, first_few
from runner.text_files import read_text


@dataclass(kw_only=True)
class Coco(Dataset):
    """`path` is the pictures' folder, or the dataset's root."""

    files: ClassVar[tuple[str, ...]] = ("path", "annotations")
    folders: ClassVar[tuple[str, ...]] = ("path", "annotations")
    examples: ClassVar[int] = 8

    # Where the data is: a path, or the URL of a file or an archive.
    path: str
    # A JSON file, or a folder of YOLO text files. By default it is looked for in the usual places.
    annotations: str | None = None

    def list_samples(self, seed: int) -> Listing:
        root = Path(self.path).expanduser().absolute()
        if not root.is_dir():
            raise RunError(f"dataset.path: '{root}' is not a folder. A JSON file goes in dataset.annotations.")
        given = Path(self.annotations).expanduser().absolute() if self.annotations else None
        usual = (
            root / "annotations" / "instances_val2017.json",
            root.parent / "annotations" / f"instances_{root.name}.json",
        )
        files = [given] if given else [*filter(Path.is_file, usual)][:1] or sorted(root.glob("[!.]*.json"))
        if len(files) > 1:
            raise RunError(f"Set dataset.annotations to one of {first_few([file.name for file in files])}.")
        return _read_json(files[0], root) if files and not files[0].is_dir() else read_yolo(root, given)


def _read_json(path: Path, root: Path) -> Listing:
    try:
        data = json.loads(read_text("dataset.annotations", path))
    except json.JSONDecodeError as error:
        raise RunError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}).") from error
    item: Any = None
    try:
        categories = sorted((int(item["id"]), str(item["name"])) for item in data["categories"])
        positions = {number: position for position, (number, _) in enumerate(categories)}
        pictures: dict[str, tuple[str, Objects]] = {}
        for item in data["images"]:
            size = [int(item["height"]), int(item["width"])] if item.get("height") else None
            if pictures.setdefault(str(item["id"]), own := (str(item["file_name"]), Objects([], size))) is not own:
                raise ValueError("its id is there twice")
        for item in data["annotations"]:
            if str(item["image_id"]) not in pictures or int(item["category_id"]) not in positions:
                raise ValueError("its picture or its category is not listed")
            left, top, width, height = map(float, item["bbox"])
            if not all(map(isfinite, (left, top, width, height))) or min(width, height) < 0:
                raise ValueError("its bbox is not left, top, width and height")
            corners, crowd = [left, top, left + width, top + height], bool(int(item.get("iscrowd") or 0))
            found = Object(positions[int(item["category_id"])], corners, crowd, item.get("segmentation") or None)
            pictures[str(item["image_id"])][1].objects.append(found)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        where = f", the entry with id {item.get('id')}" if isinstance(item, dict) else ""
        raise RunError(f"{path}{where}: {f'{error} is missing' if isinstance(error, KeyError) else error}.") from error
    if not pictures:
        raise RunError(f"'{path}' lists no pictures.")
    names = [name for name, _ in pictures.values()]
    finders = [Finder(root / folder) for folder in ("", path.stem.removeprefix("instances_"), "images", "data")]
    finder = next((finder for finder in finders if finder.find(names[0])), finders[0])
    files = {name: finder.find(name) for name in names}
    if missing := [name for name in names if files[name] is None]:
        raise RunError(
            f"{path.name} names {len(missing)} pictures that are not in '{finder.root}': {first_few(missing)}."
        )
    samples = [
        Sample(name.replace("\\", "/"), PictureFile(str(files[name])), truth=truth) for name, truth in pictures.values()
    ]
    samples.sort(key=lambda sample: sample.id)
    return Listing(samples, order=[name for _, name in categories], category_ids=[number for number, _ in categories])
