"""A sweep's runs, scored on the pictures that they share and sorted into those that compete with each other."""

from dataclasses import dataclass, field
from pathlib import Path

from runner.compare.accuracy import TITLES, Answers, Cost, figures
from runner.compare.budget import Budget
from runner.compare.families import Family, families, machine_of, pixels
from runner.records.record import PREDICTIONS, Record
from runner.records.spreadsheet import read_csv

# Cells whose best round is within this factor of the fastest are timed again, up to so many.
CONTENDS, FINALISTS = 1.5, 4


@dataclass
class Entrant:
    run: Record
    cost: Cost | None
    misses: list[str]  # why it is not within the budget


@dataclass
class Contest:
    title: str
    machine: str
    batch_size: int | None
    objective: str
    budget: Budget
    reference: Record  # whose FP32 answers all are judged against
    resized: bool  # whether the cells differ in their input's size
    ids: set[str] = field(repr=False)
    entrants: list[Entrant] = field(default_factory=list)

    @property
    def runs(self) -> list[Record]:
        return [one.run for one in self.entrants]

    def rounds(self, run: Record) -> list[float]:
        return self.scaled(run, run.execution["round_medians_ms"], run.execution["round_means_ms"])

    def scaled(self, run: Record, medians: list[float], means: list[float]) -> list[float]:
        """What the objective makes small: the median call, or the mean time for a picture."""
        return medians if self.objective == "latency" else [mean / run.settings["batch_size"] for mean in means]

    def time(self, run: Record) -> float:
        return run.metrics["latency_p50_ms"] if self.objective == "latency" else 1000 / run.metrics["throughput"]

    def fitting(self) -> list[Entrant]:
        """The fastest first."""
        return sorted((one for one in self.entrants if not one.misses), key=lambda one: self.time(one.run))

    def fp32(self) -> Record | None:
        """The fastest FP32 cell at the reference's size."""
        runs = (one.run for one in self.entrants if one.run.execution["precision"].startswith("fp32"))
        return min((run for run in runs if pixels(run) == pixels(self.reference)), key=self.time, default=None)

    def finalists(self) -> list[Record]:
        """Those that could win, and the FP32 cell that the winner is measured by."""
        runs = [one.run for one in self.fitting()]
        near = (run for run in runs[1:] if min(self.rounds(run)) <= CONTENDS * self.time(runs[0]))
        close = [*runs[:1], *near][:FINALISTS]
        return close + [run for run in filter(None, [self.fp32()]) if close and run not in close]


@dataclass
class Standings:
    contests: list[Contest]
    shared: dict[str, dict[str, float]]  # by each run's id
    notes: list[str]


def standings(runs: list[Record]) -> Standings:
    absent = {run.id: run for run in runs if "predictions" in run.artifacts and not _answers(run).exists()}
    found, notes = families([run for run in runs if run.id not in absent])
    notes += [f"Not compared, because {PREDICTIONS} is missing: '{run.folder}'." for run in absent.values()]
    common: dict[str, set[str]] = {}
    for run in (run for family in found for run in family.runs):
        ids = {row["id"] for row in read_csv(_answers(run))}
        common[run.hashes["dataset"]] = common.get(run.hashes["dataset"], ids) & ids
    result = Standings([], {}, notes)
    for family in found:
        _add(result, family, common[family.runs[0].hashes["dataset"]])
    return result


def _answers(run: Record) -> Path:
    return Path(run.folder) / PREDICTIONS


def _add(result: Standings, family: Family, ids: set[str]) -> None:
    reference, contests = Answers(max(family.runs, key=pixels), ids), dict[object, Contest]()
    for run in family.runs:
        result.shared[run.id] = shared = figures(Answers(run, ids), reference)
        if run.status != "ok":
            continue
        objective, budget = run.settings.get("objective", "latency"), Budget.of(run.settings)
        batch = run.settings["batch_size"] if objective == "latency" else None
        new = Contest(
            family.title, machine_of(run), batch, objective, budget, reference.run, len(family.sizes) > 1, ids
        )
        contest = contests.setdefault((new.machine, batch, objective, repr(budget)), new)
        contest.entrants.append(Entrant(run, Cost.of(run, shared), _misses(run, shared, budget)))
    result.contests += contests.values()


def _misses(run: Record, shared: dict[str, float], budget: Budget) -> list[str]:
    misses = []
    for metric in (None, *["mask_map"] * (budget.mask_map_drop is not None)):
        if (cost := Cost.of(run, shared, metric)) is None:
            cause = "the cells share no picture" if not shared["images"] else "its accuracy cannot be judged"
            misses.append("its masks were not scored" if metric else cause)
        elif cost.drop > budget.allowed_drop(metric or run.model.get("metric")) + 1e-9:
            misses.append(f"it costs {points(cost.drop)} points of {TITLES[cost.metric]}")
    for name, ceiling in budget.ceilings().items():
        if name not in run.metrics and name != "gpu_memory_mb":
            misses.append(f"its {name} was not measured (raise measure.duration)")
        elif name not in run.metrics and run.metrics.keys() & {"device_latency_p50_ms"}:
            misses.append(f"its {name} was not measured")
        elif run.metrics.get(name, 0) > ceiling:
            misses.append(f"its {name} is {run.metrics[name]:.4g}")
    return misses


def points(fraction: float) -> str:
    """With a second decimal where one would show a real difference as none."""
    value = 100 * fraction
    return "0" if abs(value) < 5e-3 else f"{value:.{1 + (abs(value) < 0.1)}f}"
