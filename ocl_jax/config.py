"""The one config of a run. Every default stands here or in a method's own module."""

import ast
import contextlib
import dataclasses
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict, FieldReference

from data_pipelines.base.errors import InputError, require, require_choice
from data_pipelines.io import urls
from data_pipelines.options import DataOptions
from data_pipelines.readers.in_memory import as_source
from ocl_jax.features.adaptation.settings import AdaptationSettings
from ocl_jax.learners import registry
from ocl_jax.memory.settings import MemorySettings

_AUTO_OR_NUMBER = ("k", "shift")
_OPEN_SECTIONS = ("options.", "compare.sweep.", "compare.overrides.")  # these take any key
PRESETS = {
    "class_incremental": {
        "protocol": "incremental",
        "dataset.order": "tasks",
        "scale": False,
        "embedder.kind": "none",
    },
}
_CHOICES = {
    "protocol": ("online", "incremental"),
    "remember": ("stream", "all"),
    "precision": ("auto", "float32", "bfloat16", "half"),
    "adapt": ("none", "first", "doubling"),
    "metric": ("auto", "cosine", "euclidean"),
    "eviction": ("oldest", "reservoir", "balanced"),
    "embedder.kind": ("auto", "mlp", "pca", "stretch", "standard", "none"),
    "preprocessing.crop": ("auto", "centre", "whole"),
}
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number"}
_LEAST = {
    "steps": 1,
    **dict.fromkeys(("capacity", "delay", "probe.updates"), 0),
    "embedder.width": 1,
    "embedder.batch_size": 2,
    "embedder.min_steps": 1,
    **dict.fromkeys(("seed", "limit", "resolution", "max_broken", "probe.samples"), 0),
    **dict.fromkeys(("preprocessing.resize", "embedder.epochs", "checkpoint.every_seconds"), 0),
}


def default_config() -> ConfigDict:
    """Return the locked config with every default; docs/commands.md explains each key.

    Examples:
        >>> config = default_config()
        >>> config.method, config.slda.period = "slda", 64
        >>> config.slda.shrinkage
        0.0001
    """
    config = general_config()
    with config.unlocked():
        config.update(registry.defaults())
    return _locked(config)


def general_config() -> ConfigDict:
    """Return the defaults without the methods' sections, which take an import of JAX to read."""
    config = ConfigDict(
        {
            "data": _of_any_type(""),  # text, or arrays until `complete`
            "workdir": "",
            "method": "acm",
            "name": "",
            "seed": 0,
            "limit": 0,
            "preset": "",
            "named": _of_any_type(""),
            "protocol": "online",
            "steps": 5,
            "delay": 0,
            "label_share": 1.0,
            "label_noise": 0.0,
            "remember": "stream",
            "tuning": False,
            "validation": 0.0,
            "pretrain_only": False,
            "dataset": dataclasses.asdict(DataOptions()) | {"order": "auto"},
            "max_broken": 0.05,
            "backbone": "resnet50",
            "resolution": 0,
            "preprocessing": {"resize": 0, "filter": "", "crop": "auto", "normalise": True},
            "precision": "auto",
            "adapt": "none",
            "adaptation": AdaptationSettings.defaults(),
            "deterministic": True,
            "cache_dir": "",
            "embedder": {
                "kind": "auto",
                "width": 256,
                "epochs": 10,
                "min_steps": 100,
                "batch_size": 896,
                "learning_rate": 0.2,
            },
            "scale": _of_any_type("auto"),
            "memory": "auto",
            "exact_match": True,
            "metric": "auto",
            "capacity": 0,
            "eviction": "oldest",
            "index": dataclasses.asdict(MemorySettings()),
            "probe": {"samples": 256, "points": 32, "updates": 32},
            "checkpoint": {"every_seconds": 60.0},
            "tensorboard": False,
            "compare": {
                **{key: _of_any_type("") for key in ("methods", "names", "seeds", "orders")},
                "columns": _of_any_type(""),
                "sweep": {},
                "overrides": {},
            },
            "options": {},  # arguments for a method of the user's own
            **{key: _of_any_type("auto") for key in _AUTO_OR_NUMBER},
        }
    )
    return _locked(config)


def _of_any_type(default: str) -> FieldReference:
    return FieldReference(default, field_type=object)


def _locked(config: ConfigDict) -> ConfigDict:
    config.lock()
    for section in (config.options, config.compare.sweep, config.compare.overrides):
        section.unlock()
    return config


