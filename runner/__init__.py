"""A declarative experiment runner for vision-model deployment."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from runner.records.record import Record
    from runner.records.summary import Summary

__version__ = "0.1.0"

# These libraries report usage to their makers by default. A user's own setting wins.
for _variable, _value in (
    ("MLFLOW_DISABLE_TELEMETRY", "true"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ("ORT_DISABLE_TELEMETRY", "1"),
    ("OPENVINO_TELEMETRY_OPTOUT", "1"),
    ("RAY_USAGE_STATS_ENABLED", "0"),
):
    os.environ.setdefault(_variable, _value)


def run(overrides: Sequence[str] = ()) -> "Record":
    """One run, from the words that would follow `python -m runner`.

    A run that fails gives a record with its reason. Words that cannot be understood raise `runner.errors.UsageError`.
    """
    from runner.launch.driver import call

    return cast("Record", call(overrides, sweep=False))


def sweep(overrides: Sequence[str] = ()) -> "Summary":
    """The same for `--multirun`."""
    from runner.launch.driver import call

    return cast("Summary", call(overrides, sweep=True))
