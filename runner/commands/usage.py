"""`--help`."""

from itertools import pairwise
from pathlib import Path
from textwrap import fill

from runner.commands import COMMANDS
from runner.config.folders import GROUPS, OPTIONAL_GROUPS, choices

EXAMPLES = """\
Exports, quantizes, compiles, verifies, evaluates and times a vision model.

  runner backend=ort quant=int8
  runner --multirun backend=ort,openvino quant=none,int8 budget.top1_drop=0.01
  runner model=onnx model.path=net.onnx model.preprocess=imagenet \\
         dataset=folder dataset.path=val
  runner quant=auto | diagnose=true | baseline=summary.json | resume=SWEEP_FOLDER

--multirun sweeps over values with commas. --config-dir FOLDER adds your own
choices. --cfg job prints every key of the chosen ones."""

DEFAULTS = {"model": "resnet50", "quant": "none", "backend": "ort", "dataset": "sample"}
ZOO = ", from torchvision"


def show(words: list[str]) -> int:
    folders = own_folders(words)
    print(EXAMPLES)
    for group in (*GROUPS, *OPTIONAL_GROUPS):
        found = choices(group, folders)
        zoo = [name for name, line in found.items() if line.endswith(ZOO)]
        _section(f"{group}={DEFAULTS.get(group, '')}", {name: found[name] for name in found if name not in zoo})
        if zoo:
            print(fill(f"torchvision's {', '.join(zoo)}", 80, initial_indent="  ", subsequent_indent="    "))
    _section("runner COMMAND", COMMANDS)
    return 0


def own_folders(words: list[str]) -> list[Path]:
    parts = [part for word in words for part in (word.split("=", 1) if word.startswith("-") else [word])]
    return [Path(value).expanduser() for flag, value in pairwise(parts) if flag in ("--config-dir", "-cd")]


def _section(title: str, lines: dict[str, str]) -> None:
    print(f"\n{title}")
    for name, line in lines.items():
        print(f"  {name:<15}{' ' * (len(name) > 14)}{line}".rstrip())
