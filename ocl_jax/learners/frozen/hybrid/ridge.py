"""The model of a small memory: exact kernel ridge regression on every sample.

It takes inputs as they came. The log's vectors would not do: each was scaled by the statistics of
its own time, which among the first samples, or class by class, have little in common.
"""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import logsumexp

from ocl_jax.learners.base import NONE, Cost
from ocl_jax.learners.frozen.hybrid import kernel, members, panel
from ocl_jax.learners.frozen.hybrid.kernel import Band, Frame
from ocl_jax.learners.frozen.hybrid.members import RIDGE_UNIT, Nearby, Scores
from ocl_jax.learners.frozen.hybrid.raw_inputs import RawInputs
from ocl_jax.learners.frozen.scaler import Array, normalise
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.ranker import Queries
from ocl_jax.memory import neighbours
from ocl_jax.memory.log import SampleLog
from ocl_jax.storage.plain import State

OPENING = 32  # with fewer samples, each query has a frame of all those before it
_NEIGHBOURS = 32
_GRAIN = 2.0**-16  # fits are rounded to this, so that the batching of their sums leaves no trace


class Solution(NamedTuple):
    """All that is derived from the inputs."""

    frame: Frame
    bands: tuple[Band, ...]


class Fit(NamedTuple):
    """(q, samples) arrays."""

    weights: np.ndarray
    similarities: np.ndarray  # -inf for a sample that the query may not see


class ByClass(NamedTuple):
    """The classes, and (q, classes) arrays."""

    classes: np.ndarray
    fits: np.ndarray
    counts: np.ndarray  # of the samples that the query may see
    similarities: np.ndarray  # their mean


class Evidence(NamedTuple):
    """A `decision.ModelEvidence`."""

    fits: Array  # (q, m)
    rest: Array  # (q,): the fit of "none of these"
    means: Array  # (q, m): the mean similarity to each class
    labels: Array  # (q, k) of the nearest inputs
    similarities: Array  # (q, k)

    def scores(self, parameters: None, candidates: Array, nearby: Nearby) -> tuple[Scores, Scores]:
        """Noisy labels mislead a class's mean similarity less than they do the ridge."""
        scores = members.of_nearest(Nearby.of(candidates, self.labels, self.similarities))
        scores |= {"ridge": RIDGE_UNIT * self.fits, "class_mean": RIDGE_UNIT * self.means}
        return scores, {"ridge": RIDGE_UNIT * self.rest}