def leaves(tree: ConfigDict | Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value in `tree` with its dotted key, after `prefix`."""
    for key, value in tree.items():
        if isinstance(value, Mapping | ConfigDict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def assign(config: ConfigDict, key: str, value: Any) -> None:
    """Set the dotted `key` of `config` to `value`, or raise InputError."""
    *sections, name = key.split(".")
    value = as_source(value) if key == "data" else _as_json(value)
    if key.startswith(_OPEN_SECTIONS):
        with config.unlocked(), config.ignore_type():
            config.update(ConfigDict(_nested([*sections, name], value)))
        return
    try:
        for section in sections:
            config = config[section]
        if isinstance(config[name], ConfigDict):
            raise InputError(f"{key} is a section. Set one of: {', '.join(config[name])}.")
        config[name] = value
    except (KeyError, AttributeError):
        raise InputError(f"The config has no key {key!r}. docs/commands.md lists them.") from None
    except TypeError:
        raise InputError(f"The config key {key!r} cannot take the value {value!r}.") from None


def parse_value(config: ConfigDict, key: str, text: str) -> Any:
    """Read `text` as the type of `key` in `config`; for a new key, as a Python literal or text."""
    if key in _AUTO_OR_NUMBER:
        return int(text) if text.isdecimal() else text
    present = dict(leaves(config)).get(key)
    if key == "scale":  # `checked` refuses any other text
        return _BOOLEANS.get(text.lower(), text)
    if isinstance(present, str):
        return text
    value = _literal(text)
    if isinstance(present, bool):
        value = _BOOLEANS.get(text.lower(), value)
    elif isinstance(present, int | float):
        with contextlib.suppress(ValueError):
            return type(present)(text)
    if type(present) in _WANTED and type(value) is not type(present):
        raise InputError(f"{key} takes {_WANTED[type(present)]}, not {text!r}.")
    return value


def _literal(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def order_of(config: ConfigDict | Mapping[str, Any]) -> str:
    """Return the order of the stream. "auto" is by class for the incremental protocol."""
    order = config["dataset"]["order"]
    if order != "auto":
        return order
    return "class_incremental" if config["protocol"] == "incremental" else "time"


def scores_validation(config: ConfigDict | Mapping[str, Any]) -> bool:
    """Tell whether a run of `config` is scored on a validation split in place of the test split."""
    return bool(config["tuning"] or config["validation"]) and not config["pretrain_only"]


def data_options(config: ConfigDict | Mapping[str, Any], **changes: Any) -> DataOptions:
    """Return how the data of `config` is read, with any `changes`."""
    return DataOptions(**{**config["dataset"], "order": order_of(config), **changes})


def complete(given: ConfigDict | Mapping[str, Any]) -> ConfigDict:
    """Return a checked copy, with defaults for the keys that `given` lacks."""
    config = default_config()
    update(config, given)
    # A whole config does not tell a default that was chosen from one that was left.
    return checked(config, () if isinstance(given, ConfigDict) else dict(leaves(given)))


def update(config: ConfigDict, changes: ConfigDict | Mapping[str, Any]) -> None:
    """Set in `config` each key of `changes`."""
    for name, given in changes.items():
        # `data` may be a dict of arrays, which is one value and not a section.
        for key, value in [(name, given)] if name == "data" else leaves({name: given}):
            assign(config, key, value)


def checked(config: ConfigDict, named: Collection[str] = ()) -> ConfigDict:
    """Check the general keys of `config`, note those that the user `named`, and return it."""
    config.named = sorted({*config.named, *named})
    if config.preset:
        require_choice("preset", config.preset, tuple(PRESETS))
        replace_defaults(config, PRESETS[config.preset], config.named)
        config.preset = ""
    values = dict(leaves(config))
    require(config.scale in ("auto", True, False), "scale", config.scale, "auto, true or false")
    require(0 <= config.validation < 1, "validation", config.validation, "a share below 1")
    for key, choices in _CHOICES.items():
        require_choice(key, values[key], choices)
    for key, least in _LEAST.items():
        require(values[key] >= least, key, values[key], f"{least} or more")
    for key in _AUTO_OR_NUMBER:
        is_number = isinstance(values[key], int) and values[key] >= 0
        require(is_number or values[key] == "auto", key, values[key], "auto or a whole number")
    if config.protocol == "incremental":
        config.dataset.order = order_of(config)
    AdaptationSettings.from_dict(config.adaptation)
    urls.refuse(config.backbone, "--backbone")
    _check_scenario(config)
    return config


def as_stored(config: ConfigDict) -> dict[str, Any]:
    """Return `config` for config.json. Which keys were named is true of one launch alone."""
    return {key: value for key, value in config.to_dict().items() if key != "named"}


def replace_defaults(
    config: ConfigDict, values: Mapping[str, Any], spared: Collection[str]
) -> None:
    """Give these `values`, by dotted key, to keys of `config` at their default, unless `spared`."""
    present, defaults = dict(leaves(config)), dict(leaves(default_config()))
    for key, value in values.items():
        if present[key] == defaults[key] and key not in spared:
            assign(config, key, value)


def _check_scenario(config: ConfigDict) -> None:
    share, noise = config.label_share, config.label_noise
    require(0 < share <= 1, "label_share", share, "above 0 and at most 1")
    require(0 <= noise <= 1, "label_noise", noise, "from 0 to 1")
    is_altered = config.delay or config.label_share < 1 or config.label_noise
    flags = "--delay, --label_share and --label_noise"
    if is_altered and config.protocol != "online":
        raise InputError(f"{flags} are for the online protocol. There, --order=tasks gives steps.")
    if is_altered and config.remember == "all":
        raise InputError(f"--remember=all stores true labels, which {flags} withhold. Remove it.")


def _as_json(value: Any) -> Any:
    """Turn paths, ranges and NumPy's numbers, which config.json cannot hold, into JSON values."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | range):
        return [_as_json(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _nested(keys: list[str], value: Any) -> Any:
    return {keys[0]: _nested(keys[1:], value)} if keys else value
