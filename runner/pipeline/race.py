"""Times several compiled models in alternation, so that the machine's drift falls on all alike."""

from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, median

from runner.pipeline.deployment import Deployment
from runner.pipeline.replay import enter, run_round
from runner.workers.worker import Resident, Worker

ROUNDS = 12


def race(entrants: list[Deployment], duration: float, timeout: float, log: Path) -> tuple[list, list]:
    """Each one's median and mean in every round. Call it with the machine's turn for measuring."""
    rounds: list[list[list[float]]] = [[] for _ in entrants]
    with ExitStack() as stack:
        workers = []
        for own in entrants:
            workers.append(worker := Resident(Worker("race", log, timeout, own.threads, own.python)))
            stack.callback(worker.end)
            worker.call(enter, own, duration)
            worker.pause(True)
        for number in range(ROUNDS):
            for index in range(len(workers))[:: -1 if number % 2 else 1]:
                workers[index].pause(False)
                rounds[index].append(workers[index].call(run_round, duration / ROUNDS))
                workers[index].pause(True)
    return [list(map(median, own)) for own in rounds], [list(map(fmean, own)) for own in rounds]
