"""Flags, and the config that they describe."""

import argparse
import dataclasses
import os
import runpy
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from data_pipelines.options import DataOptions
from ocl_jax import config as configs
from ocl_jax.learners.registry import METHODS
from ocl_jax.memory.settings import KINDS

# Each flag is a shorthand for the config key of the same name.
_HELP = {
    "data": "A manifest, a folder of images, a feature file, a published dataset's folder, "
    "tfds:NAME, hf:NAME, or one of cifar10, cifar100, digits, fashion_mnist, mnist, mnist5k "
    "and synthetic.",
    "workdir": "The folder that holds the run, or an s3:// or gs:// URL.",
    "method": f"{', '.join(METHODS)}, or module:name for your own class or factory.",
    "backbone": "resnet50, resnet18, dinov2_small, pixels, a hub name, or a file of weights.",
    "resolution": "The side of the backbone's input in pixels; 0 is the weights' own.",
    "precision": "The backbone's arithmetic: float32, bfloat16, half, or auto.",
    "adapt": "Train an adapter for the backbone: none; first, on the pretrain split or the first "
    "step; or doubling, again each time that the labelled photos have doubled.",
    "cache_dir": "A folder or URL for cached features; by default in the user's cache folder.",
    "max_broken": "The share of missing or broken images above which to stop.",
    "limit": "Stop after this many samples of the stream; 0 is all. Raise it to go on.",
    "memory": f"The index: {', '.join(KINDS)}.",
    "capacity": "The most samples that acm and hybrid keep; 0 is all.",
    "eviction": "Who leaves a full memory: oldest, reservoir (at random) or balanced (by class).",
    "k": "Neighbours that vote, or auto.",
    "shift": "The delay of near-future accuracy in samples, or auto; 0 skips it.",
    "seed": "Fixes every random choice but the data's split and order.",
    "protocol": "online, or incremental for steps of classes.",
    "preset": "class_incremental is the field's usual setting: --protocol=incremental "
    "--order=tasks, with no scaler and no embedder.",
    "validation": "Hold out this share of the stream, and score it in place of the test split.",
    "steps": "The number of steps of the incremental protocol, or of tasks of an --order.",
    "delay": "A label arrives just before the sample this much later; 0 and 1 are at once.",
    "label_share": "The share of labels that is ever revealed. Every sample is scored.",
    "label_noise": "The share of revealed labels that is wrong. Scores use the true ones.",
    "name": "The method's name in tables and figures.",
    "remember": "stream, or all to add the pretrain and test rows to the memory after scoring.",
}
FEATURE_FLAGS = ("backbone", "resolution", "precision", "cache_dir", "max_broken", "limit")
RUN_FLAGS = (
    *FEATURE_FLAGS,
    *("memory", "capacity", "eviction", "k", "shift", "seed", "protocol", "steps", "remember"),
    *("delay", "label_share", "label_noise", "preset", "validation", "adapt"),
)
_PREFIX = "config."


def add_shorthand(parser: Any, flag: str, key: str, help: str) -> None:
    """Add to `parser` a `flag` that stands for --config.`key`, with its `help`."""
    text = help.replace("%", "%%")
    parser.add_argument(f"--{flag}", dest=_PREFIX + key, metavar=flag.upper(), help=text)


def add_flags(parser: argparse.ArgumentParser, keys: Iterable[str]) -> None:
    """Add to `parser` a flag for each of the top-level config `keys`."""
    defaults = configs.general_config()
    for key in keys:
        default = f" Default: {defaults[key]}." if defaults[key] else ""
        add_shorthand(parser, key, key, _HELP[key] + default)


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    """Add to `parser` a flag for each key of the config's `dataset` section."""
    group = parser.add_argument_group("reading the data")
    for field in dataclasses.fields(DataOptions):
        add_shorthand(group, field.name, f"dataset.{field.name}", field.metadata["help"])


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    """Add --config to `parser`."""
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="A Python file whose get_config() returns a config; FILE:TEXT passes it TEXT. "
        "With or without one, --config.KEY=VALUE sets any key, as in --config.embedder.kind=pca.",
    )


def add_dry_run_flag(parser: argparse.ArgumentParser) -> None:
    """Add --dry_run to `parser`."""
    parser.add_argument(
        "--dry_run",
        action="store_true",
        help="Print the nominal updates and memory of class-incremental methods, and run nothing.",
    )


def print_dry_run(config: ConfigDict, methods: Iterable[str]) -> None:
    """Print what `methods` would cost under `config`."""
    from ocl_jax.runs.dry_run import dry_run

    if config.dataset.first_step:
        raise InputError(
            "A dry run counts samples, not classes. In place of --first_step, give "
            "--config.nominal.base_samples and --config.nominal.step_samples."
        )
    print(dry_run(config.to_dict(), list(methods)))


def take_overrides(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """Split `arguments` into the rest and --config.KEY=VALUE, whose keys no parser can list."""
    rest, overrides, remaining = [], {}, iter(arguments)
    for argument in remaining:
        if argument.startswith(f"--{_PREFIX}"):
            key, equals, value = argument[2:].partition("=")
            overrides[key] = value if equals else next(remaining, "")
        else:
            rest.append(argument)
    return rest, overrides


def config_from(flags: argparse.Namespace) -> ConfigDict:
    """Return the checked config: `flags` override the file, and the file the defaults."""
    file = getattr(flags, "config", None)
    config = configs.general_config()
    named = {name.split(".")[1] for name in vars(flags) if name.startswith(_PREFIX)}
    if hasattr(flags, "config") or named - set(config):  # else `inspect` would wait for JAX
        config = configs.default_config()
    configs.update(config, _read_config_file(file) if file else {})
    texts = _texts_by_key(flags)
    for key, text in texts.items():
        configs.assign(config, key, configs.parse_value(config, key, text))
    return configs.checked(config, named=texts)


def _texts_by_key(flags: argparse.Namespace) -> dict[str, str]:
    return {
        name.removeprefix(_PREFIX): text
        for name, text in vars(flags).items()
        if name.startswith(_PREFIX) and text is not None
    }


def given(flags: argparse.Namespace, config: ConfigDict, uses: Collection[str]) -> dict[str, Any]:
    """Return the value in `config` of each key that `flags` set.

    Raises:
        InputError: One is not among the keys and sections that the command `uses`.
    """
    values, keys = dict(configs.leaves(config)), _texts_by_key(flags)
    for key in keys:
        if key.partition(".")[0] not in ("workdir", *uses):
            raise InputError(f"The setting {key} has no effect on this command. Leave it out.")
    return {key: values[key] for key in keys}


def _read_config_file(argument: str) -> Any:
    """Return the config in FILE or FILE:TEXT. A mistake in the file is an `InputError`."""
    urls.refuse(argument, "--config")
    path, _, parameter = argument.partition(":")
    if not Path(path).is_file():
        raise InputError(f"{path}: no such config file.")
    if os.getcwd() not in sys.path:  # so that it can import from here, as under `python -m`
        sys.path.append(os.getcwd())
    try:
        get_config = runpy.run_path(path)["get_config"]
        return get_config(parameter) if parameter else get_config()
    except Exception as error:  # it is the user's code
        raise InputError(
            f"{path} must be Python whose get_config() returns a config, but it gave "
            f"{type(error).__name__}: {error}"
        ) from None
