"""A run or a sweep, from the command line."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from runner.tracking import helper


def run(words: list[str]) -> int:
    if (
        not {"tracking.uri=none", "--cfg", "-c", "--info"} & set(words)
        and os.environ.get("MLFLOW_TRACKING_URI") != "none"
    ):
        helper.begin_loading()  # it takes longer than all that follows, up to the timing

    from runner.launch.driver import carry_out, describe
    from runner.launch.request import parse
    from runner.records.summary import Summary, succeeded

    request = parse(words)
    if request.cfg or request.info:
        describe(request)
        return 0
    with _stopping_on_signals():
        result = carry_out(request)

    from runner.report import terminal, terminal_sweep

    if isinstance(result, Summary):
        terminal_sweep.show_sweep(result)
    else:
        terminal.show_run(result)
    sys.stdout.flush()
    good = result.succeeded if isinstance(result, Summary) else succeeded([result])
    return 130 if result.interrupted else int(not good)


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """A scheduler's SIGTERM is taken like Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
