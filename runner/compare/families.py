"""Which records may be compared: those of one model, prepared in one way, on one dataset."""

from collections import Counter
from dataclasses import dataclass
from math import prod

from runner.errors import first_few
from runner.records.record import Record

SIZE_KEYS = ("model.input_shape", "model.preprocess.crop", "model.preprocess.resize")
DIFFERENCES = {"weights": "weights", "preprocess": "preprocessing", "dataset": "pictures"}


@dataclass
class Family:
    runs: list[Record]
    title: str = ""

    @property
    def sizes(self) -> set[tuple[int, ...]]:
        return {tuple(run.model["input_shape"]) for run in self.runs}


def machine_of(run: Record) -> str:
    facts = run.machine
    return f"{facts.get('host')} ({facts.get('processor')}, {facts.get('cores')} cores)"


def pixels(run: Record) -> int:
    return prod(run.model["input_shape"])


def families(runs: list[Record]) -> tuple[list[Family], list[str]]:
    """Of the runs that were scored. Also returns a sentence for each that looks like another's cell, and is not."""
    found: list[Family] = []
    for run in (run for run in runs if run.status in ("ok", "built") and "predictions" in run.artifacts):
        if home := next((f for f in found if _comparable(run, f.runs[0]) and _same_at_its_size(run, f)), None):
            home.runs.append(run)
        else:
            found.append(Family([run]))
    for family in found:
        family.title = _title(family, found)
    firsts, seen, notes = dict[str, Family](), Counter[str](), []
    for family in found:
        first = firsts.setdefault(title := family.title, family)
        seen[title] += 1
        if first is not family:
            ours, theirs = family.runs[0].hashes, first.runs[0].hashes
            what = " and ".join(word for key, word in DIFFERENCES.items() if ours[key] != theirs[key]) or "settings"
            family.title = f"{title} (other {what}{f', {seen[title] - 1}' * (seen[title] > 2)})"
            notes.append(f"Not compared, because of other {what}: {_names(family)} against {_names(first)}.")
    return found, notes


def _comparable(one: Record, other: Record) -> bool:
    if one.hashes["dataset"] != other.hashes["dataset"] or one.model.get("task") != other.model.get("task"):
        return False
    same = {key: one.hashes[key] == other.hashes[key] for key in ("weights", "preprocess")}
    if one.model["input_shape"] == other.model["input_shape"]:
        return all(same.values())
    # Another size can change the weights: position embeddings are resampled, and random ones are scaled anew.
    return _sizeless(one) == _sizeless(other) and (same["weights"] or _source(one) == _source(other))


def _same_at_its_size(run: Record, family: Family) -> bool:
    twin = next((other for other in family.runs if other.model["input_shape"] == run.model["input_shape"]), run)
    return _comparable(run, twin)


def _sizeless(run: Record) -> object:
    return [
        {k: v for k, v in run.model["preprocess"].items() if k not in ("crop", "resize")},
        run.model.get("mean_image"),
    ]


def _source(run: Record) -> object:
    given = {key: value for key, value in run.settings.items() if key.startswith("model.") and key not in SIZE_KEYS}
    return [given, run.settings.get("seed"), run.sweep.get("id", run.id)]


def _title(family: Family, everyone: list[Family]) -> str:
    """The model's name, and each swept value that sets this family apart from others of that name."""
    first = family.runs[0]
    namesakes = [run for other in everyone for run in other.runs if run.model_name == first.model_name]
    own = {key: value for key, value in first.swept.items() if all(run.swept.get(key) == value for run in family.runs)}
    apart = [
        f"{key}={value}"
        for key, value in own.items()
        if key.partition(".")[0] in ("model", "dataset", "seed")
        and any(run.swept.get(key, value) != value for run in namesakes)
    ]
    return " ".join([first.model_name, *apart])


def _names(family: Family) -> str:
    hosts = sorted({str(run.machine.get("host")) for run in family.runs})
    return f"{first_few([run.name for run in family.runs], 3)} on {', '.join(hosts)}"
