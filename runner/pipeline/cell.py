"""One run from start to end: whatever happens in its stages, it leaves a record, logs it and shows it."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import runner
from runner.config.settings import Settings
from runner.errors import RunError, Unsupported, first_line
from runner.measure import machine
from runner.measure.contention import MachineTurn
from runner.pipeline.record import LOG, Record
from runner.pipeline.run import run_stages
from runner.pipeline.sweep import Sweep
from runner.pipeline.workshop import Workshop
from runner.report import terminal
from runner.report.live import Live
from runner.report.redaction import redact
from runner.report.tracking import Tracker


def run_cell(
    record: Record, load: Callable[[], Settings], tracker: Tracker | None, sweep: Sweep | None = None
) -> Record:
    """`load` is called here, so that a mistake in the settings is recorded like any other failure."""
    live = Live(record.name, in_sweep=sweep is not None)
    turn = MachineTurn(live.waiting)
    with logging_to(Path(record.folder) / LOG), turn.working():
        try:
            _attempt(record, load, live, turn)
        finally:
            record.save()
            if tracker:
                with live.stage("logging to MLflow"):
                    tracker.log(record, sweep.parent_run if sweep else None)
                record.save()
    if sweep:
        terminal.show_cell(record)
    else:
        terminal.show_run(record, tracker)
    return record


def _attempt(record: Record, load: Callable[[], Settings], live: Live, turn: MachineTurn) -> None:
    try:
        here = machine.describe()
        record.machine, record.versions = asdict(here), {"runner": runner.__version__}
        settings = load()
        settings.check()
        threads = settings.threads or here.cores
        record.status, record.reason = run_stages(Workshop(settings, record, live, turn, threads))
    except RunError as error:
        record.status, record.reason = "unsupported" if isinstance(error, Unsupported) else "failed", redact(str(error))
    except KeyboardInterrupt:
        record.reason = "Interrupted."
        raise
    except Exception as error:
        logging.getLogger(__name__).error(traceback.format_exc())
        record.reason = f"{type(error).__name__}: {first_line(error)}. The traceback is in {Path(record.folder) / LOG}"


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Send libraries' log lines and warnings to a file, and keep them off the terminal."""
    handler = logging.FileHandler(path, encoding="utf-8", delay=True)
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        logging.getLogger().removeHandler(handler)
        handler.close()
