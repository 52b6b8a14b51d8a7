"""Whether a query is of something new, from its distance d to the nearest sample.

There are two guesses at the share of known things that lie farther out than the query:

    prior       falls as d nears the distance at which unrelated inputs lie from this memory
    evidence    the share of stored samples, each left out, whose score is above the query's

    score = d * d / (the distance to the nearest other class)
    novelty = 1 - prior^w * evidence^(1 - w)

The prior's weight w is 1 while the nearest class has one sample, and falls as that class grows.
So in the end up to about 5% of known things have a novelty above 0.95, whatever the features.

In a table of under 128 columns, unrelated inputs lie at the largest distance between two of its n
rows, times 1 + 12/n. A small memory is measured on its inputs as they came, before the scaler.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from data_pipelines.diagnostics.outliers import evenly_spaced
from ocl_jax.learners.knn.defaults import NARROWEST_NETWORK
from ocl_jax.learners.knn.near_copies import Bursts, LeftOut, Nearest
from ocl_jax.learners.knn.space import Space
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.settings import block_around

NEW = 0.95  # the novelty above which a thing is new
NEIGHBOURS = 32  # that each query must come with

# The prior: for a share of the unrelated distance, the share of known things that lie farther out.
_RATIOS, _PRIOR = (0, 0.3, 0.6, 0.81, 1, 2), (1, 0.6, 0.25, 1 - NEW, 0.002, 1e-6)
_USUAL_KNOWN = 0.65  # the most that the median known thing can be of that distance
_PRIOR_SAMPLES = 8  # the evidence that the prior is worth
_EVIDENCE_PER_SAMPLE = 4  # how much of it each further sample of the nearest class lets count
_LEFT_OUT = 512
_SHUFFLED = 16
_FEW_ROWS = 12
_SMALL_MEMORY = 128  # samples
_LONGEST_PERIOD = 2**16  # between calibrations
_SAMPLES_PER_CHANGE = 128  # a smaller share of changed samples hardly moves a rank


class Novelty(NamedTuple):
    """For each query, its novelty and the chance that it is of a known class."""

    values: np.ndarray
    known: np.ndarray


class Calibration(NamedTuple):
    """What a memory's own samples, and unrelated inputs, score against it."""

    bursts: Bursts
    left_out: LeftOut
    scores: np.ndarray  # of those samples
    unrelated_distance: float  # from a usual unrelated input to its nearest sample

    @classmethod
    def of(cls, space: Space, stop: int, unrelated: np.ndarray | None) -> "Calibration":
        """Measure the samples below `stop`, of which there must be some."""
        memory = space.memory
        living = memory.log.living(0, stop)
        ids = living[evenly_spaced(len(living), _LEFT_OUT)]
        bursts = Bursts.of(memory, stop)
        distance = max(_unrelated_distance(space, ids, stop, unrelated), 1e-9)
        left_out = bursts.leave_out(memory, ids, NEIGHBOURS)
        return cls(bursts, left_out, _scores(left_out.nearest), distance)

    def judge(self, memory: Memory, nearest: Nearest) -> Novelty:
        """Return the novelty of queries that have these `nearest` samples."""
        is_nearest_class = nearest.labels == nearest.labels[:, :1]
        rows = zip(nearest.ids, is_nearest_class, strict=True)
        sizes = [self.bursts.distinct(memory, ids[chosen]) for ids, chosen in rows]
        allowed = _EVIDENCE_PER_SAMPLE * (np.array(sizes) - 1)
        weight = _PRIOR_SAMPLES / (_PRIOR_SAMPLES + allowed.clip(0, self.left_out.weights.sum()))

        # Weak features put known things as far out as unrelated ones. The evidence shows that.
        own = self.left_out.nearest.distances[:, 0]
        widened = max(self.unrelated_distance, np.median(own) / _USUAL_KNOWN if len(own) else 0)
        ratios = nearest.distances[:, 0] / self.unrelated_distance**weight / widened ** (1 - weight)
        prior = np.exp(np.interp(ratios, _RATIOS, np.log(_PRIOR)))
        farther = prior**weight * self._share_above(_scores(nearest)) ** (1 - weight)

        # The chance is a half at the threshold. It rises more slowly while there is little
        # evidence, since a look-alike of another class may then pass for a known thing.
        steepness = 1 + 2 * (1 - weight) ** 4
        known = expit(steepness * np.log(np.maximum(farther, 1e-30) / (1 - NEW)))
        return Novelty(1 - farther, known)

    def _share_above(self, scores: np.ndarray) -> np.ndarray:
        """Interpolate between ranks, and approach 0 past the last, so that no two queries tie."""
        if not len(self.left_out.ids):
            return np.ones(len(scores))
        own = self.scores
        order = np.argsort(own)
        ranks = np.cumsum(np.append(0, self.left_out.weights[order]))
        below = np.interp(scores, np.append(0, own[order]), ranks)
        beyond = 1 - (own.max() / np.maximum(scores, own.max())) ** 2
        return 1 - (below + beyond) / (ranks[-1] + 1)


