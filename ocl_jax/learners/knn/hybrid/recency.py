"""What the members need to know of the last labels before each query."""

import numpy as np

from ocl_jax.learners.knn.hybrid.members import WINDOWS, Recent
from ocl_jax.learners.knn.ranker import Queries
from ocl_jax.memory.log import SampleLog


def recent(
    log: SampleLog, queries: Queries, horizon: int, candidates: np.ndarray, sizes: np.ndarray
) -> Recent:
    """Describe the recent stream for `queries`, whose (q, m) `candidates` have these `sizes`."""
    visible = queries.visible
    ages = visible[:, None] - queries.found.ids
    counts = label_counts(log, candidates, visible)
    repeated, pairs = repeats(log, visible, horizon + 1)
    return Recent(*(part.astype(np.float32) for part in (ages, sizes, counts, repeated, pairs)))


def last_ids(log: SampleLog, visible: np.ndarray, count: int) -> np.ndarray:
    """Return the last ids below `visible`, newest first; -1 where there is none alive."""
    ids = np.maximum(visible[:, None] - 1 - np.arange(count), -1)
    return np.where((ids >= 0) & log.alive[ids], ids, -1)


def label_counts(log: SampleLog, candidates: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """Return the (q, m, windows) count of each candidate among the labels before `visible`."""
    ids = log.living(max(visible.min() - max(WINDOWS), 0), visible.max())
    # Sorted by class and then by id, a class's samples in a window lie between two places.
    keys = np.sort(log.labels[ids].astype(np.int64) << 32 | ids)
    edges = np.maximum(visible[:, None, None] - np.array([0, *WINDOWS]), 0)
    places = keys.searchsorted(candidates.astype(np.int64)[..., None] << 32 | edges)
    return places[..., :1] - places[..., 1:]


def repeats(log: SampleLog, visible: np.ndarray, gap: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how many recent labels equalled the one `gap` before them, and out of how many."""
    starts, stops = np.maximum(visible - max(WINDOWS), gap), np.maximum(visible, gap)
    ids = np.arange(starts.min(), stops.max())
    known = log.alive[ids] & log.alive[ids - gap]
    totals = np.append(0, (known & (log.labels[ids] == log.labels[ids - gap])).cumsum())
    return totals[stops - starts.min()] - totals[starts - starts.min()], stops - starts
