"""The host's part of a prediction: choosing candidate classes, and gathering the evidence."""

from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from ocl_jax.learners.base import NONE, Cost
from ocl_jax.learners.frozen.hybrid import recency
from ocl_jax.learners.frozen.hybrid.blend import Blend
from ocl_jax.learners.frozen.hybrid.decision import (
    Decision,
    Evidence,
    ModelEvidence,
    decide,
    decide_on_device,
)
from ocl_jax.learners.frozen.voting import vote
from ocl_jax.learners.knn.ranker import Queries
from ocl_jax.memory.log import SampleLog
from ocl_jax.memory.memory import Memory
from ocl_jax.storage.plain import State

CANDIDATES = 12
_FEWEST_ON_DEVICE = 64  # queries; fewer are not worth the transfers


class Findings(NamedTuple):
    """What a model of the classes knows of q queries."""

    candidates: np.ndarray  # (q, m) classes, padded with `NONE`
    counts: np.ndarray  # (q, m): their samples
    classes: np.ndarray | int  # how many are known
    evidence: ModelEvidence
    parameters: Any = None  # for `ModelEvidence.scores`


class Verdict(NamedTuple):
    """What the members and the blend make of q queries."""

    candidates: np.ndarray  # (q, m) classes; `NONE` where there is none
    unlisted: np.ndarray  # (q,): the known classes that are no candidates
    decision: Decision


class Model(Protocol):
    """What Hybrid knows of the classes beyond a query's neighbours. It never changes in place."""

    prior: ClassVar[dict[str, float]]  # the members' first weights; the last is "none"
    pull: ClassVar[float]  # of that prior on the weights, in examples

    def examine(
        self,
        log: SampleLog,
        queries: Queries,
        proposed: list[np.ndarray],
        own_ids: np.ndarray | None,
    ) -> Findings:
        """Choose candidates, the `proposed` first. The samples `own_ids` must not count."""

    def offered(self, ids: np.ndarray, inputs: np.ndarray) -> Self:
        """See new samples as they came."""

    def without(self, log: SampleLog, ids: np.ndarray) -> Self:
        """Take out samples that the log has just forgotten."""

    def relabelled(self, log: SampleLog, ids: np.ndarray, former: np.ndarray) -> Self:
        """Follow samples whose labels the log has just changed from `former`."""

    def recounted(self, log: SampleLog) -> Self:
        """Take out samples whose vectors are lost."""

    def living_classes(self, log: SampleLog) -> np.ndarray:
        """Return the classes that have samples."""

    def cost(self, log: SampleLog) -> Cost:
        """Return its own cost so far."""

    def to_plain(self) -> State:
        """Return what a checkpoint holds of it."""


def distinct(*proposed: np.ndarray) -> np.ndarray:
    """Return each row's first `CANDIDATES` different classes, which a vote without voters lists."""
    padding = np.full((len(proposed[0]), CANDIDATES), NONE)
    return vote(np.concatenate([*proposed, padding], axis=1), 0, CANDIDATES).classes


def consult(
    model: Model,
    blend: Blend,
    memory: Memory,
    queries: Queries,
    horizon: int | None,
    own_ids: np.ndarray | None = None,
) -> Verdict:
    """Put the queries to every member, on the device that searched for them.

    Args:
        model: Supplies the candidates and the members of its own.
        blend: Weighs the members.
        memory: Holds the samples.
        queries: With their neighbours.
        horizon: How far ahead they are; None leaves out the `TIMED` members.
        own_ids: The queries' stored selves, which must not count.
    """
    log, found = memory.log, queries.found
    labels = log.labels_of(found.ids)
    last = recency.last_ids(log, queries.visible, 0 if horizon is None else 2)
    findings = model.examine(log, queries, [labels[:, :1], log.labels_of(last)], own_ids)
    candidates, recent = np.where(findings.counts > 0, findings.candidates, NONE), None
    if horizon is not None:
        recent = recency.recent(log, queries, horizon, candidates, findings.counts)
    evidence = Evidence(candidates, labels, found.similarities, recent, findings.evidence)

    is_worth_it = memory.index.on_accelerator and len(labels) >= _FEWEST_ON_DEVICE
    decision = (decide_on_device if is_worth_it else decide)(
        evidence, findings.parameters, blend.weights, blend.leader, tuple(model.prior)
    )
    unlisted = np.maximum(findings.classes - (candidates != NONE).sum(axis=1), 0)
    return Verdict(candidates, unlisted, decision)
