"""A model's classes, and the way from a dataset's label to the model's output index."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from runner.errors import RunError, did_you_mean, first_few


@dataclass
class Classes:
    count: int
    names: list[str] | None = None  # each may list synonyms, separated by commas
    wordnet_ids: list[str] | None = None

    def name(self, index: int) -> str:
        return self.names[index].split(",")[0] if self.names else f"class {index}"

    def describe(self) -> dict[str, object]:
        return {"classes": self.count, "first_classes": [self.name(index) for index in range(min(10, self.count))]}

    def indices(self, labels: Iterable[str]) -> dict[str, int]:
        """Each label's output index. A label that fits no class, or several, is an error, never a guess."""
        tables = self._tables()
        found, unknown = {}, []
        for label in sorted(set(labels)):
            key = _plain(label)
            if wordnet := re.match(r"n\d{8}\b", key):
                key = wordnet.group()
            elif key.isdecimal() and key not in tables[0]:
                key = str(int(key))
            matches = next((table[key] for table in tables if key in table), [])
            if len(matches) > 1:
                options = " and ".join(f"{index} ({self._full_name(index)})" for index in matches)
                raise RunError(f"The label '{label}' fits classes {options}. Name it by number or WordNet id.")
            if matches:
                found[label] = matches[0]
            else:
                unknown.append(label)
        if unknown == [str(self.count)] and "0" not in found:
            raise RunError(
                f"The labels run up to {self.count}, and the model's classes from 0 to {self.count - 1}, so they seem "
                "to be off by one. If they count from 1 in the model's order, set dataset.label_offset=-1."
            )
        if unknown:
            ways = ["a WordNet id"] * bool(self.wordnet_ids) + ["a class name"] * bool(self.names)
            raise RunError(
                f"{len(unknown)} of {len(unknown) + len(found)} labels match no class of the model: "
                f"{first_few(unknown)}. A label is {', '.join(ways)}{' or ' * bool(ways)}a number from 0 to "
                f"{self.count - 1}.{did_you_mean(_plain(unknown[0]), tables[2])}"
            )
        return found

    def _full_name(self, index: int) -> str:
        return self.names[index] if self.names else self.name(index)

    def _tables(self) -> list[dict[str, list[int]]]:
        """In order of precedence: whole names; ids and numbers; single synonyms."""
        tables: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(3)]
        for index in range(self.count):
            tables[1][str(index)].append(index)
        for index, wordnet_id in enumerate(self.wordnet_ids or []):
            tables[1][wordnet_id].append(index)
        for index, name in enumerate(self.names or []):
            for synonym in {_plain(part) for part in name.split(",")}:
                tables[2][synonym].append(index)
        for index, name in enumerate(self.names or []):
            # A one-word name is no surer than the same word among another class's synonyms: 'maillot' is both.
            tables[0][_plain(name)] = tables[2].get(_plain(name)) or [*tables[0][_plain(name)], index]
        return tables


def imagenet_1k() -> Classes:
    """From timm's tables, read as files because importing timm loads PyTorch."""
    package = find_spec("timm")
    assert package and package.origin
    folder = Path(package.origin).parent / "data" / "_info"
    ids = (folder / "imagenet_synsets.txt").read_text(encoding="utf-8").split()
    lines = (folder / "imagenet_synset_to_lemma.txt").read_text(encoding="utf-8").splitlines()
    lemmas = dict(line.split("\t") for line in lines)
    return Classes(len(ids), [lemmas[wordnet_id] for wordnet_id in ids], ids)


def _plain(text: str) -> str:
    return " ".join(re.sub(r"[_,-]", " ", unicodedata.normalize("NFKC", text)).casefold().split())
