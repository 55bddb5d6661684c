"""The command line: `python -m runner [key=value ...]`."""

import os
import sys
from dataclasses import fields
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.commands import COMMANDS
from runner.config import schemas, sweep_hook
from runner.config.load import flat_settings, load_settings
from runner.config.overrides import as_text_where_needed, explain
from runner.config.settings import Settings
from runner.errors import RunError, first_line
from runner.pipeline.cell import logging_to, run_cell
from runner.pipeline.record import LOG, Record
from runner.pipeline.sweep import Sweep
from runner.report import terminal
from runner.report.redaction import redact
from runner.report.summary import Summary
from runner.report.tracking import Tracker

finished: list[Record] = []


@hydra.main(version_base="1.3", config_path=str(schemas.CONF), config_name="config")
def job(config: DictConfig) -> None:
    """One run, or one cell of a sweep."""
    context = HydraConfig.get()
    sweep = Sweep.load(Path(context.sweep.dir).absolute()) if context.mode is RunMode.MULTIRUN else None
    choices = {group: context.runtime.choices[group] for group in schemas.GROUPS}
    overrides = [redact(override) for override in context.overrides.task]
    given = {key.lstrip("+"): value for key, _, value in (override.partition("=") for override in overrides)}
    swept = {key: given[key] for key in sweep.keys if key in given} if sweep else {}
    name = _name(config, choices, swept)
    record = Record(name=name, choices=choices, swept=swept, overrides=overrides, folder=context.runtime.output_dir)

    def load() -> Settings:
        settings = load_settings(config, choices)
        record.settings = {k: redact(v) if isinstance(v, str) else v for k, v in flat_settings(settings).items()}
        resolved = OmegaConf.create()
        for key, value in record.settings.items():
            OmegaConf.update(resolved, key, value)
        OmegaConf.save(resolved, Path(record.folder) / "config.yaml")
        return settings

    run_cell(record, load, _tracker(config), sweep)
    if sweep is None:
        finished.append(record)


def _name(config: DictConfig, choices: dict[str, str], swept: dict[str, str]) -> str:
    model = choices["model"]
    if model in ("timm", "torchvision") and "model.name" not in swept:
        model = OmegaConf.select(config, "model.name", default=model)
    given = {"onnx": "path", "mxnet": "prefix"}.get(model)
    if given and f"model.{given}" not in swept:
        model = Path(
            str(OmegaConf.select(config, f"model.{given}", default=model)).partition("?")[0]
        ).name.removesuffix(".onnx")
    extras = [f"{key}={value}" for key, value in swept.items() if key not in ("model", "quant", "backend")]
    return " ".join([f"{model}-{choices['quant']}-{choices['backend']}", *extras])


def _tracker(config: DictConfig) -> Tracker | None:
    return Tracker.configured(config.tracking.uri, config.tracking.experiment, Path(config.output_dir).absolute())


def _finish(sweep: Sweep, config: DictConfig) -> bool:
    """Write and show the summary of whatever cells finished. Returns whether the sweep succeeded."""
    sweep = Sweep.load(sweep.folder)
    if (copy := sweep.folder / "multirun.yaml").exists():  # Hydra's
        copy.write_text(redact(copy.read_text(encoding="utf-8")), encoding="utf-8")
    records = sweep.records()
    if not records:
        return False
    summary = Summary.of(sweep.folder, sweep.keys, records)
    summary.save()
    succeeded = _succeeded(records)
    tracker = _tracker(config)
    if tracker and sweep.mlflow_run_id:
        with logging_to(sweep.folder / LOG):
            warning = tracker.finish_sweep(sweep.mlflow_run_id, summary, sweep.overrides, failed=not succeeded)
        if warning:
            terminal.show_error(warning)
            tracker = None
    terminal.show_sweep(summary, tracker, sweep.mlflow_run_id)
    return succeeded


def _succeeded(records: list[Record]) -> bool:
    statuses = {record.status for record in records}
    if any(record.settings.get("strict") for record in records):
        return statuses == {"ok"}
    return "failed" not in statuses and bool(statuses & {"ok", "built"})


def _known_keys() -> set[str]:
    keys = {*schemas.GROUPS, *(field.name for field in fields(Settings))}
    for path, schema in schemas.SCHEMAS.items():
        tree = OmegaConf.to_container(OmegaConf.structured(schema))
        keys |= set(flat_settings(tree, f"{path.partition('/')[0]}." if "/" in path else ""))
    return keys


def main() -> None:
    if sys.argv[1:2] and sys.argv[1] in COMMANDS:
        try:
            return COMMANDS[sys.argv[1]](sys.argv[2:])
        except (RunError, OSError) as error:
            terminal.show_error(str(error))
            sys.exit(1)
    schemas.register()
    finished.clear()
    sweep_hook.started.clear()
    # Hydra's parser refuses this flag between two settings.
    sys.argv[1:] = map(as_text_where_needed, sorted(sys.argv[1:], key=lambda word: word not in ("--multirun", "-m")))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors, and leaves their wording to us
    code = 0
    try:
        job()
    except KeyboardInterrupt:
        code = 130
    except HydraException as error:
        terminal.show_error(redact(explain(error, _known_keys())))
        code = 2
    except (OmegaConfBaseException, OSError) as error:
        terminal.show_error(redact(first_line(error)))
        code = 2
    finally:
        outcomes = [_finish(sweep, config) for sweep, config in sweep_hook.started]
    if finished:
        outcomes.append(_succeeded(finished))
    sys.exit(code or int(not all(outcomes)))


if __name__ == "__main__":
    main()
