"""From evidence to probabilities: every member and the blend, as one pure function.

It runs in NumPy on a CPU, and compiled on an accelerator.
"""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from ocl_jax.learners.base import NONE
from ocl_jax.learners.knn.hybrid import members
from ocl_jax.learners.knn.hybrid.blend import blended
from ocl_jax.learners.knn.hybrid.members import MemberScores, Nearby, Recent
from ocl_jax.learners.scaler import Array
from ocl_jax.memory.padding import padded, power_of_four

_SHORTEST_ON_DEVICE = 1024  # rows that every array is padded to, to spare compilations


class ModelEvidence(Protocol):
    """A model's part of the `Evidence`: a named tuple of arrays, which may be padded with rows."""

    def scores(
        self, parameters: Any, candidates: Array, nearby: Nearby
    ) -> tuple[MemberScores, MemberScores]:
        """Return its members' (q, m) scores, and any (q,) scores of theirs for "none of these"."""


class Evidence(NamedTuple):
    """All that the members need to know of q queries."""

    candidates: Array  # (q, m) classes; `NONE` where there is none
    labels: Array  # (q, k) of the neighbours
    similarities: Array  # (q, k)
    recent: Recent | None  # None for queries of no particular time
    model: ModelEvidence


class Decision(NamedTuple):
    """The options are the m candidates, and then "none of these"."""

    scores: Array  # (q, m + 1, members)
    valid: Array  # (q, m + 1)
    probabilities: Array  # (q, m + 1)


def decide(
    evidence: Evidence, parameters: Any, weights: Array, leader: Array, names: tuple[str, ...]
) -> Decision:
    """Score every option with every member, and blend the scores.

    Args:
        evidence: NumPy's arrays or JAX's.
        parameters: The model's arrays that are the same for all queries.
        weights: The blend's, one for each member.
        leader: See `blended`.
        names: The members. One that has nothing to go on scores 0.
    """
    candidates = evidence.candidates
    xp = candidates.__array_namespace__()
    valid = candidates != NONE
    nearby = Nearby.of(candidates, evidence.labels, evidence.similarities)
    scored, rest = evidence.model.scores(parameters, candidates, nearby)
    scored["broad_vote"] = members.vote(nearby)
    if evidence.recent is not None:
        scored |= members.of_time(nearby, evidence.recent)

    # (members, q, m). A softmax ignores a shift, so each member's best scores 0.
    silent = xp.zeros(valid.shape, xp.float32)
    scores = xp.stack([scored.get(name, silent) for name in names], dtype=xp.float32)
    bests = xp.where(valid, scores, -1e3).max(axis=2)
    # The last option is "none of these". Its own member scores it 1, and other members score it
    # as their best candidate unless the model has said otherwise.
    rest["none"] = bests[-1] + 1
    lasts = xp.stack([rest.get(name, best) - best for name, best in zip(names, bests, strict=True)])
    of_candidates = xp.where(valid, scores - bests[..., None], 0)
    of_none = xp.minimum(lasts, 10)[..., None]
    scores = xp.concatenate([of_candidates, of_none], axis=2, dtype=xp.float32)
    scores = scores.transpose(1, 2, 0).copy()  # (q, m + 1, members)
    valid = xp.concat([valid, xp.ones_like(valid[:, :1])], axis=1)
    return Decision(scores, valid, blended(scores, valid, weights, leader))


compiled = jax.jit(decide, static_argnames="names")


def decide_on_device(
    evidence: Evidence, parameters: Any, weights: Array, leader: Array, names: tuple[str, ...]
) -> Decision:
    """Do `decide` on JAX's default device, from NumPy's arrays to NumPy's."""

    def lengthened(rows: np.ndarray) -> np.ndarray:
        length = max(power_of_four(len(rows)), _SHORTEST_ON_DEVICE)
        return rows if len(rows) == length else padded(rows, length)

    with jax.default_matmul_precision("highest"):
        decision = compiled(jax.tree.map(lengthened, evidence), parameters, weights, leader, names)
    return Decision(*(part[: len(evidence.candidates)] for part in jax.device_get(decision)))