class Calibrator:
    """Keeps the latest calibration of one memory."""

    def __init__(self) -> None:
        self._moment: tuple[object, ...] = ()
        self._changes = 0  # forgettings and new labels, up to then
        self._calibration: Calibration | None = None

    def latest(self, log: SampleLog, space: Space, unrelated: np.ndarray | None) -> Calibration:
        """Calibrate a small memory at every change, and a large one at each eighth of growth.

        Args:
            log: The samples, of which some must be alive.
            space: The same samples, or a copy with ids of its own; see `Ranker.space`.
            unrelated: Inputs that show none of the things that a user would teach, if any.
        """
        stop = block_around(len(log), _LONGEST_PERIOD, smallest=1).start
        # Take every sample if there are few, or if forgetting has left few of those below `stop`.
        if len(space.memory) < max(_SMALL_MEMORY, 8 * (len(log) - stop)):
            stop = len(log)
        has_own_ids = space.memory.log is not log
        # The hash tells samples that took the ids of others, after those were rolled back.
        moment = (stop, log.hashes[stop - 1], has_own_ids, unrelated is None)
        changes = len(log.forgotten) + len(log.position.relabelled)
        is_changed = abs(changes - self._changes) > len(space.memory) // _SAMPLES_PER_CHANGE
        if self._calibration is None or moment != self._moment or is_changed:
            own_stop = len(log.living(0, stop)) if has_own_ids else stop
            self._calibration = Calibration.of(space, own_stop, unrelated)
            self._moment, self._changes = moment, changes
        return self._calibration


def _scores(nearest: Nearest) -> np.ndarray:
    """If all neighbours are of one class, the last stands in for the nearest of another."""
    labels, distances = nearest.labels, nearest.distances
    is_present = nearest.ids >= 0
    rival = np.where(is_present & (labels != labels[:, :1]), distances, np.inf).min(axis=1)
    last = np.where(is_present, distances, 0).max(axis=1)
    return distances[:, 0] ** 2 / np.minimum(rival, last)


def _unrelated_distance(
    space: Space, ids: np.ndarray, stop: int, unrelated: np.ndarray | None
) -> float:
    """Measure the `unrelated` inputs, or else the best stand-in among the samples `ids`."""
    memory = space.memory
    if unrelated is not None:
        vectors = space.vectors(unrelated)
    elif memory.log.dim >= NARROWEST_NETWORK:
        # With its columns shuffled, a network's row keeps its values and loses its meaning.
        rows = memory.log.take_vectors(np.resize(ids, _SHUFFLED)).astype(np.float32)
        vectors = np.random.default_rng(0).permuted(rows, axis=1)
    else:  # a narrow table: as far as any two rows lie apart, and more while few have shown that
        return float(memory.distances_among(ids).max()) * (1 + _FEW_ROWS / len(ids))
    found = memory.search(vectors, 1, np.full(len(vectors), stop))
    return float(np.median(1 - found.similarities))
