"""`model.classes`: a text, JSON or YAML file of class names, in the order of the model's outputs."""

import json
import re
from pathlib import Path
from typing import Any

from runner.datasets.classes import Classes
from runner.errors import RunError
from runner.text_files import read_text

KEY = "model.classes"
_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;.\t]\s*|\s+)(\S.*)")
_WITH_WORDNET_ID = re.compile(r"(n\d{8})(?:[\s,;:]+(.*))?")


def read_classes(path: Path, key: str = KEY) -> Classes:
    text = read_text(key, path)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith(("[", "{"))
    if is_json or path.suffix.lower() in (".yaml", ".yml"):
        names = _from_data(_parse(text, path, is_json), path)
    else:
        names = _from_lines(text, path)
    if not names:
        raise RunError(f"{KEY}: '{path}' names no class.")
    if "" in names:
        raise RunError(f"{KEY}: class {names.index('')} of '{path}' has no name.")
    with_ids = [match for name in names if (match := _WITH_WORDNET_ID.fullmatch(name))]
    if len(with_ids) == len(names):
        return Classes(len(names), [m.group(2) or m.group(1) for m in with_ids], [m.group(1) for m in with_ids])
    return Classes(len(names), names)


def _from_lines(text: str, path: Path) -> list[str]:
    lines = [line.strip().rstrip(",;") for line in text.split("\n") if line.strip()]
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbers = sorted(int(match.group(1)) for match in numbered)
    # Names that merely start with a number, such as speed limits, do not count up from 0 or 1.
    if len(numbered) == len(lines) and numbers[:2] in ([0, 1], [1, 2]):
        lines = _in_order([(match.group(1), match.group(2)) for match in numbered], path)
    return [line[1:-1] if len(line) > 1 and line[0] == line[-1] in "\"'" else line for line in lines]


def _parse(text: str, path: Path, is_json: bool) -> Any:
    import yaml

    try:  # the base loader leaves a class called `no` or `1.0` as text
        return json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise RunError(f"'{path}' is not YAML: {' '.join(str(error).split())}") from error
    except json.JSONDecodeError as error:
        raise RunError(f"{path}, line {error.lineno}: this is not JSON ({error.msg}).") from error


def _from_data(data: Any, path: Path) -> list[str]:
    for key in ("id2label", "class_to_idx", "classes", "names", "labels"):
        if isinstance(data, dict) and isinstance(data.get(key), dict | list):
            data = data[key]
    if isinstance(data, dict) and all(type(value) is int for value in data.values()):
        data = _in_order([(number, name) for name, number in data.items()], path)
    elif isinstance(data, dict) and all(key.isdecimal() for key in data):
        data = _in_order(list(data.items()), path)
    if isinstance(data, list):
        names = [" ".join(map(str, item)) if isinstance(item, list) else item for item in data]
        if all(isinstance(name, str | int) for name in names):
            return [str(name).strip() for name in names]
    raise RunError(f"{KEY}: '{path}' must hold a list of names, or a mapping between output numbers and names.")


def _in_order(pairs: list[tuple[Any, Any]], path: Path) -> list[Any]:
    names = {int(number): name for number, name in pairs}
    if missing := [number for number in range(len(pairs)) if number not in names]:
        raise RunError(f"{KEY}: '{path}' must number its classes from 0 with no gap, and it lacks {missing[0]}.")
    return [names[number] for number in range(len(pairs))]