@dataclasses.dataclass(frozen=True)
class Ridge:
    """A `panel.Model`. The solution is worked out on first use, from where an earlier one ended."""

    options: Options
    kept: RawInputs  # of every living sample
    framed: int = OPENING  # how many of them set the frame
    begun: Solution | None = None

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
        """That of all the samples, of which there must be some."""
        inputs = self.kept.inputs
        frame, bands = self.begun or (Frame.fit(inputs[: self.framed], self.options), ())
        done = sum(len(band.points) for band in bands)
        return Solution(frame, kernel.extended(bands, frame(inputs[done:])))

    def fit(self, inputs: np.ndarray, visible: np.ndarray) -> Fit:
        """Fit each of the `inputs` on the samples below its `visible`."""
        seen, shape = self.kept.ids.searchsorted(visible), (len(inputs), len(self.kept.ids))
        fit, frames = Fit(np.zeros(shape), np.full(shape, -np.inf)), np.minimum(seen, OPENING)
        for count in np.unique(frames[frames > 0]):
            rows = frames == count
            ridge = self if count == OPENING else Ridge(self.options, self.kept[:count])
            frame, bands = ridge.solution
            logs = kernel.log_kernel(frame(inputs[rows]), bands)
            columns = slice(logs.shape[1])
            fit.weights[rows, columns] = kernel.weights(kernel.exponential(logs), bands, seen[rows])
            is_seen = np.arange(logs.shape[1]) < seen[rows, None]
            fit.similarities[rows, columns] = np.where(is_seen, 1 + logs, -np.inf)
        return fit

    def fit_own(self, ids: np.ndarray, stop: int) -> Fit:
        """Fit each of the samples `ids` on the others below `stop`."""
        (frame, bands), kept = self.solution, self.kept
        places, seen = kept.ids.searchsorted(ids), int(kept.ids.searchsorted(stop))
        logs = kernel.log_kernel(frame(kept.inputs[places]), bands)
        logs[:, seen:] = logs[np.arange(len(ids)), places] = -np.inf
        return Fit(kernel.own_weights(places, bands, seen), 1 + logs)

    def by_class(self, log: SampleLog, fit: Fit) -> ByClass:
        """Sum the `fit` over each class's samples."""
        labels, is_seen = log.labels[self.kept.ids], fit.similarities > -np.inf
        order = np.argsort(labels, kind="stable")
        classes, starts = np.unique(labels[order], return_index=True)

        def total(values: np.ndarray) -> np.ndarray:
            sums = np.add.reduceat(values.take(order, axis=1), starts, 1, np.float64)
            return np.round(sums / _GRAIN) * _GRAIN

        counts = total(is_seen)
        means = total(np.where(is_seen, fit.similarities, 0)) / np.maximum(counts, 1)
        return ByClass(classes, total(fit.weights), counts, np.maximum(means, -3))

    def strangeness(self, log: SampleLog, inputs: np.ndarray) -> np.ndarray:
        """See `novelty.Regression`."""
        return self._strangeness(log, inputs, self.fit(inputs, np.full(len(inputs), len(log))))

    def own_strangeness(self, log: SampleLog, ids: np.ndarray, stop: int) -> np.ndarray:
        """See `novelty.Regression`."""
        inputs = self.kept.inputs[self.kept.ids.searchsorted(ids)]
        return self._strangeness(log, inputs, self.fit_own(ids, stop))

    def examine(
        self,
        log: SampleLog,
        queries: Queries,
        proposed: list[np.ndarray],
        own_ids: np.ndarray | None,
    ) -> panel.Findings:
        """See `panel.Model`."""
        if own_ids is None:
            assert queries.inputs is not None
            fit = self.fit(queries.inputs, queries.visible)
        else:
            fit = self.fit_own(own_ids, len(log))
        classes, fits, counts, means = self.by_class(log, fit)
        is_known = counts > 0
        order = np.argsort(np.where(is_known, -fits, np.inf), axis=1, kind="stable")
        best = np.take_along_axis(
            np.where(is_known, classes, NONE), order[:, : panel.CANDIDATES], 1
        )
        found = self._nearest(fit)
        labels = log.labels_of(found.ids)
        candidates = panel.distinct(*proposed, labels[:, :1], best)
        # "None of these" is the other classes together, and an unseen one, whose fit is 0.
        is_other = is_known & (candidates[:, :, None] != classes).all(axis=1)
        others = np.column_stack([np.where(is_other, fits, -np.inf), np.zeros(len(fits))])
        rest = logsumexp(RIDGE_UNIT * others, axis=1) / RIDGE_UNIT
        places = np.arange(len(fits))[:, None], classes.searchsorted(candidates)
        evidence = Evidence(fits[places], rest, means[places], labels, found.similarities)
        return panel.Findings(candidates, counts[places], is_known.sum(axis=1), evidence)

    def offered(self, ids: np.ndarray, inputs: np.ndarray) -> "Ridge":
        """See `panel.Model`."""
        is_framed = len(self.kept.ids) >= self.framed
        begun = vars(self).get("solution", self.begun) if is_framed else None
        return Ridge(self.options, self.kept.joined(ids, inputs), self.framed, begun)

    def recounted(self, log: SampleLog) -> "Ridge":
        """Start again from the living samples, with a frame of them all."""
        kept = self.kept[log.alive[self.kept.ids]]
        return Ridge(self.options, kept, max(len(kept.ids), OPENING))

    def without(self, log: SampleLog, ids: np.ndarray) -> "Ridge":
        """See `panel.Model`."""
        return self.recounted(log)

    def relabelled(self, log: SampleLog, ids: np.ndarray, former: np.ndarray) -> "Ridge":
        """Labels are read from the log."""
        return self

    def living_classes(self, log: SampleLog) -> np.ndarray:
        """See `panel.Model`."""
        return np.unique(log.labels[self.kept.ids])

    def cost(self, log: SampleLog) -> Cost:
        """A step takes one row of the kernel and two products with W."""
        held, dim = self.kept.inputs.shape
        flops = 2.0 * held * (dim + held) * (len(log) - held / 2)
        return Cost(held * (held + 1) // 2, 0, held * (12 * dim + 4 * held), flops)

    def to_plain(self) -> State:
        """See `panel.Model`."""
        return {"keepsakes": vars(self.kept), "framed": self.framed}

    def _strangeness(self, log: SampleLog, inputs: np.ndarray, fit: Fit) -> np.ndarray:
        """Return the distance to the nearest sample, lessened as far as some class claims it."""
        similarities = fit.similarities
        if self.solution.frame.suits_plain_cosine:  # centring hides how far a query is from all
            cosines = normalise(inputs) @ normalise(self.kept.inputs).T
            similarities = np.where(similarities > -np.inf, cosines, -np.inf)
        distances = np.maximum(1 - similarities.max(axis=1), 0)
        return distances * np.exp(-3 * self.by_class(log, fit).fits.max(axis=1).clip(0, 1))

    def _nearest(self, fit: Fit) -> neighbours.Neighbours:
        ids = np.where(fit.similarities > -np.inf, self.kept.ids, -1)
        return neighbours.unpack(
            neighbours.best(_NEIGHBOURS, neighbours.pack(fit.similarities, ids))
        )
