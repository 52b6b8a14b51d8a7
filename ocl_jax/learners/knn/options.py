"""The settings that ACM and Hybrid share, and the check of the features that users pass."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.base.errors import InputError, require, require_choice, whole_number
from ocl_jax.learners.knn.capacity import EVICTIONS
from ocl_jax.learners.knn.defaults import NARROWEST_NETWORK, metric_for
from ocl_jax.learners.scaler import Scale, normalise
from ocl_jax.memory.indexes import kinds
from ocl_jax.memory.settings import MemorySettings
from ocl_jax.storage.plain import State

_LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclasses.dataclass(frozen=True)
class Options:
    """The settings shared by ACM and Hybrid, with every "auto" replaced by its value.

    See `ACM` for their meaning.
    """

    dim: int
    scale: bool
    memory: str
    exact_match: bool
    seed: int
    index: MemorySettings
    metric: str
    capacity: int
    eviction: str

    @classmethod
    def checked(
        cls,
        dim: int,
        scale: Scale,
        memory: str,
        exact_match: bool,
        seed: int,
        index: Mapping[str, Any] | None,
        metric: str,
        capacity: int,
        eviction: str,
    ) -> "Options":
        """Return the options for a user's arguments, or raise `InputError`."""
        dim = whole_number("dim", dim, 1)
        capacity = whole_number("capacity", capacity, 0)
        require_choice("metric", metric, ("auto", "cosine", "euclidean"))
        require_choice("eviction", eviction, EVICTIONS)
        require(scale in ("auto", True, False), "scale", scale, '"auto", True or False')
        kind = kinds.resolve(memory, capacity)
        if scale == "auto":  # with no rows to look at, only the width can tell a table
            scale = dim < NARROWEST_NETWORK or metric == "euclidean"
        return cls(
            dim=dim,
            scale=bool(scale),
            memory=kind,
            exact_match=bool(exact_match),
            seed=whole_number("seed", seed, 0),
            index=_index_settings(kind, dict(index or {})),
            metric=metric_for(dim) if metric == "auto" else metric,
            capacity=capacity,
            eviction=eviction,
        )

    def held(self, samples: int) -> int:
        """Return the most that are held at once, of a stream of so many `samples`."""
        return min(samples, self.capacity or samples)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """Return the vectors to store and search for `rows`, which have passed the scaler."""
        if self.metric == "cosine":
            return normalise(rows)
        if self.scale:  # so that a usual row has length 1, as under the cosine
            rows = rows / math.sqrt(self.dim)
        return rows.astype(np.float32)

    def check_range(self, inputs: np.ndarray) -> None:
        """Refuse features that would be stored as they are, and do not fit half precision."""
        if self.metric == "cosine" or self.scale:
            return
        largest = np.abs(inputs).max(initial=0)
        if largest > _LARGEST_HALF:
            raise InputError(
                f"A feature is {largest:.3g}, and a Euclidean memory without the scaler stores up "
                f"to {_LARGEST_HALF:,.0f}. Turn scale on, or use smaller units."
            )


def split_arguments(arguments: State) -> tuple[Options, State]:
    """Split a memory's stored arguments into its options and the arguments of its ranker."""
    of_ranker = dict(arguments)
    shared = {field.name: of_ranker.pop(field.name) for field in dataclasses.fields(Options)}
    return Options.checked(**shared), of_ranker


def checked_k(k: int | str) -> int | str:
    """Return `k` as "auto" or a whole number, or raise `InputError`."""
    return "auto" if k == "auto" else whole_number('k, unless "auto",', k, 1)


def checked_features(features: ArrayLike, dim: int) -> np.ndarray:
    """Return `features` as finite float32 (n, dim), or raise `InputError`. One row may be flat."""
    try:
        rows = np.asarray(features)
        if rows.dtype.kind in "cUSMm":  # complex numbers, text and times
            raise TypeError
        with np.errstate(over="ignore"):
            rows = rows.astype(np.float32, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"Features must be real numbers, in rows of width {dim}.") from None
    if rows.ndim == 1 and len(rows) in (0, dim):
        rows = rows.reshape(-1, dim)
    if rows.ndim != 2 or rows.shape[1] != dim:
        raise InputError(f"Features have shape {rows.shape}, but this memory has width {dim}.")
    if not np.isfinite(rows).all():
        row = np.isfinite(rows).all(axis=1).argmin()
        raise InputError(f"Row {row} of the features holds NaN or infinity. Fix it or drop it.")
    return rows


def _index_settings(kind: str, given: dict[str, Any]) -> MemorySettings:
    block = given.pop("block", 0) or kinds.default_block(kind)
    try:
        return MemorySettings(block, **given)
    except TypeError as error:
        raise InputError(f"Bad index settings: {error}") from None
