"""A sweep's cells side by side: `summary.json` and `summary.csv`."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from runner.pipeline.record import EVIDENCE, FORMAT, PREDICTIONS, Record, write_json
from runner.report.spreadsheet import read_csv, write_csv
from runner.tasks.classification import paired_top1
from runner.tasks.evidence import compare, load_evidence

SUMMARY_JSON, SUMMARY_CSV = "summary.json", "summary.csv"


@dataclass
class Summary:
    folder: Path
    keys: list[str]
    runs: list[Record]
    # For each run, its accuracy on the pictures that all runs on the same dataset scored.
    shared: list[dict[str, float]]

    @classmethod
    def of(cls, folder: Path, keys: list[str], runs: list[Record]) -> "Summary":
        common: dict[str, set[str]] = {}
        scored = [run for run in runs if "predictions" in run.artifacts]
        for run in scored:
            ids = {row["id"] for row in read_csv(Path(run.folder) / PREDICTIONS)}
            common[run.hashes["dataset"]] = common.get(run.hashes["dataset"], ids) & ids
        shared = [_on(run, common[run.hashes["dataset"]]) if run in scored else {} for run in runs]
        return cls(folder, keys, runs, shared)

    def save(self) -> None:
        runs = [asdict(run) for run in self.runs]
        write_json(
            self.folder / SUMMARY_JSON, {"format": FORMAT, "swept": self.keys, "runs": runs, "shared": self.shared}
        )
        rows = [
            {"name": run.name, **run.choices, **run.swept, "status": run.status, "reason": run.reason}
            | {"device": run.execution.get("device")}
            | run.metrics
            | {f"shared_{name}": value for name, value in shared.items()}
            | {"warnings": " ".join(run.warnings), "mlflow_run_id": run.mlflow_run_id, "folder": run.folder}
            for run, shared in zip(self.runs, self.shared, strict=True)
        ]
        last = ["warnings", "mlflow_run_id", "folder"]
        columns = [column for column in dict.fromkeys(key for row in rows for key in row) if column not in last]
        write_csv(self.folder / SUMMARY_CSV, columns + last, rows)


def _on(run: Record, ids: set[str]) -> dict[str, float]:
    if run.model.get("metric", "top1") != "top1":
        return _dense_on(run, ids)
    columns: dict[str, list[str]] = defaultdict(list)
    for row in read_csv(Path(run.folder) / PREDICTIONS):
        if row["id"] in ids:
            for name in row.keys() & {"label", "reference", "literal", "backend"}:
                columns[name].append(row[name])
    who, prefix = ("backend", "") if run.status == "ok" else ("literal", "simulated_")
    if who not in columns:
        return {"images": len(ids)}
    answers, reference = np.array(columns[who]), np.array(columns["reference"])
    metrics = {"agreement": float((answers == reference).mean())}
    if "label" in columns:
        metrics |= paired_top1(answers == columns["label"], reference == columns["label"])
    return {"images": len(ids)} | {prefix + name: value for name, value in metrics.items()}


def _dense_on(run: Record, ids: set[str]) -> dict[str, float]:
    rows = list(read_csv(Path(run.folder) / PREDICTIONS))
    chosen, metrics = np.array([row["id"] in ids for row in rows]), {"images": float(len(ids))}
    who, prefix = ("backend", "") if run.status == "ok" else ("literal", "simulated_")

    def total(column: str) -> float:
        return sum(float(row.get(f"{who}_{column}", 0)) for row in rows if row["id"] in ids)

    if ids and f"{who}_agreement" in rows[0]:
        metrics[f"{prefix}agreement"] = total("agreement") / len(ids)
    elif total("total_score"):
        metrics[f"{prefix}agreement"] = total("matched_score") / total("total_score")
    if "evidence" in run.artifacts:
        evidence = load_evidence(Path(run.folder) / EVIDENCE)
        metrics |= compare(
            run.model["metric"], {name: evidence[name] for name in ("reference", who) if name in evidence}, chosen
        )
    return metrics | {"images": len(ids)}
