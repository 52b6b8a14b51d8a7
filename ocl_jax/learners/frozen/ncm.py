"""Nearest class mean (Mensink et al. 2013), by cosine similarity.

score(x, c) = x . sum_c / (|x| |sum_c|), where sum_c adds up the samples of class c
"""

from typing import NamedTuple

import jax.numpy as jnp

from ocl_jax.learners.base import Cost
from ocl_jax.learners.frozen import class_means, runner
from ocl_jax.learners.frozen.core import Array, Arrays, Method, cost_of, dot_rows, from_blocks


class NCMState(NamedTuple):
    sums: Array  # (classes, dim)
    counts: Array  # (classes,)


def unit(vectors: Array) -> Array:
    """Return float32 rows of unit length; a zero row stays zero."""
    vectors = vectors.astype(jnp.float64)
    lengths = jnp.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors * (1 / jnp.maximum(lengths, 1e-200))).astype(jnp.float32)


def _cosines(classes: NCMState | class_means.Moves, queries: Array) -> Array:
    return dot_rows(unit(queries), unit(classes.sums))


def _score(state: NCMState, queries: Array, model: None) -> Array:
    return jnp.where(state.counts > 0, _cosines(state, queries), -jnp.inf)


def _learn(state: NCMState, rows: Array, labels: Array, queries: Arrays, model: None) -> tuple:
    moves = class_means.trace(*state, rows, labels)
    scores = [class_means.causal(_cosines, state, moves, each) for each in queries]
    return NCMState(*class_means.fold(*state, moves, scores)), scores


def ncm(dim: int, classes: int) -> Method:
    """Return the method that predicts the class whose mean is nearest in angle.

    Args:
        dim: The width of the features.
        classes: How many labels there can be.

    Examples:
        >>> import jax
        >>> init, update, predict = ncm(dim=2, classes=3)
        >>> state = update(init(jax.random.key(0)), jnp.eye(2), jnp.array([0, 2]))
        >>> predict(state, jnp.array([[0.0, 5.0]])).tolist()
        [[0.0, -inf, 1.0]]
    """

    def empty(key: Array) -> NCMState:
        return NCMState(jnp.zeros((classes, dim)), jnp.zeros(classes, int))

    def cost(state: NCMState, samples: int, solves: int) -> Cost:
        return cost_of(state, classes * dim, 0, 2.0 * samples * (classes + 1) * dim)

    return from_blocks((dim, classes), empty, _learn, _score, cost)


ENTRY = runner.entry("Nearest class mean", ncm)
