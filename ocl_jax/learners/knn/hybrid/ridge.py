"""The model of a small memory: exact kernel ridge regression on every sample.

It takes inputs as they came. The log's vectors would not do: each was scaled by the statistics of
its own time, which among the first samples, or class by class, have little in common.

The inputs are centred and, for the cosine, normalised. With `scale`, columns are standardised if
the metric is Euclidean or a few hold most of the variance. A change to under a 128th of the samples
keeps the centre, which without `scale` is rounded so that it cannot give a sample back.
"""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import logsumexp

from ocl_jax.learners.base import NONE
from ocl_jax.learners.knn.hybrid import kernel, members
from ocl_jax.learners.knn.hybrid.candidates import (
    CANDIDATES,
    Candidates,
    ClassModel,
    first_distinct,
)
from ocl_jax.learners.knn.hybrid.kernel import Band
from ocl_jax.learners.knn.hybrid.members import RIDGE_UNIT, MemberScores, Nearby
from ocl_jax.learners.knn.hybrid.raw_inputs import RawInputs
from ocl_jax.learners.knn.input_transform import LARGEST_FITTED_AGAIN, InputTransform
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.ranker import Queries
from ocl_jax.learners.knn.space import Space
from ocl_jax.learners.scaler import Array
from ocl_jax.memory import neighbours
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage.plain import State

OPENING = 32  # with fewer samples, each query has a transform fitted on all before it
_NEIGHBOURS = 32
_SAMPLES_PER_REMOVAL = 128  # to take out a larger share, solving again is quicker
_AMPLE_CLASS = 64  # samples; more of them hardly raise its fit
_CAUTION = 0.7  # with no stream to learn from, few samples need this to be calibrated
_GRAIN = 2.0**-16  # fits are rounded to this, so that the batching of their sums leaves no trace


class Solution(NamedTuple):
    """The solved regression: how inputs become points, and the inverse factor of their kernel."""

    transform: InputTransform
    transform_ids: np.ndarray  # of the samples that it was fitted on; empty if it was kept
    ids: np.ndarray  # of all its samples
    bands: tuple[Band, ...]


class SampleWeights(NamedTuple):
    """Each stored sample's weight in the fit of each query. Both arrays are (q, samples)."""

    weights: np.ndarray
    similarities: np.ndarray  # -inf for a sample that the query may not see


class ByClass(NamedTuple):
    """A fit summed by class. All but `classes` are (q, classes)."""

    classes: np.ndarray
    fits: np.ndarray
    counts: np.ndarray  # of the samples that the query may see
    similarities: np.ndarray  # their mean


class RidgeEvidence(NamedTuple):
    """What the ridge knows of each query's m candidates. It is a `ModelEvidence`."""

    fits: Array  # (q, m)
    rest: Array  # (q,): the fit of "none of these"
    means: Array  # (q, m): the mean similarity to each class
    labels: Array  # (q, k) of the nearest inputs
    similarities: Array  # (q, k)

    def scores(
        self, parameters: None, candidates: Array, nearby: Nearby
    ) -> tuple[MemberScores, MemberScores]:
        """Score by the ridge's fit, and by the mean similarity, which noisy labels upset less."""
        scores = members.of_nearest(Nearby.of(candidates, self.labels, self.similarities))
        scores |= {"ridge": RIDGE_UNIT * self.fits, "class_mean": RIDGE_UNIT * self.means}
        return scores, {"ridge": RIDGE_UNIT * self.rest}


