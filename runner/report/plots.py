"""The latency plot of one run."""

import json
from pathlib import Path

import numpy as np

from runner.pipeline.record import TIMINGS, Record


def plot_latency(record: Record) -> Path:
    """Every sample in order, which shows drift and stalls, beside their distribution."""
    from matplotlib.figure import Figure

    rounds = json.loads((Path(record.folder) / TIMINGS).read_text(encoding="utf-8"))["latency"]["rounds_ms"]
    samples = np.concatenate(rounds)
    figure = Figure(figsize=(8, 3.4), dpi=130, layout="constrained")
    series, spread = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    series.plot(samples, ".", markersize=3, color="#2a6fb0")
    for boundary in np.cumsum([len(part) for part in rounds[:-1]]):
        series.axvline(boundary - 0.5, color="0.85", linewidth=0.8, zorder=0)
    spread.hist(samples, bins=40, orientation="horizontal", color="#2a6fb0")
    for rank, style in ((50, "-"), (90, "--"), (99, ":")):
        if value := record.metrics.get(f"latency_p{rank}_ms"):
            series.axhline(value, color="#c2512a", linestyle=style, linewidth=1, label=f"p{rank}  {value:.3g} ms")
    series.set(xlabel=f"call, in {len(rounds)} rounds", ylabel="latency (ms)", ylim=(0, samples.max() * 1.1))
    series.legend(loc="lower right", frameon=False, ncols=3)
    spread.set_xlabel("calls")
    for axes in (series, spread):
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{record.name} on {record.execution['device']}", parse_math=False, fontsize=11)
    figure.savefig(Path(record.folder) / "latency.png")
    return Path(record.folder) / "latency.png"
