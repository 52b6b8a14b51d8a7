"""The config's `compare` section, read into the values to combine."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from ocl_jax import config as configs

DEFAULT_METHODS = ("acm", "ncm", "slda", "logistic", "svm")
_NOT_SWEPT = {"method": "--methods", "seed": "--seeds", "workdir": "one --workdir"}


@dataclasses.dataclass(frozen=True)
class Grid:
    """A comparison runs every combination of these. `sweep` maps dotted config keys to values."""

    methods: Sequence[str]
    names: Mapping[str, str]  # by method, where they were given
    seeds: Sequence[int]
    orders: Sequence[str]
    sweep: Mapping[str, Sequence[Any]]

    @classmethod
    def of(cls, config: ConfigDict) -> Self:
        """Read `config.compare`, whose values are lists, or text with commas."""
        given = config.compare
        methods, names = words(given.methods) or DEFAULT_METHODS, words(given.names)
        if names and len(names) != len(methods):
            raise InputError(f"--names lists {len(names)} for {len(methods)} methods. Name each.")
        return cls(
            methods,
            dict(zip(methods, names, strict=False)),
            _seeds(given.seeds) or [config.seed],
            words(given.orders) or [configs.order_of(config)],
            {key: _swept(config, key, values) for key, values in configs.leaves(given.sweep)},
        )


def words(given: Any) -> list[str]:
    """Return the items of what is `given`: a list, or text with commas."""
    items = given if isinstance(given, list | tuple) else str(given).split(",")
    return [word for item in items if (word := str(item).strip())]


def _seeds(given: Any) -> Sequence[int]:
    seeds = words(given)
    if not all(seed.isdecimal() for seed in seeds):
        raise InputError(f"--seeds={given} must be whole numbers, as in --seeds=0,1,2.")
    is_count = len(seeds) == 1 and not isinstance(given, list | tuple)
    return range(max(int(seeds[0]), 1)) if is_count else [int(seed) for seed in seeds]


def _swept(config: ConfigDict, key: str, given: Any) -> list[Any]:
    if key in _NOT_SWEPT:
        raise InputError(f"{key} cannot be swept. Use {_NOT_SWEPT[key]}.")
    if isinstance(given, str):
        given = [configs.parse_value(config, key, word) for word in words(given)]
    values = list(given) if isinstance(given, list | tuple) else [given]
    if not values:
        raise InputError(f"The sweep of {key} has no values. List some, with commas.")
    if key == "data" and not all(isinstance(value, str | os.PathLike) for value in values):
        raise InputError("A sweep of data takes names or paths. Save the arrays as .npz files.")
    for value in values:  # also where no method reads the key
        configs.assign(configs.complete(config), key, value)
    return values
