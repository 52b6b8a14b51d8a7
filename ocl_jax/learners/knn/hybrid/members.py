"""The members of the blend. Each scores (q, m) candidate classes of q queries; higher is better.

They are pure functions of arrays of fixed shapes, NumPy's or JAX's, so they run under `jax.jit`.
"""

import math
from typing import NamedTuple

from ocl_jax.learners.base import NONE
from ocl_jax.learners.scaler import Array

MemberScores = dict[str, Array]

WINDOWS = (1, 4, 32, 512)  # of recent labels
RIDGE_UNIT = 15  # as a logit, this is calibrated on photos before any weight is learned
# The members that only a stream has, and their weights before anything is learned.
TIMED = {
    "recent_vote": 0.0,
    "class_size": 0.0,
    "last_label": 0.0,
    "persistence": 1.5,
    "last_4": 0.0,
    "last_32": 0.0,
    "last_512": 0.0,
}


class Nearby(NamedTuple):
    """The k nearest samples of each query, nearest first."""

    is_present: Array  # (q, k): false for padding
    is_class: Array  # (q, m, k): whether each is of each candidate
    # (q, k): the log of each distance over the nearest, which suits tight and loose data alike.
    ratios: Array

    @classmethod
    def of(cls, candidates: Array, labels: Array, similarities: Array) -> "Nearby":
        """Describe neighbours that have these `labels` and `similarities`. `NONE` is padding."""
        xp = labels.__array_namespace__()
        is_present = labels != NONE
        distances = xp.where(is_present, 1.001 - xp.minimum(similarities, 1), 2)
        is_class = (candidates[:, :, None] == labels[:, None]) & is_present[:, None]
        return cls(is_present, is_class, xp.log(distances / distances[:, :1]))


class Recent(NamedTuple):
    """What the stream has lately shown, as of each query."""

    ages: Array  # (q, k): of the neighbours, in samples
    sizes: Array  # (q, m): of the candidates' classes
    counts: Array  # (q, m, windows): of each candidate among the last labels, for `WINDOWS`
    repeats: Array  # (q,): how many of the last `pairs` of labels, a horizon apart, were equal
    pairs: Array  # (q,)


def of_nearest(nearby: Nearby) -> MemberScores:
    """Score each class by its nearest sample.

    `twin` penalises a class only if another class has a sample that is several times nearer.
    """
    xp, ratios = nearby.ratios.__array_namespace__(), nearby.ratios[:, None]
    best = xp.where(nearby.is_class, ratios, ratios[..., -1:]).min(axis=2)
    return {"nearest": -4 * xp.minimum(best, 2), "twin": -4 * xp.clip(best - 2, 0, 3)}


def vote(nearby: Nearby, ages: Array = 1) -> Array:
    """Return the log of each class's share. A neighbour counts less the farther and older it is."""
    xp = nearby.ratios.__array_namespace__()
    ranks = xp.arange(1, nearby.ratios.shape[1] + 1, dtype=xp.float32)
    weights = nearby.is_present * xp.exp(-3 * xp.maximum(nearby.ratios, 0)) / xp.sqrt(ranks) / ages
    weights /= weights.sum(axis=1, keepdims=True) + 1e-30
    return xp.log(shares(nearby, weights) + 0.01)


def shares(nearby: Nearby, weights: Array) -> Array:
    """Sum the (q, n) `weights` of the n nearest over each candidate's samples."""
    return (nearby.is_class[..., : weights.shape[1]] @ weights[..., None])[..., 0]


def of_discriminant(distances: Array, valid: Array) -> MemberScores:
    """Score by the (q, m, 2) squared distances to the class means, at two shrinkages."""
    xp = distances.__array_namespace__()

    def score(squares: Array) -> Array:
        # The logarithm gives heavy tails, so one odd sample cannot outvote all other members.
        fit = -8 * xp.log(squares + 1e-3)
        return xp.clip(fit - xp.where(valid, fit, -1e9).max(axis=1, keepdims=True), -16, 0)

    return {"discriminant": score(distances[..., 0]), "bold_discriminant": score(distances[..., 1])}


def of_time(nearby: Nearby, recent: Recent) -> MemberScores:
    """Score the `TIMED` members. A class's size is one: in a stream, a new class tends to go on."""
    xp, counts = recent.counts.__array_namespace__(), recent.counts
    is_last = counts[..., 0]
    odds = (recent.repeats + 1) / (recent.pairs - recent.repeats + 1)  # that a label repeats
    return {
        "recent_vote": vote(nearby, recent.ages),
        "class_size": xp.log(xp.maximum(recent.sizes, 1)),
        # Within a long run of one label every window is right. The prior then favours the one with
        # the largest scores, and that should be the shortest, which is first to see the run end.
        "last_label": 4.0 * is_last,
        # Weights change only between blocks, while this follows the stream from sample to sample.
        "persistence": is_last * xp.maximum(xp.log(odds), 0)[:, None],
        **{
            f"last_{size}": 2 * xp.log(counts[..., column] + 0.3) / math.log2(size)
            for column, size in enumerate(WINDOWS)
            if column
        },
    }
