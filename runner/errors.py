"""Failures whose message is written for the user, and shown with no traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class RunError(Exception):
    """Ends a run as `failed`. The message names the cause."""


class Unsupported(RunError):
    """Ends a run as `unsupported`. The message says why, and what to do."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    close = get_close_matches(word, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def first_few(names: Sequence[str], limit: int = 5) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
