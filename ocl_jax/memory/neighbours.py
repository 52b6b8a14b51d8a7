"""Neighbour lists as sortable keys, so that merging is sorting and ties go to the newer sample.

A key is one int64: the similarity's float32 bits, reordered to compare as numbers, above the id.
"""

from typing import Any, NamedTuple

import numpy as np

from ocl_jax.memory.products import dot_products

ABSENT = np.int64(np.iinfo(np.int64).min)


class Neighbours(NamedTuple):
    """(queries, k), best first. Absent ones are last, with id -1 and similarity -inf."""

    ids: np.ndarray
    similarities: np.ndarray

    def part(self, rows: slice | np.ndarray, k: int) -> "Neighbours":
        """Return the k nearest of some queries."""
        return Neighbours(self.ids[rows, :k], self.similarities[rows, :k])

    def without(self, is_dropped: np.ndarray) -> "Neighbours":
        """Return the same neighbours, with a gap wherever `is_dropped`."""
        return Neighbours(
            np.where(is_dropped, -1, self.ids), np.where(is_dropped, -np.inf, self.similarities)
        )

    def without_gaps(self) -> "Neighbours":
        """Return the same neighbours with the absent ones moved to the end of each row."""
        order = np.argsort(self.ids < 0, axis=1, kind="stable")
        return Neighbours(*(np.take_along_axis(part, order, axis=1) for part in self))


def similarities(queries: Any, vectors: Any, metric: str) -> Any:
    """Compare (q, dim) queries with (n, dim) vectors, or each with its own (q, n, dim).

    A Euclidean similarity is 1 - distance^2 / 2, which for unit vectors is their cosine. The
    arrays may be NumPy's or JAX's.
    """
    if vectors.ndim == 2:
        products = dot_products(queries, vectors)
    else:
        products = (vectors @ queries[..., None])[..., 0]
    if metric == "cosine":
        return products
    squared_lengths = (queries**2).sum(axis=1)[:, None] + (vectors**2).sum(axis=-1)
    return products + 1 - squared_lengths / 2


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def pack(values: np.ndarray, ids: np.ndarray) -> np.ndarray:
    bits = (values.astype(np.float32) + np.float32(0)).view(np.int32)  # -0 becomes 0
    keys = _flip_negatives(bits).astype(np.int64)
    keys <<= 32
    keys |= ids
    if ids.size and ids.min() < 0:
        np.copyto(keys, ABSENT, where=ids < 0)
    return keys


def unpack(keys: np.ndarray) -> Neighbours:
    absent = keys == ABSENT
    values = _flip_negatives((keys >> 32).astype(np.int32)).view(np.float32)
    values[absent] = -np.inf
    return Neighbours(np.where(absent, -1, keys & 0xFFFFFFFF), values)


def best(k: int, *lists: np.ndarray) -> np.ndarray:
    """Merge lists of keys into the k best of each row, best first."""
    keys = np.concatenate(lists, axis=1) if len(lists) > 1 else lists[0]
    if keys.shape[1] < k:
        keys = np.concatenate([keys, np.full((len(keys), k - keys.shape[1]), ABSENT)], axis=1)
    if k == 1:
        return keys.max(axis=1, keepdims=True)
    if keys.shape[1] > 4 * k:
        keys = np.partition(keys, -k, axis=1)[:, -k:]
    return np.sort(keys, axis=1)[:, : -k - 1 : -1]


def scan(
    queries: np.ndarray,
    vectors: np.ndarray,
    ids: np.ndarray,
    alive: np.ndarray | bool,
    visible: np.ndarray,
    k: int,
    metric: str,
) -> np.ndarray:
    """Search float64 rows with ascending ids exactly; query i sees the ids below `visible[i]`.

    In float64 the order of summation cannot reach the float32 result, so equal vectors tie
    exactly however the queries are batched.
    """
    found = np.empty((len(queries), k), np.int64)
    all_limits, ids = ids.searchsorted(visible), np.where(alive, ids, -1)
    step = max(32, 2**16 // max(len(vectors), 1))  # keeps the keys in cache
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        limits = all_limits[rows]
        common, seen = limits.min(), limits.max()
        keys = pack(
            similarities(queries[rows].astype(np.float64), vectors[:seen], metric), ids[:seen]
        )
        if common < seen:
            np.copyto(keys[:, common:], ABSENT, where=np.arange(common, seen) >= limits[:, None])
        found[rows] = best(k, keys)
    return found
