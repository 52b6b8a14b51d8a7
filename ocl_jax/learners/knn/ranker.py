"""What a memory learner asks of the rule that turns neighbours into classes."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import numpy as np

from ocl_jax.learners.base import Cost, Ranking
from ocl_jax.learners.frozen.scaler import Scaler
from ocl_jax.learners.knn.options import Options
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.storage.plain import State

Tuning = Any  # a ranker's own state. It is never changed in place


class Queries(NamedTuple):
    vectors: np.ndarray  # (n, dim); see `Options.vectors`
    visible: np.ndarray  # (n,): query i knows the samples below `visible[i]`
    found: Neighbours
    inputs: np.ndarray | None = None  # before the scaler; a replay has none


@dataclasses.dataclass(frozen=True)
class Past:
    """What a ranker may consult to tune itself."""

    memory: Memory
    scaler: Scaler  # an empty one leaves features unscaled
    options: Options

    def vectors(self, features: np.ndarray) -> np.ndarray:
        return self.options.vectors(self.scaler.scale(features))

    def replay(
        self, ids: np.ndarray, visible: np.ndarray, k: int, breadth: int = 1
    ) -> tuple[np.ndarray, Queries]:
        """Ask again about stored samples; return those whose label was the ranker's to decide."""
        log = self.memory.log
        usable = log.alive[ids]
        if self.options.exact_match:
            usable &= self.memory.newest_copy(log.hashes[ids], visible) < 0
        ids, visible = ids[usable], visible[usable]
        vectors = log.vectors[ids].astype(np.float32)
        return ids, Queries(vectors, visible, self.memory.search(vectors, k, visible, breadth))


class Ranker(Protocol):
    """Fixed settings, and pure functions of a `Tuning` and the log."""

    @property
    def breadth(self) -> int:
        """How many times wider than its guard asks an approximate index should search."""

    def arguments(self) -> State:
        """Return what makes this ranker again."""

    def init(self, options: Options) -> Tuning: ...

    def depth(self, tuning: Tuning, top: int) -> int:
        """Return the number of neighbours that ranking `top` classes takes."""

    def rank(
        self, tuning: Tuning, memory: Memory, queries: Queries, horizon: int | None, top: int
    ) -> Ranking:
        """Rank at least `top` classes."""

    def confidence(self, log: SampleLog, found: Neighbours, ranking: Ranking) -> np.ndarray:
        """Return how sure each row's first class is, from 0 to 1."""

    def note(self, tuning: Tuning, ids: np.ndarray, inputs: np.ndarray) -> Tuning:
        """See new samples as they came, which the log does not keep."""

    def tune(self, tuning: Tuning, past: Past, block: range) -> Tuning:
        """Learn from a block that has just filled."""

    def forget(self, tuning: Tuning, log: SampleLog, ids: np.ndarray) -> Tuning:
        """Take out samples that the log has just forgotten."""

    def relabel(
        self, tuning: Tuning, log: SampleLog, ids: np.ndarray, former: np.ndarray
    ) -> Tuning:
        """Follow samples whose labels the log has just changed from `former`."""

    def recount(self, tuning: Tuning, log: SampleLog) -> Tuning:
        """Take out samples whose vectors are lost, by going through those that live."""

    def cost(self, tuning: Tuning, log: SampleLog, of_memory: Cost) -> Cost: ...

    def diagnostics(self, tuning: Tuning) -> State: ...

    def to_plain(self, tuning: Tuning) -> State: ...

    def from_plain(self, state: State, past: Past) -> Tuning:
        """`past` supplies what the state of an older release lacks."""
