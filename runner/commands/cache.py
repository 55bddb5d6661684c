"""`runner cache list` and `runner cache prune`."""

import argparse
import json
from datetime import datetime

from runner.cache.leases import claimed
from runner.cache.pruning import entries, prune
from runner.commands.options import add_output_dir
from runner.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "prune"), default="list")
    parser.add_argument("--keep-gb", type=float, default=0.0, help="prune down to this size (default: 0)")
    parser.add_argument("--json", action="store_true", help="list every entry, for a script")
    add_output_dir(parser)


def run(options: argparse.Namespace) -> None:
    root = options.output_dir / "cache"
    if not options.output_dir.is_dir():
        raise UsageError(f"There is no '{options.output_dir}'. Name the runs' output_dir with --output-dir.")
    if not options.keep_gb >= 0:
        raise UsageError(f"--keep-gb must not be negative: {options.keep_gb}.")
    removed = prune(root, options.keep_gb) if options.action == "prune" else None
    stored, in_use = entries(root)[::-1], claimed(root)
    if options.json:
        rows = [vars(e) | {"folder": str(e.folder), "stage": e.stage, "in_use": e.folder in in_use} for e in stored]
        print(json.dumps(rows, indent=2))
        return
    if removed is not None:
        print(f"Removed {len(removed)} entries, {sum(entry.bytes for entry in removed) / 1e6:,.0f} MB.")
    if stored:
        print(f"{'Stage':<24}{'Entries':>8}{'In use':>8}{'MB':>9}  Last used")
    for stage in dict.fromkeys(entry.stage for entry in stored):
        own = [entry for entry in stored if entry.stage == stage]
        used, size = sum(entry.folder in in_use for entry in own), sum(entry.bytes for entry in own) / 1e6
        print(
            f"{stage:<24}{len(own):>8}{used:>8}{size:>9,.0f}  {datetime.fromtimestamp(own[0].last_used):%Y-%m-%d %H:%M}"
        )
    print(f"{sum(entry.bytes for entry in stored) / 1e6:,.0f} MB in {root}")
