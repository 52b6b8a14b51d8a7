"""Making an inverted file a step at a time, so that no block waits for the whole of it."""

import math
from collections.abc import Generator, Iterator
from typing import Any

import faiss
import numpy as np
from scipy import sparse

from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.widening import widened

_POINTS_PER_LIST = 32  # of k-means
_ITERATIONS = 6
_SCANNED_CENTROIDS = 2048  # from this many, scanning their codes beats a matrix product
_MOST_ROTATED = 512
_STEP_ROWS = 4096  # that a step adds
_STEP_POINTS = 8192  # that a step of k-means takes, in about the same time
_LARGEST_AT_ONCE = 16_384  # so few rows are trained on and added in the time of a few blocks


def count_lists(position: int) -> int:
    """More lists would cost in training and adding what they save in searching.

    Around a million rows, scanning the lists costs more, so the number rises faster there.
    """
    usual = max(2 * math.isqrt(position), min(position // 256, 4096))
    return min(usual, position // _POINTS_PER_LIST)


def code_shape(dim: int) -> tuple[int, int]:
    """Return the width after rotation and the number of 4-bit codes."""
    rotated = min(_MOST_ROTATED, max(64, math.ceil(dim / 16) * 16))
    return rotated, rotated // 2 if rotated > 128 else rotated


def add_rows(index: Any, log: SampleLog, rows: range, metric: str) -> None:
    ids = log.worth_indexing(np.arange(rows.start, rows.stop))
    vectors = widened(log.vectors[ids])
    # By cosine a zero vector is like nothing, but by distance it is near everything.
    kept = np.flatnonzero(vectors.any(axis=1) | (metric == "euclidean"))
    if len(kept):
        index.add_with_ids(vectors[kept], ids[kept])


class Training:
    """The index that takes over at `position`. It is made over the last quarter of the way there.

    The steps are fixed, so the result does not depend on when they are taken.
    """

    def __init__(self, log: SampleLog, position: int, seed: int, metric: str) -> None:
        self.position, self._log, self._seed, self._metric = position, log, seed, metric
        self._start = position if position <= _LARGEST_AT_ONCE else position * 3 // 4
        self._lists = count_lists(position)
        self._points = min(self._lists * _POINTS_PER_LIST, self._start)
        passes = math.ceil(self._points / _STEP_POINTS) * (1 + _ITERATIONS)
        self._steps_left = passes + 2 + math.ceil(position / _STEP_ROWS)
        self._steps_due = 0.0
        self._rows_needed = self._start  # by the next step
        self._index: Any = None
        self._steps = self._work()

    def keep_pace(self, block: range) -> None:
        """Take the share of the remaining steps that falls to a block that has just ended."""
        if block.stop <= self._start:
            return
        self._steps_due += self._steps_left * len(block) / (self.position - block.start)
        while self._steps_due >= 1 and self._rows_needed <= block.stop:
            next(self._steps)
            self._steps_due -= 1
            self._steps_left -= 1

    def finish(self) -> Any:
        """Take the remaining steps, and return FAISS's index of the rows below `position`."""
        for _ in self._steps:
            pass
        return self._index

    def _work(self) -> Iterator[None]:
        rotated, _ = code_shape(self._log.dim)
        # The rotation spreads the variance evenly over the codes.
        rotation = faiss.RandomRotationMatrix(self._log.dim, rotated)
        rotation.init(self._seed)
        inverted = yield from self._trained(rotation)
        self._index = faiss.IndexPreTransform(rotation, inverted)
        for start in range(0, self.position, _STEP_ROWS):
            self._rows_needed = min(start + _STEP_ROWS, self.position)
            yield
            add_rows(self._index, self._log, range(start, self._rows_needed), self._metric)

    def _trained(self, rotation: Any) -> Generator[None, None, Any]:
        rng, log = np.random.default_rng(self._seed), self._log
        chosen = np.sort(rng.choice(self._start, self._points, replace=False))
        points = np.empty((len(chosen), rotation.d_out), np.float32)
        for rows in _slices(len(chosen)):
            vectors = widened(log.take_vectors(ids := chosen[rows]))
            # Erased rows and copies would all seed the same centroid.
            empty = ~vectors.any(axis=1) | ~np.isin(ids, log.worth_indexing(ids))
            vectors[empty] = rng.standard_normal((empty.sum(), log.dim)) / log.dim**0.5
            points[rows] = rotation.apply(vectors)
            yield
        inverted = self._untrained()
        if self._start < self.position:  # else `train` runs FAISS's k-means, which cannot pause
            first = points[rng.choice(len(points), self._lists, replace=False)]
            centroids = yield from k_means(points, first, spherical=self._metric == "cosine")
            inverted.quantizer.train(centroids)
            inverted.quantizer.add(centroids)
            yield
        inverted.train(points)
        return inverted

    def _untrained(self) -> Any:
        rotated, codes = code_shape(self._log.dim)
        code = f"PQ{codes}x4fs"
        coarse = f"({code},RFlat)" if self._lists >= _SCANNED_CENTROIDS else ""
        inverted = faiss.index_factory(rotated, f"IVF{self._lists}{coarse},{code}")
        inverted.cp.niter, inverted.cp.seed = _ITERATIONS, self._seed
        inverted.cp.spherical, inverted.cp.min_points_per_centroid = self._metric == "cosine", 1
        quantisers = [inverted.pq]
        if coarse:
            centroids = faiss.downcast_index(inverted.quantizer)
            centroids.k_factor = 2
            quantisers.append(faiss.downcast_index(centroids.base_index).pq)
        for quantiser in quantisers:
            quantiser.cp.niter, quantiser.cp.seed = 10, self._seed
            quantiser.cp.min_points_per_centroid, quantiser.cp.max_points_per_centroid = 1, 64
        return inverted


def k_means(
    points: np.ndarray, centroids: np.ndarray, spherical: bool
) -> Generator[None, None, np.ndarray]:
    """Lloyd's algorithm from these `centroids`, with a pause after each slice of the points."""
    for _ in range(_ITERATIONS):
        nearest = np.empty(len(points), np.int64)
        for rows in _slices(len(points)):
            nearest[rows] = faiss.knn(points[rows], centroids, 1)[1][:, 0]
            yield
        counts = np.bincount(nearest, minlength=len(centroids))
        shares = (1 / counts[nearest]).astype(np.float32), (nearest, np.arange(len(points)))
        means = sparse.csr_array(shares, (len(centroids), len(points))) @ points
        centroids = np.where(counts[:, None] > 0, means, centroids)
        if spherical:
            faiss.normalize_L2(centroids)
    return centroids


def _slices(count: int) -> list[slice]:
    return [slice(start, start + _STEP_POINTS) for start in range(0, count, _STEP_POINTS)]
