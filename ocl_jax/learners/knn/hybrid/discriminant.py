"""The model of a large memory: a linear discriminant, and a local fit among the neighbours.

Shapes: q queries, m candidates, d dimensions, and s strengths of shrinkage.

Rotated onto the metric's axes the precision is diagonal, so the squared distance from a query x to
a class mean u is the sum over axes of precision * (u - x)^2.

A stored sample z may be left out and predicted, and its own class must not count it. With n samples
in that class, and the residual r = u - z:

    the mean without z        u + r / (n - 1)
    the covariance without z  C - c r r^T, where c = (one sample's share of C) * n / (n - 1)

By Sherman and Morrison, with P the inverse of C, the distance across a gap g then grows by
c (g^T P r)^2 / (1 - c r^T P r).
"""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import numpy as np

from ocl_jax.learners.base import NONE
from ocl_jax.learners.knn.hybrid import members
from ocl_jax.learners.knn.hybrid.candidates import (
    Candidates,
    ClassModel,
    first_distinct,
)
from ocl_jax.learners.knn.hybrid.local_fit import local_fit
from ocl_jax.learners.knn.hybrid.members import RIDGE_UNIT, MemberScores, Nearby
from ocl_jax.learners.knn.hybrid.raw_inputs import RawInputs, is_sampled
from ocl_jax.learners.knn.hybrid.statistics import ClassSums, Metric, second_moments
from ocl_jax.learners.knn.ranker import Queries
from ocl_jax.learners.scaler import Array
from ocl_jax.learners.voting import vote
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.widening import widened
from ocl_jax.storage.plain import State

_MOST_SCANNED_CLASSES = 1024  # with more, only neighbours and recent labels propose candidates
FITTED_NEIGHBOURS = 16
_SAMPLES_PER_CHANGE = 256  # a change to a smaller share waits for the metric's next refit


class LeftOut(NamedTuple):
    """For queries that are stored samples, what it takes to leave each out of its own class."""

    is_own: Array  # (q, m): whether each candidate is its class
    sizes: Array  # (q, 1): n
    residuals: Array  # (q, d): r


class DiscriminantEvidence(NamedTuple):
    """What the discriminant knows of each query's candidates. It is a `ModelEvidence`."""

    queries: Array  # (q, d)
    neighbours: Array  # (q, 16, d) in half precision
    means: Array  # (rows, d): a table of class means
    places: Array  # (q, m): each candidate's row in it
    left_out: LeftOut | None

    def scores(
        self, metric: Metric, candidates: Array, nearby: Nearby
    ) -> tuple[MemberScores, MemberScores]:
        """Score by the nearest samples, the discriminant, and the local fit as member "ridge"."""
        is_present = nearby.is_present[:, :FITTED_NEIGHBOURS]
        weights = local_fit(self.queries, widened(self.neighbours), is_present)
        scores = members.of_nearest(nearby)
        scores |= members.of_discriminant(self.distances(metric), candidates != NONE)
        return scores | {"ridge": RIDGE_UNIT * members.shares(nearby, weights)}, {}

    def distances(self, metric: Metric) -> Array:
        """Return the (q, m, s) squared distances to the candidates' means."""
        xp = self.queries.__array_namespace__()
        growth = 0
        gaps = (self.means @ metric.axes)[self.places]  # (q, m, d)
        gaps -= (self.queries @ metric.axes)[:, None]
        if self.left_out is not None:
            is_own, sizes, residuals = self.left_out
            others = xp.maximum(sizes - 1, 1)
            residuals = (residuals @ metric.axes)[:, None]
            gaps += (is_own / others)[..., None] * residuals
            pull = (metric.shares * sizes / others)[:, None]
            remainder = xp.maximum(1 - pull * (residuals**2 @ metric.precisions), 1e-3)
            growth = pull * ((gaps * residuals) @ metric.precisions) ** 2 / remainder
        gaps *= gaps
        return gaps @ metric.precisions + growth


