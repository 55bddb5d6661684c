"""Carries out one command."""

import logging
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from uuid import uuid4

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import run_job
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from runner.config.composer import Composer
from runner.errors import UsageError
from runner.hashing import forget_files
from runner.launch.closing import gate_run, ship_run
from runner.launch.house import House, selected_folder, tidy_cache
from runner.launch.job import Job
from runner.launch.request import Request, parse
from runner.launch.sweeping import Sweep
from runner.records.record import Record
from runner.records.summary import Summary


def call(overrides: Sequence[str], sweep: bool) -> Record | Summary:
    """For `runner.run` and `runner.sweep`."""
    if isinstance(overrides, str):
        raise UsageError("Give the settings as a list, such as ['backend=ort', 'quant=int8'].")
    # Hydra's launchers set up logging anew, which would take the caller's handlers away.
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    try:
        result = carry_out(parse([*["--multirun"] * sweep, *map(str, overrides)]), only_single=not sweep)
    finally:
        root.handlers[:], root.level = handlers, level
    if result.interrupted:
        raise KeyboardInterrupt
    return result


def carry_out(request: Request, only_single: bool = False) -> Record | Summary:
    forget_files()
    origin = Path(request.resumed.directory) if request.resumed else Path.cwd()
    with chdir(origin if origin.is_dir() else Path.cwd()):
        composer = Composer(request.folders)
        # As a sweep first, since only the config can say that an experiment is one.
        config = composer.compose(request.overrides, RunMode.MULTIRUN)
        sweeps = request.multirun or config.hydra.mode is RunMode.MULTIRUN
        if sweeps and only_single:
            raise UsageError("These settings make a sweep. Give them to runner.sweep().")
        if not sweeps:
            config = composer.compose(request.overrides)
        with composer.explaining():
            house = House.of(config)
        return Sweep(request, composer, config, house).run() if sweeps else _run(request, composer, config, house)


def _run(request: Request, composer: Composer, config: DictConfig, house: House) -> Record:
    folder = selected_folder(config, "hydra.run.dir")
    config.hydra.run.dir = str(folder).replace("${", r"\${")
    job, callbacks = Job(composer, house, request.folders, folder, uuid4().hex), Callbacks(config)

    def task(own: DictConfig) -> Record:
        return job.run(own, HydraConfig.get(), lambda record, turn: gate_run(house, record, turn))[0]

    with house.lease(job.id, folder).held():
        callbacks.on_run_start(config=config, config_name="config")
        outcome = run_job(task, config, "hydra.run.dir", None, HydraContext(composer.loader, callbacks), False)
        callbacks.on_run_end(config=config, config_name="config", job_return=outcome)
        record: Record = outcome.return_value
        if house.ships and (tracker := house.tracker(folder)) and not record.interrupted:
            ship_run(house, tracker, record, record.gate)
        tidy_cache(house)
    return record


def describe(request: Request) -> None:
    """Hydra's --cfg and --info."""
    composer = Composer(request.folders)
    with composer.explaining():
        if request.cfg:
            composer.hydra.show_cfg("config", request.overrides, request.cfg, None, request.resolve)
        else:
            composer.hydra.show_info(str(request.info), "config", request.overrides)
