"""Adaptive Continual Memory (Prabhu et al. 2023, arXiv 2305.09253).

    prediction = the commonest label among the k stored samples nearest by cosine
    memory <- memory + (sample, label)

With k="auto", a share of each block's steps is replayed at every power of two up to 512.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ocl_jax.learners.base import Ranking, State
from ocl_jax.learners.knn import platt
from ocl_jax.learners.knn.base import CONFIG_KEYS, Directory, MemoryLearner
from ocl_jax.learners.knn.near_copies import LeftOut, Nearest
from ocl_jax.learners.knn.options import Options, checked_k
from ocl_jax.learners.knn.ranker import History, Queries, Ranker
from ocl_jax.learners.method import Entry
from ocl_jax.learners.voting import vote
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.search_width import checked_share

CANDIDATES = tuple(2**power for power in range(10))  # for k
_RUNNERS_UP = 16  # neighbours that fill a ranking, however few of them vote
_REMEMBERED_TRIALS = 1024
_ALL_REPLAYED_UNTIL = 512
_TOLERANCE = 0.002  # a larger k is slower, so it must win by this much


class Trials(NamedTuple):
    """How each candidate k has done on recently replayed steps. Older steps fade."""

    hits: np.ndarray  # one for each of `CANDIDATES`
    trials: float


@dataclasses.dataclass(frozen=True)
class Vote(Ranker):
    """ACM's ranker: a majority vote of the k nearest samples."""

    k: int | str

    def init(self, options: Options) -> Trials:
        return Trials(np.zeros(len(CANDIDATES)), 0.0)

    def voters(self, state: Trials) -> int:
        """Return k. For "auto" that is the smallest candidate that is about as good as the best."""
        if isinstance(self.k, int):
            return self.k
        is_good_enough = state.hits >= state.hits.max() - _TOLERANCE * state.trials
        return CANDIDATES[is_good_enough.argmax()]

    def neighbours_needed(self, state: Trials, top: int) -> int:
        return max(self.voters(state), 1 if top == 1 else _RUNNERS_UP)

    def rank(
        self, state: Trials, memory: Memory, queries: Queries, horizon: int | None, top: int
    ) -> Ranking:
        return vote(memory.log.labels_of(queries.found.ids), self.voters(state), top)

    def confidence(
        self, state: Trials, ranking: Ranking, nearest: Nearest, left_out: LeftOut
    ) -> np.ndarray:
        return platt.chances(nearest, ranking.classes[:, 0], left_out, self.voters(state))

    def tune(self, state: Trials, history: History, block: range) -> Trials:
        """Replay some of the block's steps, and count the hits of every candidate k."""
        if isinstance(self.k, int):
            return state
        # Every step at first, and then fewer, down to a quarter of those that check the index.
        falling_share = min(1, _ALL_REPLAYED_UNTIL / block.stop)
        share = max(falling_share, checked_share(block.start) / 4)
        ids = history.steps_to_replay(block, share)
        ids, queries = history.replay(ids, visible=ids, k=CANDIDATES[-1])
        nearest_labels = history.log.labels_of(queries.found.ids)
        truth = history.log.labels[ids]
        hits = [(vote(nearest_labels, k).classes[:, 0] == truth).sum() for k in CANDIDATES]
        fading = np.exp(-len(ids) / _REMEMBERED_TRIALS)
        return Trials(fading * state.hits + hits, fading * state.trials + len(ids))

    def diagnostics(self, state: Trials) -> State:
        return {"k": self.voters(state)}

    def to_plain(self, state: Trials) -> State:
        return state._asdict()

    def from_plain(self, stored: State, history: History) -> Trials:
        return Trials(**stored)


class ACM(MemoryLearner):
    """Keeps every sample, and predicts the label most common among the nearest.

    Threads may share one. Bad input raises `ValueError` and changes nothing; any other exception
    leaves it as it was after a whole number of samples.

    Args:
        dim: The width of the features.
        k: Neighbours that vote, or "auto" to choose among powers of two up to 512, online.
        scale: Standardise each dimension with running statistics, which makes results depend on
            the samples' order. "auto" does so for a table, of under 128 features, and for the
            Euclidean metric. A wider table whose columns differ in units needs True.
        memory: "auto", "exact", "hnsw", "ivf", "scan" or "faiss_gpu".
        exact_match: Give an input that was learned its latest label, whatever the vote.
        seed: Fixes every random choice.
        directory: Keep the log in this new directory instead of in RAM.
        index: Settings of the memory, such as {"hnsw_links": 100}; see docs/memory.md.
        metric: "cosine", "euclidean", or "auto", which is Euclidean for up to 16 features.
        capacity: The most samples to hold; 0 holds them all.
        eviction: Which go when it is full: the "oldest"; or random ones, so that what stays is a
            uniform sample of the stream, "reservoir", or of each class, "balanced".

    Examples:
        >>> acm = ACM(dim=2, scale=False)
        >>> acm.predict_then_learn([[1, 0], [0, 1], [0.1, 1]], ["cat", "dog", "dog"]).tolist()
        [None, 'cat', 'dog']
    """

    ranker_class = Vote

    def __init__(
        self,
        dim: int = 256,
        k: int | str = "auto",
        scale: bool | str = "auto",
        memory: str = "auto",
        exact_match: bool = True,
        seed: int = 0,
        directory: Directory | None = None,
        index: Mapping[str, Any] | None = None,
        metric: str = "auto",
        capacity: int = 0,
        eviction: str = "oldest",
    ) -> None:
        options = Options.checked(
            dim, scale, memory, exact_match, seed, index, metric, capacity, eviction
        )
        super().__init__(Vote(checked_k(k)), options, directory, scale, metric, memory, index)

    @property
    def k(self) -> int:
        """The number of neighbours that vote now."""
        return self.diagnostics()["k"]


ENTRY = Entry("Adaptive Continual Memory", ACM, keys=CONFIG_KEYS)
