"""The difference between two plain states, so that a save writes only what has changed.

A delta mirrors the state: {"keys": deltas} for a dict, {"length", "places", "rows"} for an array
that has changed or gained some rows, and {"value": new} for anything else.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ocl_jax.storage.plain import State


def between(old: Any, new: Any) -> State | None:
    """Return the delta that turns `old` into `new`, or None if they are equal.

    >>> between({"a": 1, "b": 2}, {"a": 1, "b": 3})
    {'keys': {'b': {'value': 3}}}
    """
    if old is new:
        return None
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        deltas = {key: {"value": new[key]} for key in new.keys() - old.keys()}
        deltas |= {key: delta for key in old if (delta := between(old[key], new[key]))}
        return {"keys": deltas} if deltas else None
    if _have_like_rows(old, new):
        return _between_arrays(old, new)
    is_comparable = type(old) is type(new) and not isinstance(new, dict | np.ndarray)
    return None if is_comparable and old == new else {"value": new}


def applied(old: Any, deltas: Sequence[State]) -> Any:
    """Return `old` after the `deltas`, sharing what they leave. Each array is copied only once."""
    replacements = [place for place, delta in enumerate(deltas) if "value" in delta]
    if replacements:
        old, deltas = deltas[replacements[-1]]["value"], deltas[replacements[-1] + 1 :]
    if not deltas:
        return old
    if isinstance(old, dict):
        by_key: dict[str, list[State]] = {}
        for delta in deltas:
            for key, inner in delta["keys"].items():
                by_key.setdefault(key, []).append(inner)
        return old | {key: applied(old.get(key), inner) for key, inner in by_key.items()}
    longest = max(len(old), *(delta["length"] for delta in deltas))
    new = np.empty((longest, *old.shape[1:]), old.dtype)
    new[: len(old)] = old
    for delta in deltas:
        new[delta["places"]] = delta["rows"]
    return new[: deltas[-1]["length"]]


def _have_like_rows(old: Any, new: Any) -> bool:
    if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.ndim and new.ndim):
        return False
    return old.dtype == new.dtype and old.shape[1:] == new.shape[1:]


def _between_arrays(old: np.ndarray, new: np.ndarray) -> State | None:
    shared = min(len(old), len(new))
    differs = (old[:shared] != new[:shared]).any(axis=tuple(range(1, new.ndim)))
    places = np.append(np.flatnonzero(differs), np.arange(shared, len(new)))
    if not len(places) and len(old) == len(new):
        return None
    return {"length": len(new), "places": places, "rows": new[places]}
