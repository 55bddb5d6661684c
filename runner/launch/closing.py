"""What follows the last cell: the verdict, the gate, the report, MLflow and the winner's shipping."""

from pathlib import Path

from runner.compare.conclusions import conclude
from runner.compare.gate import gate
from runner.errors import RunError
from runner.launch.house import House
from runner.launch.retiming import Retimer
from runner.measure.contention import MachineTurn
from runner.pipeline.shipping import ship
from runner.records.record import Record
from runner.records.redaction import redact
from runner.records.summary import Race, Summary
from runner.report import plots
from runner.report.live import Live
from runner.report.page import write_page
from runner.tracking import helper
from runner.tracking.tracker import Tracker


def gate_run(house: House, record: Record, turn: MachineTurn) -> None:
    if house.baseline:
        retimer = Retimer(house.lease(record.id, Path(record.folder)), turn, record.warnings)
        record.gate = gate([record], house.baseline, house.margins, retimer.against_baseline)
        record.save()


def close_sweep(house: House, summary: Summary) -> None:
    """Interrupted, it times nothing more, and still writes the summary."""
    folder, live = Path(summary.folder), Live()
    turn, tracker = MachineTurn(live.waiting, helper.HelperWork()), house.tracker(folder)
    retimer = Retimer(house.lease(summary.id, folder), turn, summary.warnings)

    def unless_interrupted(finalists: list[Record]) -> Race | None:
        try:
            return None if summary.interrupted else retimer.finalists(finalists)
        except KeyboardInterrupt:
            summary.interrupted = True
            return None

    with turn.working(wait=not summary.interrupted):
        conclude(summary, unless_interrupted)
        publish(summary)
        if house.baseline and not summary.interrupted:
            summary.gate = gate(summary.runs, house.baseline, house.margins, retimer.against_baseline)
            publish(summary)
        if tracker:
            with live.stage("logging to MLflow"):
                upload_sweep(tracker, summary, house)


def publish(summary: Summary) -> None:
    summary.save()
    write_page(summary)


def upload_sweep(tracker: Tracker, summary: Summary, house: House | None = None) -> None:
    """First each cell that is not there yet, and then the parent."""
    for run in (run for run in summary.runs if run.awaits_upload):
        if not tracker.log(plots.with_plots(run, latency=True), patient=not summary.interrupted):
            break
    if house and house.ships and not summary.interrupted:
        _ship_winners(house, tracker, summary)
    tracker.forget_failure(summary)
    publish(summary)
    tracker.log_sweep(summary)
    publish(summary)


def _ship_winners(house: House, tracker: Tracker, summary: Summary) -> None:
    runs = {run.id: run for run in summary.runs}
    for run in summary.runs:
        if run.shipped.pop("failure", None):  # of an earlier attempt, whose winner may be another
            run.save()
    for verdict in summary.verdict:
        if verdict.run:
            ship_run(house, tracker, runs[verdict.run], summary.gate)
            verdict.shipped = runs[verdict.run].shipped


def ship_run(house: House, tracker: Tracker, record: Record, outcome: dict) -> None:
    """Notes in the record's `shipped` where the model is, or the `failure`."""
    try:
        if record.status != "ok" or not outcome.get("passed", True):
            raise RunError("Only a run that is ok, and has passed any gate, is shipped.")
        if record.awaits_upload:
            raise RunError("Its run is not in MLflow.")
        size = int(record.metrics["artifact_mb"] * 3e6) + 10**8  # its export may go with it
        record.shipped = tracker.call(Path(record.folder), size, ship, record, house.register)
    except RunError as error:
        record.shipped = {"failure": redact(f"{record.name} was not shipped. {error}")}
    record.save()
