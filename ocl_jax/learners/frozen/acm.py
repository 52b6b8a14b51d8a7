"""Adaptive Continual Memory (Prabhu et al. 2023, arXiv 2305.09253).

    prediction = the commonest label among the k stored samples nearest by cosine
    memory <- memory + (sample, label)

With k="auto", a share of each block's steps is replayed at every power of two up to 512.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from ocl_jax.learners.base import Cost, Learner, Ranking
from ocl_jax.learners.frozen.validation import whole_number
from ocl_jax.learners.frozen.voting import vote
from ocl_jax.learners.knn import interface
from ocl_jax.learners.knn.interface import Directory
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.ranker import Past, Queries
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.method import Entry
from ocl_jax.memory.guard import checked_share, sample_block
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.memory.neighbours import Neighbours
from ocl_jax.storage.plain import State

CANDIDATES = tuple(2**power for power in range(10))
_RUNNERS_UP = 16  # neighbours that fill a ranking, however few of them vote
_REMEMBERED_TRIALS = 1024
_TOLERANCE = 0.002  # a larger k is slower, so it must win by this much
_TEMPERATURE = 0.05


class Trials(NamedTuple):
    """Recent replayed steps, with older ones fading."""

    hits: np.ndarray  # of each candidate k
    trials: float


@dataclasses.dataclass(frozen=True)
class Vote:
    """ACM's `Ranker`."""

    k: int | str
    breadth = 1

    def arguments(self) -> State:
        return {"k": self.k}

    def init(self, options: Options) -> Trials:
        return Trials(np.zeros(len(CANDIDATES)), 0.0)

    def voters(self, tuning: Trials) -> int:
        if isinstance(self.k, int):
            return self.k
        return CANDIDATES[(tuning.hits >= tuning.hits.max() - _TOLERANCE * tuning.trials).argmax()]

    def depth(self, tuning: Trials, top: int) -> int:
        return max(self.voters(tuning), 1 if top == 1 else _RUNNERS_UP)

    def rank(
        self, tuning: Trials, memory: Memory, queries: Queries, horizon: int | None, top: int
    ) -> Ranking:
        return vote(memory.log.labels_of(queries.found.ids), self.voters(tuning), top)

    def confidence(self, log: SampleLog, found: Neighbours, ranking: Ranking) -> np.ndarray:
        """The class's share of the neighbours, by similarity. That of the votes is 1 when k is."""
        weights = np.exp((found.similarities - found.similarities[:, :1]) / _TEMPERATURE)
        agree = log.labels_of(found.ids) == ranking.classes[:, :1]
        return (weights * agree).sum(axis=1) / weights.sum(axis=1)

    def note(self, tuning: Trials, ids: np.ndarray, inputs: np.ndarray) -> Trials:
        return tuning

    def tune(self, tuning: Trials, past: Past, block: range) -> Trials:
        """Replay a sample of the block's steps with every candidate k, from one ranked list."""
        if isinstance(self.k, int):
            return tuning
        share = min(1, max(512 / block.stop, checked_share(block.start) / 4))
        ids = sample_block(block, share, past.options.seed, 1)
        ids, queries = past.replay(ids, ids, CANDIDATES[-1])
        ranked, truth = past.memory.log.labels_of(queries.found.ids), past.memory.log.labels[ids]
        hits = [(vote(ranked, k).classes[:, 0] == truth).sum() for k in CANDIDATES]
        kept = np.exp(-len(ids) / _REMEMBERED_TRIALS)
        return Trials(kept * tuning.hits + hits, kept * tuning.trials + len(ids))

    def forget(self, tuning: Trials, log: SampleLog, ids: np.ndarray) -> Trials:
        return tuning

    def relabel(
        self, tuning: Trials, log: SampleLog, ids: np.ndarray, former: np.ndarray
    ) -> Trials:
        return tuning

    def recount(self, tuning: Trials, log: SampleLog) -> Trials:
        return tuning

    def cost(self, tuning: Trials, log: SampleLog, of_memory: Cost) -> Cost:
        return of_memory

    def diagnostics(self, tuning: Trials) -> State:
        return {"k": self.voters(tuning)}

    def to_plain(self, tuning: Trials) -> State:
        return tuning._asdict()

    def from_plain(self, state: State, past: Past) -> Trials:
        return Trials(**state)


class ACM(Learner):
    """Keeps every sample, and predicts the label most common among the nearest.

    Threads may share one. Bad input raises `ValueError` and changes nothing; any other exception
    leaves it as it was after a whole number of samples.

    Args:
        dim: The width of the features.
        k: Neighbours that vote, or "auto" to choose among powers of two up to 512, online.
        scale: Standardise each dimension with running statistics.
        memory: "auto", "exact", "hnsw", "ivf", "scan" or "faiss_gpu".
        exact_match: Give an input that was learned its latest label, whatever the vote.
        seed: Fixes every random choice.
        directory: Keep the log in this new directory instead of in RAM.
        index: Settings of the memory, such as {"hnsw_links": 100}; see docs/memory.md.
        metric: "cosine"; or "euclidean", which suits a table of few columns.
        capacity: The most samples to hold; 0 holds them all.
        eviction: Which go when it is full: the "oldest"; or random ones, so that what stays is a
            uniform sample of the stream, "reservoir", or of each class, "balanced".

    Examples:
        >>> acm = ACM(dim=2, scale=False)
        >>> acm.predict_then_learn([[1, 0], [0, 1], [0.1, 1]], ["cat", "dog", "dog"]).tolist()
        [None, 'cat', 'dog']
    """

    def __init__(
        self,
        dim: int = 256,
        k: int | str = "auto",
        scale: bool = True,
        memory: str = "auto",
        exact_match: bool = True,
        seed: int = 0,
        directory: Directory | None = None,
        index: Mapping[str, Any] | None = None,
        metric: str = "cosine",
        capacity: int = 0,
        eviction: str = "oldest",
    ) -> None:
        options = Options.checked(
            dim, scale, memory, exact_match, seed, index, metric, capacity, eviction
        )
        ranker = Vote("auto" if k == "auto" else whole_number('k, unless "auto",', k, 1))
        self.store = Store.create(
            type(self).__name__, ranker, options, interface.as_path(directory)
        )

    @classmethod
    def load(cls, directory: Directory, read_only: bool = False) -> Self:
        """Open the saved memory or run in `directory`. `read_only` works while another writes."""
        return interface.load(cls, Vote, directory, read_only)

    @property
    def k(self) -> int:
        """The number of neighbours that vote now."""
        return self.diagnostics()["k"]

    start = interface.start
    dim, scale = interface.option("dim"), interface.option("scale")
    exact_match, seed = interface.option("exact_match"), interface.option("seed")
    metric, capacity = interface.option("metric"), interface.option("capacity")
    predict, learn, forget = interface.predict, interface.learn, interface.forget
    predict_then_learn, neighbours = interface.predict_then_learn, interface.neighbours
    novelty, save, refresh = interface.novelty, interface.save, interface.refresh
    __len__, __enter__, __exit__ = interface.length, interface.enter, interface.leave
    observe, step, score = interface.observe, interface.step, interface.score
    state, restore, saved = interface.state, interface.restore, interface.saved
    cost, diagnostics, devices = interface.cost, interface.diagnostics, interface.devices


ENTRY = Entry("Adaptive Continual Memory", ACM, keys=interface.CONFIG_KEYS)
