"""The ranker: the rule that turns a query's neighbours into classes."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ocl_jax.learners.base import Cost, Ranking, State, Task
from ocl_jax.learners.knn.near_copies import LeftOut, Nearest
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.space import Space
from ocl_jax.learners.scaler import Scaler
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.memory.search_width import sample_block

RankerState = Any  # what a ranker has learned. It is never changed in place


class Queries(NamedTuple):
    """Samples to rank, with their neighbours."""

    vectors: np.ndarray  # (n, dim); see `Options.vectors`
    visible: np.ndarray  # (n,): query i knows only the samples whose id is below `visible[i]`
    found: Neighbours
    inputs: np.ndarray | None = None  # the features before the scaler; the log does not keep them


@dataclasses.dataclass(frozen=True)
class History:
    """The samples so far and their scaler, from which a ranker tunes itself."""

    memory: Memory
    scaler: Scaler
    options: Options

    @property
    def log(self) -> SampleLog:
        return self.memory.log

    def vectors(self, features: np.ndarray) -> np.ndarray:
        """Return the vector that each row of `features` would get if it came next."""
        return self.options.vectors(self.scaler.scale(features))

    def steps_to_replay(self, block: range, share: float) -> np.ndarray:
        """Return a seeded `share` of the ids in `block`."""
        # The further 1 makes this draw independent of the one that checks the search width.
        return sample_block(block, share, self.options.seed, 1)

    def replay(
        self, ids: np.ndarray, visible: np.ndarray, k: int, breadth: int = 1
    ) -> tuple[np.ndarray, Queries]:
        """Search again for the stored samples `ids`, as of the moments `visible`.

        Returns their ids and queries, without the samples that say nothing about the ranker: those
        that are forgotten, and those that an earlier copy answered.
        """
        usable = self.log.alive[ids]
        if self.options.exact_match:
            usable &= self.memory.find_copies(self.log.hashes[ids], visible) < 0
        ids, visible = ids[usable], visible[usable]
        vectors = self.log.vectors[ids].astype(np.float32)
        return ids, Queries(vectors, visible, self.memory.search(vectors, k, visible, breadth))


@dataclasses.dataclass(frozen=True)
class Ranker(abc.ABC):
    """Fixed settings, which are its fields, and pure functions of a `RankerState` and the log."""

    breadth: ClassVar[int] = 1  # how many times wider than usual an approximate index must search

    @abc.abstractmethod
    def init(self, options: Options) -> RankerState:
        """Return the state before any sample."""

    @abc.abstractmethod
    def neighbours_needed(self, state: RankerState, top: int) -> int:
        """Return how many neighbours it takes to rank `top` classes."""

    @abc.abstractmethod
    def rank(
        self, state: RankerState, memory: Memory, queries: Queries, horizon: int | None, top: int
    ) -> Ranking:
        """Rank at least `top` classes for each of the `queries`, which lie `horizon` ahead."""

    @abc.abstractmethod
    def confidence(
        self, state: RankerState, ranking: Ranking, nearest: Nearest, left_out: LeftOut
    ) -> np.ndarray:
        """Return the chance that each row's first class is right, if it is of a known class.

        The queries have these `nearest` samples. `left_out` shows how stored samples fare.
        """

    @abc.abstractmethod
    def tune(self, state: RankerState, history: History, block: range) -> RankerState:
        """Learn from the samples of a `block` that has just filled."""

    @abc.abstractmethod
    def to_plain(self, state: RankerState) -> State:
        """Return the state as a checkpoint holds it."""

    @abc.abstractmethod
    def from_plain(self, stored: State, history: History) -> RankerState:
        """Undo `to_plain`."""

    # The rest matter only to a ranker that has a model of the samples, beside the log.

    def for_task(self, task: Task) -> Self:
        """Return this ranker with the settings that a run's `task` decides."""
        return self

    def observe(self, state: RankerState, ids: np.ndarray, inputs: np.ndarray) -> RankerState:
        """See the features of new samples as they came, before the scaler."""
        return state

    def forget(self, state: RankerState, log: SampleLog, ids: np.ndarray) -> RankerState:
        """Take out the samples `ids`, which the log has just forgotten."""
        return state

    def relabel(
        self, state: RankerState, log: SampleLog, ids: np.ndarray, former: np.ndarray
    ) -> RankerState:
        """Follow the samples `ids`, whose labels the log has just changed from `former`."""
        return state

    def recount(self, state: RankerState, log: SampleLog) -> RankerState:
        """Count the living samples afresh, after others were lost together with their vectors."""
        return state

    def without_traces(self, state: RankerState, log: SampleLog) -> RankerState:
        """Fit again whatever `forget` has left with a share of the forgotten samples."""
        return state

    def reusing(self, state: RankerState, earlier: RankerState) -> RankerState:
        """Give a `state` that was just read whatever an `earlier` one has computed for it."""
        return state

    def work_ahead(self, state: RankerState, history: History, ids: np.ndarray) -> RankerState:
        """Do the samples `ids`' share of work that a later `tune` needs. It changes no result."""
        return state

    def space(self, state: RankerState, history: History) -> Space:
        """Return the space whose distances best tell known things from new ones."""
        opening, log = history.scaler.opening, history.log
        if history.options.scale and opening is not None and len(opening) == len(log):
            return Space.unscaled(log, opening[log.alive], history.options)
        return Space(history.memory, history.vectors)

    def cost(self, options: Options, samples: int, classes: int) -> Cost:
        """Return what it costs to learn that many `samples` and `classes`, searching aside."""
        return Cost.of(options.held(samples) * options.dim, 0, 0.0)

    def diagnostics(self, state: RankerState) -> State:
        """Return values worth logging."""
        return {}
