"""Choosing each query's candidate classes, and gathering the evidence on them for the members.

A class that the index misses is lost to every member, so the search is twice as wide as ACM's.
"""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ocl_jax.learners.base import NONE, State
from ocl_jax.learners.knn.hybrid import recency
from ocl_jax.learners.knn.hybrid.blend import Blend
from ocl_jax.learners.knn.hybrid.decision import (
    Decision,
    Evidence,
    ModelEvidence,
    decide,
    decide_on_device,
)
from ocl_jax.learners.knn.ranker import Queries
from ocl_jax.learners.voting import vote
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory

CANDIDATES = 12
_FEWEST_ON_DEVICE = 64  # queries; fewer are not worth the transfers


class Candidates(NamedTuple):
    """The m classes that a model considers for each of q queries, and what it knows of them."""

    classes: np.ndarray  # (q, m), padded with `NONE`
    counts: np.ndarray  # (q, m): their samples
    known_classes: np.ndarray | int  # how many classes there are in all
    evidence: ModelEvidence
    parameters: Any = None  # for `ModelEvidence.scores`


class ScoredCandidates(NamedTuple):
    """The candidates of q queries, with the members' scores and the blend's probabilities."""

    classes: np.ndarray  # (q, m); `NONE` where there is none
    unlisted: np.ndarray  # (q,): how many known classes are no candidates
    decision: Decision


class ClassModel(abc.ABC):
    """What Hybrid knows of the classes beyond a query's neighbours. It never changes in place.

    `observe`, `forget`, `relabel` and `recount` are as in `Ranker`.
    """

    prior: ClassVar[dict[str, float]]  # the members' first weights; the last is "none"
    pull: ClassVar[float]  # of that prior on the weights, in examples

    @abc.abstractmethod
    def candidates(
        self,
        log: SampleLog,
        queries: Queries,
        proposed: list[np.ndarray],
        horizon: int | None,
        left_out: np.ndarray | None,
    ) -> Candidates:
        """Choose candidates, the `proposed` classes first. The rest is as in the caller."""

    @abc.abstractmethod
    def observe(self, ids: np.ndarray, inputs: np.ndarray) -> Self: ...

    @abc.abstractmethod
    def forget(self, log: SampleLog, ids: np.ndarray) -> Self: ...

    @abc.abstractmethod
    def relabel(self, log: SampleLog, ids: np.ndarray, former: np.ndarray) -> Self: ...

    @abc.abstractmethod
    def recount(self, log: SampleLog) -> Self: ...

    @abc.abstractmethod
    def living_classes(self, log: SampleLog) -> np.ndarray:
        """Return the classes that have samples."""

    @abc.abstractmethod
    def to_plain(self) -> State:
        """Return what a checkpoint holds of the model, apart from its raw inputs."""


def first_distinct(*proposed: np.ndarray) -> np.ndarray:
    """Return the first `CANDIDATES` different classes in each row of the joined arrays."""
    padding = np.full((len(proposed[0]), CANDIDATES), NONE)
    # With no voters, a vote lists classes in the order in which they appear.
    return vote(np.concatenate([*proposed, padding], axis=1), 0, CANDIDATES).classes


def score_candidates(
    model: ClassModel,
    blend: Blend,
    memory: Memory,
    queries: Queries,
    horizon: int | None,
    left_out: np.ndarray | None = None,
) -> ScoredCandidates:
    """Choose candidates for the queries, score them with every member, and blend the scores.

    Args:
        model: Supplies the candidates, and members of its own.
        blend: Weighs the members.
        memory: Holds the samples. If it searches on an accelerator, the members run there too.
        queries: With their neighbours.
        horizon: How far ahead they are; None leaves out the members that look at time.
        left_out: If the queries are stored samples, their ids. A sample must not count for itself.
    """
    log = memory.log
    labels = log.labels_of(queries.found.ids)
    last_ids = recency.last_ids(log, queries.visible, 0 if horizon is None else 2)
    proposed = [labels[:, :1], log.labels_of(last_ids)]
    candidates = model.candidates(log, queries, proposed, horizon, left_out)
    classes = np.where(candidates.counts > 0, candidates.classes, NONE)
    recent = None
    if horizon is not None:
        recent = recency.recent(log, queries, horizon, classes, candidates.counts)
    evidence = Evidence(classes, labels, queries.found.similarities, recent, candidates.evidence)

    on_device = memory.index.on_accelerator and len(labels) >= _FEWEST_ON_DEVICE
    decision = (decide_on_device if on_device else decide)(
        evidence, candidates.parameters, blend.weights, blend.leader, tuple(model.prior)
    )
    unlisted = np.maximum(candidates.known_classes - (classes != NONE).sum(axis=1), 0)
    return ScoredCandidates(classes, unlisted, decision)
