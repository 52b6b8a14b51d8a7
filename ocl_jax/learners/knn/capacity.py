"""Holding a memory to a number of samples, by forgetting some at fixed positions."""

import numpy as np

from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.settings import power_of_two_up_to

EVICTIONS = ("oldest", "reservoir", "balanced")


def period(capacity: int) -> int:
    """Return the samples between evictions: a power of two, at most a sixteenth of the capacity."""
    return power_of_two_up_to(min(capacity, 8192) // 16)


def evicted(log: SampleLog, capacity: int, eviction: str, seed: int) -> np.ndarray:
    """Return the ids to forget now, so that no query before the next eviction sees too many."""
    if not capacity or len(log) % period(capacity):
        return np.empty(0, np.int64)
    ids = log.living(0)
    # Keeping the lowest of fixed random numbers keeps a uniform sample of all that came.
    priorities = -ids if eviction == "oldest" else _random_numbers(ids, seed)
    keep_first = ids[np.argsort(priorities)]
    if eviction == "balanced":
        keep_first = _classes_in_turn(keep_first, log.labels[keep_first])
    room = capacity - period(capacity) + 1
    return np.sort(keep_first[room:])


def _classes_in_turn(ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Reorder `ids` so that each class's first comes, then each class's second, and so on."""
    by_class = np.argsort(labels, kind="stable")
    rank_in_class = np.arange(len(ids)) - labels[by_class].searchsorted(labels[by_class])
    return ids[by_class[np.lexsort((by_class, rank_in_class))]]


def _random_numbers(ids: np.ndarray, seed: int) -> np.ndarray:
    """Return a random number for each id, the same at every call, by SplitMix64's mixing."""
    bits = (ids.astype(np.uint64) << 32) + np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * np.uint64(factor)
    return bits ^ (bits >> 31)
