"""The commands `inspect`, `extract` and `build`."""

import argparse
from typing import Any

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from ocl_jax.cli import arguments, launch
from ocl_jax.config import data_options


def add_commands(commands: Any) -> None:
    """Add this module's commands to `commands`, the main parser's subparsers."""
    parser = commands.add_parser("inspect", help="Say how data is understood, and what is wrong.")
    arguments.add_flags(parser, ("data",))
    arguments.add_data_flags(parser)
    parser.set_defaults(command=_inspect)

    parser = commands.add_parser("extract", help="Write every row's backbone features.")
    parser.add_argument(
        "--out", required=True, help="F.npz, or else a folder for shards. It may be a URL."
    )
    arguments.add_flags(parser, ("data", *arguments.FEATURE_FLAGS))
    arguments.add_config_flag(parser)
    arguments.add_data_flags(parser)
    launch.add_flags(parser)
    parser.set_defaults(command=_extract)

    parser = commands.add_parser("build", help="Build a TFDS dataset, for --data=tfds:NAME.")
    parser.add_argument("name", help="cloc, cglm, clear, or another name in docs/datasets.md.")
    parser.add_argument("--manual_dir", required=True, help="The data as it was downloaded.")
    arguments.add_flags(parser, ("max_broken",))
    arguments.add_data_flags(parser)
    parser.set_defaults(command=_build)


def _inspect(flags: argparse.Namespace) -> None:
    from data_pipelines.diagnostics.inspection import describe
    from data_pipelines.load import load

    config = arguments.config_from(flags)
    dataset = load(config.data, data_options(config), strict=False)
    print(describe(dataset))
    if dataset.warnings:
        raise InputError(dataset.warnings[0])


def _extract(flags: argparse.Namespace) -> None:
    with launch.joined(flags):
        from ocl_jax.runs.extract import extract

        rows, width = extract(arguments.config_from(flags), urls.local_path(flags.out))
    print(f"Wrote {rows:,} rows of width {width} to {flags.out}")


def _build(flags: argparse.Namespace) -> None:
    from data_pipelines.builders import build

    config = arguments.config_from(flags)
    options = data_options(config)
    if not options.data_dir:
        raise InputError("Say where to build with --data_dir=FOLDER.")
    print(build(flags.name, flags.manual_dir, options.data_dir, options, config.max_broken))
