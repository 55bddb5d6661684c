"""What a run and a sweep print. Everything goes through `Text`, so that brackets in names are not read as markup."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.datasets.preprocess import Preprocess
from runner.pipeline.record import Record
from runner.report.summary import Summary
from runner.report.tracking import Tracker

COLOURS = {"ok": "green", "built": "cyan", "unsupported": "yellow", "failed": "red"}
METRICS = {"top1": "top-1", "miou": "mean IoU", "box_map": "box mAP", "mask_map": "mask mAP"}
AGREEMENTS = {
    "segmentation": "of pixels have the reference's class",
    "detection": "of detections, by score, match the reference's",
}


def show_error(message: str) -> None:
    Console(stderr=True).print(Text.assemble(("Error: ", "bold red"), message), soft_wrap=True)


def show_run(record: Record, tracker: Tracker | None) -> None:
    console = Console()
    for alert in record.alerts:
        console.print(Text.assemble(("\nCheck this first: ", "bold red"), alert))
    console.print(Text.assemble("\n", _status(record), "  ", (record.name, "bold")))
    if record.reason:
        console.print(Text(record.reason), soft_wrap=True)
    if record.status == "built":
        console.print("Nothing ran on the backend, so there is no latency, and accuracy is only simulated.")
    if record.status in ("ok", "built"):
        _show_facts(console, _facts(record))
        if record.examples:
            console.print(_examples(record))
        for warning in (warning for warning in record.warnings if warning not in record.alerts):
            console.print(Text.assemble(("Warning: ", "yellow"), warning))
    made = [record.artifacts[name] for name in ("onnx", "quantized", "compiled") if name in record.artifacts]
    if "pictures" in record.artifacts:
        _link(console, "Pictures", record.artifacts["pictures"])
    if "wts" in record.artifacts:
        _link(console, "Weights", record.artifacts["wts"])
    if made and record.status in ("ok", "built"):
        _link(console, "Artifact", made[-1])
    _link(console, "Files", record.folder)
    _mlflow(console, tracker, record.mlflow_run_id)


def show_cell(record: Record) -> None:
    stages = [name for name in ("export", "quantize", "compile") if name in record.stages]
    notes = [f"{name} {_took(record.stages[name])}" for name in stages]
    line = Text.assemble(_status(record, width=12), record.name, (f"  {', '.join(notes)}" if notes else "", "dim"))
    Console(stderr=True).print(line, soft_wrap=True)


def show_sweep(summary: Summary, tracker: Tracker | None, run_id: str | None) -> None:
    console = Console()
    for alert in dict.fromkeys(alert for run in summary.runs for alert in run.alerts):
        console.print(Text.assemble(("\nCheck this first: ", "bold red"), alert))
    models = (run.model for run in summary.runs if "task" in run.model and run.model["preprocess_from"] != "weights")
    for facts in dict.fromkeys(tuple(_model_facts(model)) for model in models):
        _show_facts(console, facts)
    cells = [_row(run, shared, summary.keys) for run, shared in zip(summary.runs, summary.shared, strict=True)]
    columns = [name for name in cells[0] if any(row[name] for row in cells)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in columns:
        table.add_column(Text(name), justify="left" if name in (*summary.keys, "status") else "right", overflow="fold")
    for run, row in zip(summary.runs, cells, strict=True):
        table.add_row(*(_status(run) if name == "status" else Text(row[name]) for name in columns))
    console.print(table)
    if any(row[name].endswith("*") for row in cells for name in (*METRICS.values(), "agree")):
        console.print("* Simulated: the graph as written, run on the CPU and not on that backend.")
    if any(summary.shared):
        console.print("Accuracy is on the pictures that the cells share. The drop is against FP32, in points.")
    notes: dict[tuple[str, str], list[str]] = {}
    for run in summary.runs:
        own = [(run.status, run.reason)] if run.reason else []
        own += [("assumed", text) for text in run.model.get("assumed", [])]
        for note in own + [("warning", text) for text in run.warnings]:
            notes.setdefault(note, []).append(run.name)
    for (kind, text), names in sorted(notes.items(), key=lambda item: item[0][0] == "warning"):
        who = "all cells" if len(names) == len(summary.runs) > 1 else ", ".join(names)
        console.print(Text.assemble((f"{kind}: ", COLOURS.get(kind, "yellow")), (who, "bold"), f". {text}"))
    _link(console, "Files", str(summary.folder))
    _mlflow(console, tracker, run_id)


def _status(record: Record, width: int = 0) -> Text:
    return Text(record.status.ljust(width), style=f"bold {COLOURS[record.status]}")


def _took(stage: dict[str, Any]) -> str:
    return "cached" if stage["cached"] else f"{stage['seconds']:.0f} s"


def _link(console: Console, label: str, text: str) -> None:
    """Never wrapped, so that it can be copied."""
    console.print(Text.assemble((f"{label:<10}", "dim"), text), soft_wrap=True)


def _mlflow(console: Console, tracker: Tracker | None, run_id: str | None) -> None:
    if tracker and run_id:
        if command := tracker.ui_command():
            _link(console, "MLflow", command)
        _link(console, "then open" if command else "MLflow", tracker.link(run_id))


def _show_facts(console: Console, facts: Iterable[tuple[str, str]]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in facts:
        grid.add_row(label, Text(text))
    console.print(grid)


def _model_facts(model: dict[str, Any]) -> list[tuple[str, str]]:
    facts = [("Model", model["description"]), ("Input", _input(model))]
    if "first_classes" in model and model["preprocess_from"] != "weights":
        names, count = model["first_classes"], model["classes"]
        facts.append(("Classes", f"{count}, in this order: {', '.join(names)}{', ...' * (count > len(names))}"))
    return facts


def _facts(record: Record) -> list[tuple[str, str]]:
    metrics, execution = record.metrics, record.execution
    facts = _model_facts(record.model)
    facts += [("Split", record.model["split"])] if "split" in record.model else []
    facts += [("Assumed", text) for text in record.model["assumed"]]
    prefix, label = ("", "Accuracy") if record.status == "ok" else ("simulated_", "Simulated")
    if f"{prefix}top1" in metrics:
        top1, top5, count = metrics[f"{prefix}top1"], metrics[f"{prefix}top5"], metrics["images"]
        facts += [
            (label, f"top-1 {top1:.2%} ({round(top1 * count)} of {count}), top-5 {top5:.2%} ({round(top5 * count)})"),
            ("Reference", f"top-1 {metrics['reference_top1']:.2%}, top-5 {metrics['reference_top5']:.2%}"),
            ("Drop", f"{_drop(metrics, prefix + 'top1', ' points, 95% interval {low} to {high}')}"),
        ]
    for name in (name for name in METRICS if name != "top1" and prefix + name in metrics):
        expected = metrics[f"reference_{name}"]
        drop = _drop(metrics, prefix + name, " points, 95% interval {low} to {high}")
        facts.append(
            (
                label,
                f"{METRICS[name]} {metrics[prefix + name]:.2%}, reference {expected:.2%}, drop {drop}",
            )
        )
    if f"{prefix}agreement" in metrics and (what := AGREEMENTS.get(record.model["task"])):
        facts.append(
            (
                label if prefix else "Agreement",
                f"{metrics[f'{prefix}agreement']:.1%} {what}, in {metrics['images']} pictures",
            )
        )
    elif f"{prefix}agreement" in metrics:
        unlabelled = "" if f"{prefix}top1" in metrics else " unlabelled"
        text = f"same top class as the reference on {metrics[f'{prefix}agreement']:.1%} of {metrics['images']}"
        facts.append(("Agreement" if unlabelled == "" or not prefix else label, f"{text}{unlabelled} pictures"))
    if f"{prefix}cosine_similarity" in metrics:
        facts.append(("Similarity", f"mean cosine {metrics[f'{prefix}cosine_similarity']:.6f} with the reference"))
    if record.status != "ok":
        built = (
            [("Built for", f"{execution['target']}, {metrics['artifact_mb']:.1f} MB")]
            if "artifact_mb" in metrics
            else []
        )
        return facts + built
    share = (
        f", {metrics['precision_share']:.0%} of compute operators in {execution['precision']}"
        if ("precision_share" in metrics)
        else ""
    )
    gpu = f", {metrics['gpu_memory_mb']:.0f} MB on the GPU" if "gpu_memory_mb" in metrics else ""
    facts += [
        ("Parity", f"within {metrics['backend_max_abs_diff']:.2g} of the {record.parity['against']}"),
        ("Latency", f"{_latencies(metrics, 'latency')} at batch {record.settings['batch_size']}"),
        *([("On device", _latencies(metrics, "device_latency"))] if "device_latency_p50_ms" in metrics else []),
        ("Throughput", f"{metrics['throughput']:,.1f} pictures a second"),
        ("Size", f"artifact {metrics['artifact_mb']:.1f} MB, peak memory {metrics['peak_memory_mb']:.0f} MB{gpu}"),
        ("Ran on", f"{execution['device']}, {execution['threads']} threads{share}"),
    ]
    return facts


def _input(model: dict[str, Any]) -> str:
    if model["preprocess_from"] == "nothing":
        return f"{model['input_shape']}, with no known preprocessing"
    mean_image = f", less {model['mean_image']}" if "mean_image" in model else ""
    return Preprocess(**model["preprocess"]).describe() + mean_image


def _latencies(metrics: dict[str, float], prefix: str) -> str:
    keys = {f"p{rank}": f"{prefix}_p{rank}_ms" for rank in (50, 90, 99)}
    return ", ".join(f"{name} {_milliseconds(metrics[key])} ms" for name, key in keys.items() if key in metrics)


def _milliseconds(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def _drop(metrics: dict[str, float], name: str, interval: str) -> str:
    drop, low, high = (f"{100 * metrics[f'{name}_drop{end}']:.1f}" for end in ("", "_low", "_high"))
    return drop + interval.format(low=low, high=high)


def _examples(record: Record) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in ("Picture", record.choices["backend"] if record.status == "ok" else "Simulated", "Reference"):
        table.add_column(Text(header), overflow="fold")
    for example in record.examples:
        title = example["id"] + (f"\n({example['label']})" if example["label"] else "")
        lists = (
            "\n".join(f"{g['probability']:6.1%} {g['name']}" for g in example[who]) for who in ("backend", "reference")
        )
        table.add_row(Text(title), *map(Text, lists), end_section=True)
    return table


def _row(run: Record, shared: dict[str, float], keys: list[str]) -> dict[str, str]:
    prefix, mark = ("", "") if run.status == "ok" else ("simulated_", "*")
    metrics, own = run.metrics, prefix + run.model.get("metric", "top1")
    return {key: run.swept.get(key, "") for key in keys} | {
        "status": run.status,
        "images": f"{shared['images']}" if shared else "",
        **{
            title: f"{shared[own]:.1%}{mark}" if prefix + name == own and own in shared else ""
            for name, title in METRICS.items()
        },
        "drop [95%]": _drop(shared, own, " [{low},{high}]") if own in shared else "",
        "agree": f"{shared[f'{prefix}agreement']:.1%}{mark}" if f"{prefix}agreement" in shared else "",
        "p50 ms": _milliseconds(metrics["latency_p50_ms"]) if "latency_p50_ms" in metrics else "",
        "per s": f"{metrics['throughput']:.0f}" if "throughput" in metrics else "",
        "MB": f"{metrics['artifact_mb']:.0f}" if "artifact_mb" in metrics else "",
    }
