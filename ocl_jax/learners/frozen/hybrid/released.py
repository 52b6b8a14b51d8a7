"""Blends stored by the first release, whose states do not name their members."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ocl_jax.learners.frozen.hybrid.blend import Blend, Prior
from ocl_jax.learners.frozen.hybrid.discriminant import Discriminant
from ocl_jax.learners.frozen.hybrid.members import TIMED

_MEMBERS = (
    *("nearest", "sharp_vote", "broad_vote", "plain_vote", "recent_vote"),
    *("discriminant", "bold_discriminant", "class_mean", "class_size", "class_novelty"),
    *("last_label", "persistence", "last_4", "last_32", "last_512", "none"),
)


def upgraded(blends: Mapping[str, Blend]) -> dict[str, Blend]:
    """Return the `blends` over today's members. A new member is silent in the old examples."""
    prior = Prior.of(Discriminant)

    def upgrade(blend: Blend, silent: Mapping[str, float]) -> Blend:
        moves = np.array([[old == new for new in Discriminant.prior] for old in _MEMBERS])
        moves[[name in silent for name in _MEMBERS]] = False
        weights = np.where(moves.any(axis=0), blend.weights @ moves, prior.weights)
        scores, duels = blend.scores @ moves, blend.duels @ moves[:-1, :-1]
        moved = dataclasses.replace(blend, weights=weights, scores=scores, duels=duels)
        return moved.fitted(prior, 6)

    return {name: upgrade(blend, TIMED if name == "any" else {}) for name, blend in blends.items()}
