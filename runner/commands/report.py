"""`runner report FOLDER…`."""

import argparse
from dataclasses import fields
from datetime import datetime
from pathlib import Path

from runner.commands.options import add_output_dir, path
from runner.compare.budget import Budget, Objective
from runner.errors import UsageError, did_you_mean
from runner.launch.closing import publish
from runner.launch.gathering import merged
from runner.launch.plan import PLAN
from runner.report.terminal_sweep import show_sweep

KEYS = ("objective", *(f"budget.{field.name}" for field in fields(Budget)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="FOLDER", help="and perhaps budget.KEY=VALUE or objective=VALUE")
    parser.add_argument("--to", type=path, help="the folder to write (default: a new one in the output_dir's reports)")
    add_output_dir(parser)


def run(options: argparse.Namespace) -> None:
    settings = [word for word in options.folders if "=" in word and not path(word).exists()]
    folders = [path(word) for word in options.folders if word not in settings]
    target: Path = options.to or options.output_dir / "reports" / f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
    if not folders or (target / PLAN).exists():
        raise UsageError("--to would overwrite a sweep's own summary." if folders else "Name at least one folder.")
    summary = merged(folders, target, _changes(settings))
    target.mkdir(parents=True, exist_ok=True)
    publish(summary)
    show_sweep(summary)


def _changes(settings: list[str]) -> dict[str, object]:
    changes: dict[str, object] = {}
    for key, _, value in (word.partition("=") for word in settings):
        if key not in KEYS:
            raise UsageError(
                f"'{key}={value}' is no folder, and no setting that a report takes.{did_you_mean(key, KEYS)}"
            )
        try:
            changes[key] = Objective(value).name if key == "objective" else float(value)
        except ValueError as error:
            raise UsageError(f"{key}: {error}.") from error
    Budget.of(changes).check()
    return changes
