"""Leaving a sample out together with its near copies, such as the other frames of a burst.

A sample that is left out alone is found again in its near copies, which says nothing of how the
next photo will do. Near copies have one label, and are joined by steps shorter than a radius, so
that a slow pan is one burst too.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from data_pipelines.diagnostics.outliers import evenly_spaced
from ocl_jax.learners.knn.defaults import NARROWEST_NETWORK
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.neighbours import Neighbours

_WIDEST_RADIUS = (
    0.06  # a network's features of a hand-held camera's next frame are 0.02 to 0.04 off
)
_SHARE_OF_GAP = 0.25
_MEASURED = 256  # samples
_SEARCHED = 128  # neighbours, of which the near copies are then dropped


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

    @classmethod
    def of(cls, memory: Memory, stop: int) -> "Bursts":
        living = memory.log.living(0, stop)
        return cls(stop, radius(memory, living), np.bincount(memory.log.labels[living]))

    def leave_out(self, memory: Memory, ids: np.ndarray, k: int) -> LeftOut:
        """Find the k nearest of each of the samples `ids`, outside its own burst.

        The only burst of a class is dropped, since nothing could speak for it. So is a sample whose
        burst hides all else.
        """
        log, labels = memory.log, memory.log.labels[ids]
        searched = min(max(k + 1, _SEARCHED if self.radius else 0), len(memory))
        vectors = log.take_vectors(ids).astype(np.float32)
        found = memory.search(vectors, searched, np.full(len(ids), self.stop))
        near = Nearest.of(log, found)
        is_close = (near.labels == labels[:, None]) & (near.distances < self.radius)
        is_copy = (near.ids >= 0) & (log.hashes[near.ids] == log.hashes[ids, None])
        own_bursts, bursts, sizes = _bursts(ids, near.ids, is_close | is_copy)

        is_own = bursts == own_bursts[:, None]
        others = Neighbours(
            np.where(is_own, -1, found.ids), np.where(is_own, -np.inf, found.similarities)
        )
        others = others.without_gaps().part(slice(None), k)
        # Another thread may have begun a class since the sizes were counted.
        class_sizes = np.append(self.class_sizes, 0).take(labels, mode="clip")
        kept = (others.ids[:, 0] >= 0) & (class_sizes > sizes[own_bursts])
        weights = 1 / np.bincount(own_bursts)[own_bursts]
        nearest = Nearest.of(log, Neighbours(*(part[kept] for part in others)))
        return LeftOut(ids[kept], labels[kept], weights[kept], nearest)

    def distinct(self, memory: Memory, ids: np.ndarray) -> float:
        """Count the samples `ids`, with near copies as one."""
        is_close = (memory.distances_among(ids) < self.radius) | np.eye(len(ids), dtype=bool)
        return float((1 / is_close.sum(axis=1)).sum())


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


def _bursts(ids: np.ndarray, near: np.ndarray, is_joined: np.ndarray) -> tuple[np.ndarray, ...]:
    """Number the bursts of the (q,) samples `ids`, and of their (q, k) neighbours. Add sizes."""
    samples, nodes = np.unique(np.column_stack([ids, near]), return_inverse=True)
    own, others = nodes[:, 0], nodes[:, 1:]
    rows, columns = np.nonzero(is_joined)
    steps = coo_array((np.ones(len(rows)), (own[rows], others[rows, columns])), (len(samples),) * 2)
    _, bursts = connected_components(steps, directed=False)
    return bursts[own], bursts[others], np.bincount(bursts)
