"""The commands `compare`, `tune` and `report`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from ocl_jax import config as configs
from ocl_jax.cli import arguments
from ocl_jax.runs.grid import DEFAULT_METHODS, Grid, words
from ocl_jax.storage import layout

_HELP = {
    "methods": f"Methods, with commas. Default: {','.join(DEFAULT_METHODS)}.",
    "names": "A name for each of the methods in tables and figures, with commas.",
    "seeds": "Seeds to average over, with commas; one number N means 0 to N-1.",
    "orders": "Orders of the stream to average over, with commas, such as time,iid.",
    "columns": "Make one table of these columns of report.csv, such as retention,flops,netscore.",
}


def _add_grid_flags(parser: argparse.ArgumentParser) -> None:
    arguments.add_flags(parser, ("data", "workdir"))
    for name, help in _HELP.items():
        arguments.add_shorthand(parser, name, f"compare.{name}", help)
    parser.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="Run with each value of any config key, as in --sweep=embedder.width=64,256. "
        "Repeat it for a grid.",
    )
    arguments.add_flags(parser, arguments.RUN_FLAGS)
    arguments.add_config_flag(parser)
    arguments.add_data_flags(parser)


def add_commands(commands: Any) -> None:
    """Add this module's commands to `commands`, the main parser's subparsers."""
    parser = commands.add_parser("compare", help="Run several methods, and report on them all.")
    _add_grid_flags(parser)
    arguments.add_dry_run_flag(parser)
    parser.set_defaults(command=_compare, tuning=False)

    parser = commands.add_parser("tune", help="Find the best of a --sweep on a validation split.")
    _add_grid_flags(parser)
    parser.set_defaults(command=_compare, tuning=True, dry_run=False)

    parser = commands.add_parser("report", help="Write one page over several finished runs.")
    parser.add_argument("workdirs", nargs="+", metavar="WORKDIR", help="A run or a comparison.")
    parser.add_argument(
        "--out",
        metavar="FOLDER",
        help="Where to write. Default: the WORKDIR if there is one, else the current folder.",
    )
    parser.add_argument("--columns", default="", help=_HELP["columns"])
    parser.set_defaults(command=_report)


def _compare(flags: argparse.Namespace) -> int:
    config = arguments.config_from(flags)
    for sweep in flags.sweep:
        key, _, values = sweep.partition("=")
        if not key or not values:
            raise InputError(f"--sweep={sweep} needs a key and values, as in --sweep=steps=2,5.")
        configs.assign(config, f"compare.sweep.{key}", values)
    if flags.dry_run:
        arguments.print_dry_run(config, Grid.of(config).methods)
        return 0
    if flags.tuning:
        config.tuning = True
        if not config.compare.sweep:
            raise InputError("Say what to try, as in --sweep=k=1,4,16.")
    from ocl_jax.api import describe, run_comparison
    from ocl_jax.runs.compare import best_settings

    comparison = run_comparison(config)
    if comparison.finished:
        _show(comparison.tables, comparison.folder)
    if flags.tuning:
        for method, best in best_settings(comparison.finished).items():
            print(f"Best for {method}:", *(f"--config.{key}={best[key]}" for key in best))
    names_by_message: dict[str, list[str]] = {}
    for path, error in comparison.errors.items():
        names_by_message.setdefault(describe(error), []).append(path.name)
    for message, names in names_by_message.items():
        print(f"ocl-jax: {', '.join(names)} failed: {message}", file=sys.stderr)
    if not (errors := comparison.errors.values()):
        return 0
    return 2 if all(isinstance(error, InputError | OSError) for error in errors) else 1


def _report(flags: argparse.Namespace) -> None:
    from ocl_jax.report import page
    from ocl_jax.report.tables import chosen_columns
    from ocl_jax.runs.results import finished_runs
    from ocl_jax.storage import mirror

    urls.refuse(flags.out or "", "--out")
    columns = chosen_columns(words(flags.columns))
    place = flags.out or (flags.workdirs[0] if len(flags.workdirs) == 1 else "")
    out = urls.local_path(place).resolve()
    finished, failures = finished_runs(flags.workdirs)
    page.refuse_to_overwrite(out)
    tables = page.write_report([run.workdir.path for run in finished], out, failures, columns)
    mirror.lock_and_publish(out)
    _show(tables, out)
    for message in failures.values():
        print(f"ocl-jax: Left out: {message}", file=sys.stderr)


def _show(tables: str, folder: Path) -> None:
    print(f"{tables}\n\nReport: {urls.shown(folder / layout.REPORT)}")