@dataclasses.dataclass(frozen=True)
class Ridge(ClassModel):
    """Kernel ridge regression. It is solved on first use, going on from an earlier solution."""

    options: Options
    kept: RawInputs  # of every living sample
    transform_rows: int = OPENING  # how many of the first the input transform is fitted on
    kept_transform: InputTransform | None = None  # if some of those have been forgotten since
    earlier: Solution | None = None  # for other samples, and perhaps another transform

    prior: ClassVar[dict[str, float]] = {
        "ridge": 1.0,
        "class_mean": 0.0,
        "twin": 1.0,
        "broad_vote": 0.0,  # of the index's neighbours, in case the scaler suits the data better
        **members.TIMED,
        "none": 0.0,
    }
    pull: ClassVar[float] = 8

    @functools.cached_property
    def solution(self) -> Solution:
        """The solution for all the samples, of which there must be some."""
        transform, ids = self._transform(), self.kept.ids
        bands: tuple[Band, ...] = ()
        if self.earlier and self.earlier.transform.equals(transform):
            gone = np.flatnonzero(~np.isin(self.earlier.ids, ids))
            if len(gone) <= len(ids) // _SAMPLES_PER_REMOVAL:
                bands = functools.reduce(kernel.without, gone[::-1].tolist(), self.earlier.bands)
        solved = sum(len(band.points) for band in bands)
        points = transform(self.kept.inputs[solved:])
        return Solution(transform, self._transform_ids(), ids, kernel.extended(bands, points))

    def _transform(self) -> InputTransform:
        if self.kept_transform:
            return self.kept_transform
        latest = vars(self).get("solution", self.earlier)
        if latest and np.array_equal(latest.transform_ids, self._transform_ids()):
            return latest.transform
        return InputTransform.fit(self.kept.inputs[: self.transform_rows], self.options)

    def _transform_ids(self) -> np.ndarray:
        return self.kept.ids[: 0 if self.kept_transform else self.transform_rows]

    def going_on_from(self, other: "Ridge") -> "Ridge":
        """Return this ridge with the latest solution of an `other`, which is not solved for it."""
        return dataclasses.replace(self, earlier=vars(other).get("solution", other.earlier))

    def fit(self, inputs: np.ndarray, visible: np.ndarray) -> SampleWeights:
        """Fit each of the `inputs` on the samples below its `visible`."""
        seen = self.kept.ids.searchsorted(visible)
        shape = (len(inputs), len(self.kept.ids))
        fit = SampleWeights(np.zeros(shape), np.full(shape, -np.inf))
        # Within the opening each query has a ridge of its own. All later ones share this one.
        sizes = np.minimum(seen, OPENING)
        for size in np.unique(sizes[sizes > 0]):
            rows = sizes == size
            ridge = self if size == OPENING else Ridge(self.options, self.kept[:size])
            transform, bands = ridge.solution.transform, ridge.solution.bands
            logs = kernel.log_kernel(transform(inputs[rows]), bands)
            columns = slice(logs.shape[1])
            fit.weights[rows, columns] = kernel.weights(kernel.exponential(logs), bands, seen[rows])
            is_seen = np.arange(logs.shape[1]) < seen[rows, None]
            fit.similarities[rows, columns] = np.where(is_seen, 1 + logs, -np.inf)
        return fit

    def fit_left_out(self, ids: np.ndarray) -> SampleWeights:
        """Fit each of the stored samples `ids` on the others."""
        transform, bands = self.solution.transform, self.solution.bands
        places = self.kept.ids.searchsorted(ids)
        logs = kernel.log_kernel(transform(self.kept.inputs[places]), bands)
        logs[np.arange(len(ids)), places] = -np.inf
        return SampleWeights(kernel.own_weights(places, bands), 1 + logs)

    def by_class(self, log: SampleLog, fit: SampleWeights) -> ByClass:
        """Sum the `fit` over each class's samples."""
        labels = log.labels[self.kept.ids]
        is_seen = fit.similarities > -np.inf
        order = np.argsort(labels, kind="stable")
        classes, starts = np.unique(labels[order], return_index=True)

        def total(values: np.ndarray) -> np.ndarray:
            sums = np.add.reduceat(values.take(order, axis=1), starts, axis=1, dtype=np.float64)
            return np.round(sums / _GRAIN) * _GRAIN

        counts = total(is_seen)
        means = total(np.where(is_seen, fit.similarities, 0)) / np.maximum(counts, 1)
        return ByClass(classes, total(fit.weights), counts, np.maximum(means, -3))

    def unscaled_space(self, log: SampleLog) -> Space:
        """Return `Space.unscaled`, which is made once."""
        relabelled = len(log.position.relabelled)
        if relabelled not in self._spaces:
            self._spaces.clear()
            self._spaces[relabelled] = Space.unscaled(log, self.kept.inputs, self.options)
        return self._spaces[relabelled]

    @functools.cached_property
    def _spaces(self) -> dict[int, Space]:
        """The latest space, by the count of relabellings. Any other change makes a new ridge."""
        return {}

    def candidates(
        self,
        log: SampleLog,
        queries: Queries,
        proposed: list[np.ndarray],
        horizon: int | None,
        left_out: np.ndarray | None,
    ) -> Candidates:
        if left_out is None:
            assert queries.inputs is not None
            fit = self.fit(queries.inputs, queries.visible)
        else:
            fit = self.fit_left_out(left_out)
        classes, fits, counts, means = self.by_class(log, fit)
        is_known = counts > 0
        if horizon is None:
            fits = _CAUTION * _regardless_of_size(fits, counts)
        order = np.argsort(np.where(is_known, -fits, np.inf), axis=1, kind="stable")
        best = np.take_along_axis(np.where(is_known, classes, NONE), order[:, :CANDIDATES], 1)
        found = self._nearest(fit)
        labels = log.labels_of(found.ids)
        candidates = first_distinct(*proposed, labels[:, :1], best)
        # "None of these" is the other classes together, and an unseen one, whose fit is 0.
        is_other = is_known & (candidates[:, :, None] != classes).all(axis=1)
        others = np.column_stack([np.where(is_other, fits, -np.inf), np.zeros(len(fits))])
        rest = logsumexp(RIDGE_UNIT * others, axis=1) / RIDGE_UNIT
        places = np.arange(len(fits))[:, None], classes.searchsorted(candidates)
        evidence = RidgeEvidence(fits[places], rest, means[places], labels, found.similarities)
        return Candidates(candidates, counts[places], is_known.sum(axis=1), evidence)

    def observe(self, ids: np.ndarray, inputs: np.ndarray) -> "Ridge":
        return dataclasses.replace(self, kept=self.kept.joined(ids, inputs)).going_on_from(self)

    def recount(self, log: SampleLog) -> "Ridge":
        """Start again from the living samples, with a transform fitted on them all."""
        kept = self.kept[log.alive[self.kept.ids]]
        return Ridge(self.options, kept, max(len(kept.ids), OPENING))

    def forget(self, log: SampleLog, ids: np.ndarray) -> "Ridge":
        """Start again, unless the ridge is large and loses little. Then its transform is kept."""
        kept = self.kept[log.alive[self.kept.ids]]
        is_large = min(self.transform_rows, len(kept.ids)) > LARGEST_FITTED_AGAIN
        if not is_large or len(ids) > len(kept.ids) // _SAMPLES_PER_REMOVAL:
            return self.recount(log)
        return Ridge(self.options, kept, self.transform_rows, self._transform()).going_on_from(self)

    def relabel(self, log: SampleLog, ids: np.ndarray, former: np.ndarray) -> "Ridge":
        """Change nothing, since labels are read from the log."""
        return self

    def living_classes(self, log: SampleLog) -> np.ndarray:
        return np.unique(log.labels[self.kept.ids])

    def to_plain(self) -> State:
        transform = self.kept_transform and vars(self.kept_transform)
        return {"transform_rows": self.transform_rows, "transform": transform}

    @classmethod
    def from_plain(cls, stored: State, kept: RawInputs, options: Options) -> "Ridge":
        """Undo `to_plain`."""
        transform = stored["transform"] and InputTransform(**stored["transform"])
        return cls(options, kept, stored["transform_rows"], transform)

    def _nearest(self, fit: SampleWeights) -> neighbours.Neighbours:
        ids = np.where(fit.similarities > -np.inf, self.kept.ids, -1)
        return neighbours.unpack(
            neighbours.best(_NEIGHBOURS, neighbours.pack(fit.similarities, ids))
        )


def _regardless_of_size(fits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Even out (q, classes) fits, which grow with about the root of a class's size.

    In a stream, a large class is also a likely one. Elsewhere it was only photographed more.
    """
    factors = 1 / np.sqrt(np.minimum(counts, _AMPLE_CLASS) + 0.5)
    # The fits keep their sum, so classes of one size keep their ratios and their scale.
    claims = np.maximum(fits, 0) + _GRAIN * (counts > 0)
    usual = (factors * claims).sum(axis=1) / np.maximum(claims.sum(axis=1), _GRAIN)
    return fits * factors / np.maximum(usual, _GRAIN)[:, None]
