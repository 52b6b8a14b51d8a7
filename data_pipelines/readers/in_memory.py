"""Arrays in memory, given where a path or a stream's name is expected."""

import dataclasses
import os
from typing import Any

from data_pipelines.base.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class InMemory:
    """Arrays by name. Messages and config.json show them as "arrays in memory"."""

    arrays: dict[str, Any]

    def __repr__(self) -> str:
        return "arrays in memory"


Source = str | InMemory


def as_source(data: Any) -> Source:
    """Return `data` as a path, a name or `InMemory`.

    Args:
        data: A path or a name; a pair of inputs and labels; or a mapping with the arrays of a
            feature file, where `images` may stand for `features`.

    >>> as_source(([[0.5], [1.5]], ["cat", "dog"]))
    arrays in memory
    """
    if isinstance(data, InMemory):
        return data
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    if isinstance(data, tuple | list) and len(data) == 2:
        data = {"features": data[0], "labels": data[1]}
    if not hasattr(data, "keys"):
        raise InputError(
            f"data is a {type(data).__name__}. Give a path, a stream's name, a pair "
            "(features, labels), or a dict of such arrays."
        )
    return InMemory({str(name): data[name] for name in data.keys()})  # noqa: SIM118
