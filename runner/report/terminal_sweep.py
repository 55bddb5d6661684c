"""What a sweep prints when it ends."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.records.summary import REPORT, Summary
from runner.report import rows, terminal
from runner.shell import command_line, program

ONLY_ON_THE_PAGE = ("p90 ms", "p99 ms", "memory MB")


def show_sweep(summary: Summary) -> None:
    console = Console()
    if summary.runs:
        _show_cells(console, summary)
    for warning in summary.warnings:
        console.print(Text.assemble(("Warning: ", "yellow"), warning), soft_wrap=True)
    for verdict in summary.verdict:
        console.print(Text.assemble(("\nVerdict: ", "bold green" if verdict.choices else "bold yellow"), verdict.text))
        terminal.show_shipped(console, verdict.shipped)
    terminal.show_gate(console, summary.gate)
    console.print()
    if summary.interrupted:
        console.print(Text(f"Interrupted, with {len(summary.missing)} cells not begun.", "bold yellow"))
    if summary.overrides and (summary.interrupted or any(run.status == "failed" for run in summary.runs)):
        terminal.link(console, "Resume", command_line([program("runner"), f"resume={summary.folder}"]))
    if summary.runs:
        terminal.link(console, "Report", str(Path(summary.folder) / REPORT))
    terminal.show_mlflow(console, summary.tracking, summary.mlflow_run_id)


def _show_cells(console: Console, summary: Summary) -> None:
    for alert in dict.fromkeys(alert for run in summary.runs for alert in run.alerts):
        console.print(Text.assemble(("\nCheck this first: ", "bold red"), alert))
    models = (run.model for run in summary.runs if "task" in run.model and run.model["preprocess_from"] != "weights")
    for facts in dict.fromkeys(tuple(terminal.model_facts(model)) for model in models):
        terminal.show_facts(console, facts)
    cells = sorted(rows.table(summary), key=lambda row: row["machine"].text if "machine" in row else "")
    columns = [name for name in cells[0] if name not in ONLY_ON_THE_PAGE]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in columns:
        numeric = name in rows.numeric(cells)
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold", no_wrap=numeric)
    for row in cells:
        table.add_row(
            *(terminal.status(row[name].text) if name == "status" else Text(row[name].text) for name in columns)
        )
    console.print(table, *map(Text, rows.footnotes(summary)), sep="\n")
    for kind, who, text in rows.remarks(summary):
        console.print(Text.assemble((f"{kind}: ", terminal.COLOURS.get(kind, "yellow")), (who, "bold"), f". {text}"))
