"""Opens a sweep when Hydra starts one. Hydra builds this from `hydra.callbacks`, under every launcher."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from runner.config.overrides import swept_keys
from runner.pipeline.sweep import Sweep
from runner.report.redaction import redact

# The entry point finishes these itself: Hydra skips on_multirun_end when a job raises.
started: list[tuple[Sweep, DictConfig]] = []


class SweepHook(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        preset = config.hydra.sweeper.get("params") or {}
        overrides = list(config.hydra.overrides.task)
        keys = swept_keys([*(f"{key}={values}" for key, values in preset.items()), *overrides])
        sweep = Sweep(Path(config.hydra.sweep.dir).absolute(), list(map(redact, overrides)), list(dict.fromkeys(keys)))
        sweep.save()
        started.append((sweep, config))
