"""Leaving a sample out together with its near copies, such as the other frames of a burst.

A sample that is left out alone is found again in its near copies, which says nothing of how the
next photo will do. Near copies have one label, and are joined by steps shorter than a radius, so
that a slow pan is one burst too.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from data_pipelines.diagnostics.outliers import evenly_spaced
from ocl_jax.learners.knn.defaults import NARROWEST_NETWORK
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.neighbours import Neighbours

# To a network, the next frame of a hand-held camera lies at a distance of 0.02 to 0.04.
_WIDEST_RADIUS = 0.06
_SHARE_OF_GAP = 0.25
_MEASURED = 256  # samples
_STEPS = 64  # that are followed from each sample of a burst
_MOST_FOLLOWED = 4096  # samples, and so the longest burst that is left out whole


class Nearest(NamedTuple):
    """The nearest samples of q queries, nearest first. Each part is (q, k)."""

    ids: np.ndarray  # -1 pads a row
    labels: np.ndarray  # `NONE` there
    distances: np.ndarray  # 1 - similarity, which is infinite there and never quite 0

    @classmethod
    def of(cls, log: SampleLog, found: Neighbours) -> "Nearest":
        distances = np.maximum(1 - found.similarities.astype(np.float64), 1e-6)
        return cls(found.ids, log.labels_of(found.ids), distances)


@dataclasses.dataclass(frozen=True, eq=False)
class LeftOut:
    """Stored samples, each as a query to a memory that lacks its burst."""

    ids: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # those of one burst sum to 1
    nearest: Nearest


class Bursts(NamedTuple):
    """What it takes to tell the bursts among the samples below `stop`."""

    stop: int
    radius: float  # two samples that are nearer than this are near copies
    class_sizes: np.ndarray
    most_apart: float = math.inf  # in ids, that two near copies may have been taught

    @classmethod
    def of(cls, memory: Memory, stop: int) -> "Bursts":
        living = memory.log.living(0, stop)
        return cls(stop, radius(memory, living), np.bincount(memory.log.labels[living]))

    def leave_out(self, memory: Memory, ids: np.ndarray, k: int) -> LeftOut:
        """Find the k nearest of each of the samples `ids`, outside its own burst.

        The only burst of a class is dropped, since nothing could speak for it.
        """
        log, labels = memory.log, memory.log.labels[ids]
        steps = self._follow(memory, ids)
        _, sizes = _bursts_of(ids, steps)
        found, last_steps = self._search(memory, ids, k + min(2 * int(sizes.max()), _MOST_FOLLOWED))
        steps = np.concatenate([steps, last_steps])
        bursts, sizes = _bursts_of(np.column_stack([ids, found.ids]), steps)
        own_bursts, bursts, sizes = bursts[:, 0], bursts[:, 1:], sizes[:, 0]

        others = found.without(bursts == own_bursts[:, None]).without_gaps()
        # Another thread may have begun a class since the sizes were counted.
        class_sizes = np.append(self.class_sizes, 0).take(labels, mode="clip")
        kept = (others.ids[:, 0] >= 0) & (class_sizes > sizes)
        weights = 1 / np.bincount(own_bursts)[own_bursts]
        nearest = Nearest.of(log, others.part(kept, k))
        return LeftOut(ids[kept], labels[kept], weights[kept], nearest)

    def numbers(self, memory: Memory) -> np.ndarray:
        """Return the number of each living sample's burst, counting from 0."""
        ids = memory.log.living(0, self.stop)
        return _bursts_of(ids, self._follow(memory, ids))[0]

    def distinct(self, memory: Memory, ids: np.ndarray) -> float:
        """Count the samples `ids`, with near copies as one."""
        is_close = (memory.distances_among(ids) < self.radius) | np.eye(len(ids), dtype=bool)
        return float((1 / is_close.sum(axis=1)).sum())

    def _follow(self, memory: Memory, ids: np.ndarray) -> np.ndarray:
        """Return the (n, 2) steps that lead from the samples `ids` through their bursts."""
        steps, followed, latest = [], ids, ids
        while len(latest) and len(followed) <= _MOST_FOLLOWED:
            steps.append(self._search(memory, latest, _STEPS)[1])
            latest = np.setdiff1d(steps[-1][:, 1], followed)
            followed = np.concatenate([followed, latest])
        return np.concatenate(steps)

    def _search(self, memory: Memory, ids: np.ndarray, k: int) -> tuple[Neighbours, np.ndarray]:
        """Return the k nearest of the samples `ids`, and the steps to their near copies."""
        log = memory.log
        vectors = log.take_vectors(ids).astype(np.float32)
        # A multiple of 64, since an accelerator compiles a search for each k.
        found = memory.search(
            vectors, 64 * math.ceil(min(k, len(memory)) / 64), np.full(len(ids), self.stop)
        )
        is_close = 1 - found.similarities < self.radius
        is_close &= log.labels_of(found.ids) == log.labels[ids, None]
        is_close &= np.abs(found.ids - ids[:, None]) <= self.most_apart
        is_copy = (found.ids >= 0) & (log.hashes[found.ids] == log.hashes[ids, None])
        rows, columns = np.nonzero(is_close | is_copy)
        return found, np.column_stack([ids[rows], found.ids[rows, columns]])


def radius(memory: Memory, ids: np.ndarray) -> float:
    """Return the distance below which samples are near copies, from some of the samples `ids`.

    It is well within the usual gap between classes, or alike classes would each be one burst.
    A narrow table has none: its rows lie close together without being copies.
    """
    if memory.log.dim < NARROWEST_NETWORK or not len(ids):
        return 0.0
    ids = ids[evenly_spaced(len(ids), _MEASURED)]
    is_other_class = memory.log.labels[ids, None] != memory.log.labels[ids]
    gaps = np.where(is_other_class, memory.distances_among(ids), np.inf).min(axis=1)
    return min(_WIDEST_RADIUS, _SHARE_OF_GAP * float(np.median(gaps)))


def _bursts_of(ids: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number and the size of the burst of each of the `ids`, given the `steps`."""
    samples = np.union1d(ids, steps)
    starts, ends = samples.searchsorted(steps).T
    graph = coo_array((np.ones(len(steps)), (starts, ends)), (len(samples), len(samples)))
    _, bursts = connected_components(graph, directed=False)
    own = bursts[samples.searchsorted(ids)]
    return own, np.bincount(bursts)[own]
