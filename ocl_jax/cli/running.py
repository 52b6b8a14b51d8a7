"""The commands `run` and `export`."""

import argparse
import sys
from typing import Any

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from ocl_jax.cli import arguments, launch
from ocl_jax.config import scores_validation
from ocl_jax.storage import layout

_SHOWN = {
    "online_accuracy": "online accuracy",
    "blind_accuracy": "  blind baseline",
    "near_future_accuracy": "near-future accuracy",
    "blind_near_future_accuracy": "  blind baseline",
    "balanced_accuracy": "balanced accuracy",
    "average_top1": "average over steps",
    "anytime_accuracy": "anytime accuracy",
    "forgetting": "forgetting",
    "backward_transfer": "backward transfer",
    "worst_case_accuracy": "worst-case accuracy",
    "stability_gap": "stability gap",
    "retention": "retention",
    "retention_top5": "retention, top 5",
    "agreement": "index agreement",
}


def add_commands(commands: Any) -> None:
    """Add this module's commands to `commands`, the main parser's subparsers."""
    parser = commands.add_parser("run", help="Run one method; the same command again resumes.")
    arguments.add_flags(parser, ("data", "workdir", "method", "name", *arguments.RUN_FLAGS))
    arguments.add_config_flag(parser)
    arguments.add_data_flags(parser)
    arguments.add_dry_run_flag(parser)
    launch.add_flags(parser)
    parser.set_defaults(command=_run)

    parser = commands.add_parser("export", help="Print a run's predictions as CSV.")
    arguments.add_flags(parser, ("workdir",))
    parser.add_argument(
        "--rows",
        choices=("stream", "test"),
        help="Whose predictions. Default: stream, or test after an incremental run.",
    )
    parser.set_defaults(command=_export)


def _run(flags: argparse.Namespace) -> None:
    if flags.dry_run:
        config = arguments.config_from(flags)
        arguments.print_dry_run(config, [config.method])
        return
    with launch.joined(flags):
        config = arguments.config_from(flags)
        from ocl_jax.api import run

        summary = run(config)
    rows = [("method", summary["method"]), ("samples", f"{summary['samples']:,}")]
    if summary["skipped"]:
        rows.append(("skipped", f"{summary['skipped']:,}"))
    rows += [
        (name, f"{summary[key]:.1%}") for key, name in _SHOWN.items() if summary[key] is not None
    ]
    if scores_validation(config):
        rows = [(name.replace("retention", "validation"), value) for name, value in rows]
    if summary["shift"]:
        rows.append(("near-future shift", f"{summary['shift']:,}"))
    rows.append(("learner's seconds", f"{summary['seconds']:.1f}"))
    rows.append(("report", urls.shown(urls.local_path(config.workdir).resolve() / layout.REPORT)))
    for name, value in rows:
        print(f"{name:<22}{value}")


def _export(flags: argparse.Namespace) -> None:
    from ocl_jax.runs import export
    from ocl_jax.runs.results import Results
    from ocl_jax.storage.csv_files import write_csv

    results = Results(arguments.config_from(flags).workdir)
    is_online = results.config["protocol"] == "online"
    if flags.rows == "stream" and not is_online:
        raise InputError("An incremental run predicts only its test split. Use --rows=test.")
    is_stream = is_online and flags.rows != "test"
    write_csv(sys.stdout, (export.stream_rows if is_stream else export.test_rows)(results))