@dataclasses.dataclass(frozen=True)
class Discriminant(ClassModel):
    """Class means and a shared covariance, of the samples in complete blocks."""

    sums: ClassSums  # of the complete blocks
    lagged: ClassSums  # the same, `shift` samples earlier
    moments: np.ndarray  # (d, d): the sum of x x^T over the complete blocks
    metric: Metric
    # About a thousand raw inputs, to be left out and predicted. Test data goes through today's
    # scaler, so these must too. Stored vectors went through an older one, and would be too easy.
    kept: RawInputs
    metric_holds_forgotten: bool = False

    prior: ClassVar[dict[str, float]] = {
        "ridge": 0.0,
        "nearest": 1.0,
        "twin": 1.0,
        "broad_vote": 0.5,
        "discriminant": 0.5,
        "bold_discriminant": 0.5,
        **members.TIMED,
        "none": -6.0,
    }
    pull: ClassVar[float] = 2

    @classmethod
    def of(cls, log: SampleLog, stop: int, lagged_stop: int, kept: RawInputs) -> "Discriminant":
        """Return the discriminant of the living samples below `stop`."""
        sums, lagged = (ClassSums.empty(log.dim).up_to(log, end) for end in (stop, lagged_stop))
        moments = second_moments(log, log.living(0, stop))
        return cls(sums, lagged, moments, Metric.fit(moments, sums), _thinned(kept, log))

    @classmethod
    def from_plain(cls, stored: State, kept: RawInputs) -> "Discriminant":
        """Undo `to_plain`."""
        sums = ClassSums.from_plain(stored["sums"])
        lagged = ClassSums.from_plain(stored["lagged"])
        metric = Metric(**stored["metric"])
        return cls(sums, lagged, stored["moments"], metric, kept, stored["metric_holds_forgotten"])

    def to_plain(self) -> State:
        return {
            "sums": self.sums.to_plain(),
            "lagged": self.lagged.to_plain(),
            "moments": self.moments,
            "metric": self.metric._asdict(),
            "metric_holds_forgotten": self.metric_holds_forgotten,
        }

    def candidates(
        self,
        log: SampleLog,
        queries: Queries,
        proposed: list[np.ndarray],
        horizon: int | None,
        left_out: np.ndarray | None,
    ) -> Candidates:
        vectors = queries.vectors
        ids = queries.found.ids
        labels = log.labels_of(ids)
        by_votes = vote(labels, labels.shape[1], 3).classes
        candidates = first_distinct(*proposed, by_votes, self._nearest_means(vectors), labels)
        # Only a replay looks back past the last block's end.
        sums = self.sums if queries.visible.min() >= self.sums.stop else self.lagged
        means, sizes, places = sums.means_as_of(log, np.maximum(candidates, 0), queries.visible)
        counts = sizes[places]
        correction = None
        if left_out is not None:
            own_classes = log.labels[left_out]
            own_means, own_sizes = sums.means_of(own_classes)
            is_own = candidates == own_classes[:, None]
            correction = LeftOut(is_own, own_sizes[:, None], own_means - log.vectors[left_out])
            counts = counts - is_own
        neighbours = log.take_vectors(ids[:, :FITTED_NEIGHBOURS])
        evidence = DiscriminantEvidence(vectors, neighbours, means, places, correction)
        return Candidates(candidates, counts, len(self.sums.counts), evidence, self.metric)

    def observe(self, ids: np.ndarray, inputs: np.ndarray) -> "Discriminant":
        wanted = is_sampled(ids, ids + 1)
        return dataclasses.replace(self, kept=self.kept.joined(ids[wanted], inputs[wanted]))

    def up_to(self, log: SampleLog, stop: int, shift: int) -> "Discriminant":
        """Take in the samples below `stop`, but leave the metric as it is."""
        moments = self.moments + second_moments(log, log.living(self.sums.stop, stop))
        lagged = self.lagged.up_to(log, stop - shift) if shift else self.lagged
        sums = self.sums.up_to(log, stop)
        return dataclasses.replace(self, sums=sums, lagged=lagged, moments=moments)

    def refitted(self, log: SampleLog) -> "Discriminant":
        """Return it with the metric of its present statistics."""
        metric = Metric.fit(self.moments, self.sums)
        return Discriminant(self.sums, self.lagged, self.moments, metric, _thinned(self.kept, log))

    def forget(self, log: SampleLog, ids: np.ndarray) -> "Discriminant":
        moments = self.moments - second_moments(log, ids[ids < self.sums.stop])
        sums, lagged = self.sums.without(log, ids), self.lagged.without(log, ids)
        kept = self.kept[log.alive[self.kept.ids]]
        is_in_metric = self.metric_holds_forgotten or bool((ids < self.sums.stop).any())
        model = Discriminant(sums, lagged, moments, self.metric, kept, is_in_metric)
        return model.refitted(log) if _moves_metric(log, ids) else model

    def relabel(self, log: SampleLog, ids: np.ndarray, former: np.ndarray) -> "Discriminant":
        sums, lagged = (each.relabelled(log, ids, former) for each in (self.sums, self.lagged))
        model = dataclasses.replace(self, sums=sums, lagged=lagged)
        return model.refitted(log) if _moves_metric(log, ids) else model

    def recount(self, log: SampleLog) -> "Discriminant":
        return self.of(log, self.sums.stop, self.lagged.stop, self.kept)

    def living_classes(self, log: SampleLog) -> np.ndarray:
        return np.union1d(self.sums.seen, log.labels[log.living(self.sums.stop)])

    @functools.cached_property
    def _rotated_means(self) -> np.ndarray:
        """The (classes, d) means along the metric's axes."""
        return self.sums.means_of(self.sums.seen)[0] @ self.metric.axes

    def _nearest_means(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (q, 5) classes whose means are nearest under the metric."""
        if not 0 < len(self.sums.counts) <= _MOST_SCANNED_CLASSES:
            return np.empty((len(vectors), 0), np.int64)
        seen, axes, means = self.sums.seen, self.metric.axes, self._rotated_means
        weighted = means * self.metric.precisions[:, 0]
        products = np.linalg.multi_dot([vectors, axes, weighted.T])
        # The query's own length is the same for every class, so it is left out.
        distances = (means * weighted).sum(axis=1) / 2 - products
        return seen[np.argpartition(distances, min(len(seen), 5) - 1, axis=1)[:, :5]]


def _moves_metric(log: SampleLog, ids: np.ndarray) -> bool:
    """Tell whether a change to `ids` is worth a refit now, which takes the cube of the width."""
    return len(ids) * _SAMPLES_PER_CHANGE >= len(log) - len(log.forgotten)


def _thinned(kept: RawInputs, log: SampleLog) -> RawInputs:
    return kept[log.alive[kept.ids] & is_sampled(kept.ids, len(log))]
