"""Where choices come from: the shipped folder, the user's own folders and installed plug-ins. Imports little."""

from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

import runner

GROUPS = ("model", "quant", "backend", "dataset")
OPTIONAL_GROUPS = ("experiment", "launcher")

_PACKAGE = Path(runner.__file__).parent
# Inside the package in a wheel, and beside it in a checkout.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@cache
def plug_ins() -> list[tuple[str, metadata.EntryPoint]]:
    """Each with its group. An entry point of `runner.backend` adds a backend, and so on."""
    points = metadata.entry_points()
    return [(group, point) for group in GROUPS for point in points.select(group=f"runner.{group}")]


def choices(group: str, folders: list[Path]) -> dict[str, str]:
    """Each with a line about it, which is the comment at the top of its file."""
    found = {point.name: f"From the plug-in {point.module}" for own, point in plug_ins() if own == group}
    for path in _files(group, [CONF, *reversed(folders)]):
        comments = (
            line for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()[:2] if line[:1] == "#"
        )
        found[path.stem] = next((line.lstrip("# ") for line in comments if "@package" not in line), "")
    return dict(sorted(found.items()))


def _files(group: str, folders: list[Path]) -> Iterator[Path]:
    return (path for folder in folders for path in (folder / group).glob("*.yaml"))
