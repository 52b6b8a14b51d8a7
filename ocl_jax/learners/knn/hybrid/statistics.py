"""Class means as of any recent sample, and the metric in which classes are round.

The covariance is refreshed each time the memory has grown by an eighth. A small change keeps it
until then, and the save that erases brings that on.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ocl_jax.learners.scaler import running_sums
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage.plain import State

_CHUNK = 8192
_LEAST_SHRINKAGE = 0.01
_STRENGTHS = np.array([1, 1 / 10])


@dataclasses.dataclass(frozen=True)
class ClassSums:
    """Sums by class of the living rows below `stop`.

    Sums of float16 vectors are exact in float64, so taking a row out leaves no trace of it. Each
    class has an array of its own, so a new value shares those that did not change.
    """

    dim: int
    stop: int
    sums: Mapping[int, np.ndarray]  # of the classes that have rows
    counts: Mapping[int, int]

    @classmethod
    def empty(cls, dim: int) -> "ClassSums":
        return cls(dim, 0, {}, {})

    @classmethod
    def from_plain(cls, state: State) -> "ClassSums":
        seen = np.flatnonzero(state["counts"]).tolist()
        sums = {code: state["sums"][code] for code in seen}
        counts = {code: int(state["counts"][code]) for code in seen}
        return cls(state["sums"].shape[1], state["stop"], sums, counts)

    def to_plain(self) -> State:
        sums, counts = self.of(np.arange(max(self.counts, default=0) + 1))
        return {"stop": self.stop, "sums": sums, "counts": counts}

    @property
    def seen(self) -> np.ndarray:
        return np.array(sorted(self.counts), np.int64)

    def of(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, dim) sums and (n,) counts of these classes."""
        zero, codes = np.zeros(self.dim), classes.tolist()
        sums = np.array([self.sums.get(code, zero) for code in codes]).reshape(-1, self.dim)
        return sums, np.array([self.counts.get(code, 0) for code in codes], np.int64)

    def means_of(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the float32 means and the counts of these classes."""
        sums, counts = self.of(classes)
        return _means(sums, counts), counts

    def up_to(self, log: SampleLog, stop: int) -> "ClassSums":
        """Return the sums of the samples below `stop`, if that is later."""
        if stop <= self.stop:
            return self
        ids = log.living(self.stop, stop)
        return dataclasses.replace(self, stop=stop).added(log, ids, log.labels[ids], 1)

    def without(self, log: SampleLog, ids: np.ndarray) -> "ClassSums":
        """Take out the samples `ids`."""
        return self.added(log, ids, log.labels[ids], -1)

    def relabelled(self, log: SampleLog, ids: np.ndarray, former: np.ndarray) -> "ClassSums":
        """Move the samples `ids` from their `former` classes to those that the log has now."""
        return self.added(log, ids, former, -1).added(log, ids, log.labels[ids], 1)

    def means_as_of(
        self, log: SampleLog, classes: np.ndarray, visible: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a table of means, its counts, and its row for each of (queries, m) classes.

        Query i counts the samples below `visible[i]`, which should lie shortly after `stop`.
        """
        rows = slice(self.stop, max(self.stop, visible.max()))
        wanted, places = np.unique(classes, return_inverse=True)
        ids = self.stop + np.flatnonzero(log.alive[rows] & np.isin(log.labels[rows], wanted))
        places = places.reshape(classes.shape)
        sums, counts = self.of(wanted)
        if not len(ids):
            return _means(sums, counts), counts, places
        # Each later sample adds a row to the table: its class's mean just after it came.
        keys = np.sort(log.labels[ids].astype(np.int64) << 32 | ids)
        labels = keys >> 32
        running = running_sums(log.vectors[keys & 0xFFFFFFFF].astype(np.float64))
        first = labels.searchsorted(labels)
        running -= np.where(first[:, None] > 0, running[first - 1], 0)
        before = wanted.searchsorted(labels)
        sums = np.concatenate([sums, sums[before] + running])
        counts = np.concatenate([counts, counts[before] + np.arange(len(keys)) - first + 1])
        # A query takes the row of the class's last sample that it may see, if there is one.
        latest = keys.searchsorted(classes.astype(np.int64) << 32 | visible[:, None]) - 1
        is_newer = (latest >= 0) & (labels[latest] == classes)
        places = np.where(is_newer, len(wanted) + latest, places)
        # Each row will be rotated onto the metric's axes, so unused ones are dropped.
        used, places = np.unique(places, return_inverse=True)
        return _means(sums[used], counts[used]), counts[used], places.reshape(classes.shape)

    def added(self, log: SampleLog, ids: np.ndarray, labels: np.ndarray, sign: int) -> "ClassSums":
        """Count the samples `ids` toward these `labels`; a `sign` of -1 takes them out."""
        sums, counts = dict(self.sums), dict(self.counts)
        counted = np.flatnonzero(ids < self.stop)
        for start in range(0, len(counted), _CHUNK):
            rows = counted[start : start + _CHUNK]
            rows = rows[np.argsort(labels[rows], kind="stable")]
            classes, firsts, sizes = np.unique(labels[rows], return_index=True, return_counts=True)
            totals = sign * np.add.reduceat(log.vectors[ids[rows]].astype(float), firsts)
            for label, total, size in zip(classes.tolist(), totals, sizes.tolist(), strict=True):
                sums[label] = sums.get(label, 0) + total
                counts[label] = counts.get(label, 0) + sign * size
                if not counts[label]:
                    del sums[label], counts[label]
        return ClassSums(self.dim, self.stop, sums, counts)


def _means(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.multiply(sums, 1 / np.maximum(counts, 1)[:, None], dtype=np.float32)


def second_moments(log: SampleLog, ids: np.ndarray) -> np.ndarray:
    """Return the sum of x x^T over the vectors of the samples `ids`."""
    total = np.zeros((log.dim, log.dim))
    for start in range(0, len(ids), _CHUNK):
        vectors = log.vectors[ids[start : start + _CHUNK]].astype(np.float64)
        total += vectors.T @ vectors
    return total


class Metric(NamedTuple):
    """The within-class covariance by its axes, at two strengths of shrinkage toward a sphere.

    The stronger is as if by `dim` more samples, and fades as data come. Which suits a stream
    depends on its spectrum, so the blend gets both.
    """

    axes: np.ndarray  # (dim, dim), one a column
    precisions: np.ndarray  # (dim, strengths)
    shares: np.ndarray  # (strengths,): the weight of one sample in the covariance

    @classmethod
    def fit(cls, moments: np.ndarray, classes: ClassSums) -> "Metric":
        dim, (sums, counts) = len(moments), classes.of(classes.seen)
        scatter, axes = np.linalg.eigh(moments - (sums / counts[:, None]).T @ sums)
        scatter, freedom = np.maximum(scatter, 0), counts.sum() - len(counts)
        # As if one more sample lay far from its class's mean, in case each class is one point.
        variance = (scatter.sum() + 0.5) / (freedom + 1) / dim
        shrinkages = max(dim / (dim + freedom), _LEAST_SHRINKAGE) * _STRENGTHS
        shares = (1 - shrinkages) / max(freedom, 1)
        precisions = 1 / (shares * scatter[:, None] + shrinkages * variance)
        return cls(axes.astype(np.float32), precisions.astype(np.float32), shares)
