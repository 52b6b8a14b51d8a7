"""What RanPAC and RanDumb share: a fixed random expansion, under a linear head in closed form.

Each sample x is expanded to h, which is `width` wide. The state holds G, the sum of h h^T, and each
class's sum of h. These do not depend on the samples' order, so a solve equals a batch fit.
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from ocl_jax.learners.base import Cost
from ocl_jax.learners.frozen import core
from ocl_jax.learners.frozen.core import Array, Arrays, Method, product
from ocl_jax.learners.settings import Count, Rule

# G is then 5 GB, and a solve holds several arrays of that size.
Width = Annotated[Count, Rule(lambda width: width <= 25_000, "25000 or less")]


class RandomFeatureState(NamedTuple):
    projection: Array  # (dim, width), standard normal; never changes
    phases: Array  # (width,), uniform over a turn; never changes, and only RanDumb uses them
    gram: Array  # (width, width): G
    sums: Array  # (classes, width)
    counts: Array  # (classes,)


class Head(NamedTuple):
    weights: Array  # (width, classes)
    biases: Array  # (classes,); -inf for a class not seen at the solve


def solve_ridge(matrix: Array, ridge: Array, targets: Array) -> Array:
    """Return inverse(matrix + ridge I) targets, for a positive semi-definite matrix."""
    # A smaller ridge would be lost in rounding, and the factorisation fail.
    ridge = jnp.maximum(ridge, 1e-12 * jnp.trace(matrix) + 1e-100)
    factor = jax.scipy.linalg.cho_factor(matrix + ridge * jnp.eye(len(matrix)), lower=True)
    return jax.scipy.linalg.cho_solve(factor, targets)


def method(
    shape: tuple[int, int],
    width: int,
    period: int,
    expand: Callable[[RandomFeatureState, Array], Array],
    fit: Callable[[RandomFeatureState], tuple[Array, Array]],
) -> Method:
    """Return a method on random features.

    Args:
        shape: (dim, classes).
        width: Of the expansion.
        period: In a run, the most samples between solves.
        expand: From (n, dim) rows to (n, width).
        fit: Returns the head's weights and biases.
    """
    dim, classes = shape

    def empty(key: Array) -> RandomFeatureState:
        projection_key, phase_key = jax.random.split(key)
        return RandomFeatureState(
            jax.random.normal(projection_key, (dim, width), jnp.float32),
            jax.random.uniform(phase_key, (width,), jnp.float32, maxval=2 * jnp.pi),
            jnp.zeros((width, width)),
            jnp.zeros((classes, width)),
            jnp.zeros(classes, int),
        )

    def solve(state: RandomFeatureState) -> Head:
        weights, biases = fit(state)
        biases = jnp.where(state.counts > 0, biases, -jnp.inf)
        return Head(weights.astype(jnp.float32), biases.astype(jnp.float32))

    def score(state: RandomFeatureState, queries: Array, head: Head) -> Array:
        return product(expand(state, queries).astype(jnp.float32), head.weights) + head.biases

    def learn(
        state: RandomFeatureState, rows: Array, labels: Array, queries: Arrays, head: Head
    ) -> tuple[RandomFeatureState, Arrays]:
        expanded = jnp.where(labels[:, None] < classes, expand(state, rows), 0).astype(jnp.float64)
        after = state._replace(
            gram=state.gram + expanded.T @ expanded,
            sums=state.sums.at[labels].add(expanded, mode="drop"),
            counts=state.counts.at[labels].add(1, mode="drop"),
        )
        return after, [score(state, each, head) for each in queries]

    def cost(state: RandomFeatureState, samples: int, solves: int) -> Cost:
        a_sample = 2.0 * width * (dim + width + classes)  # expand, add to G, score
        a_solve = width**2 * (width / 3 + 2 * classes)  # factorise, substitute twice
        flops = samples * a_sample + solves * a_solve
        return core.cost_of(state, width * (dim + classes), 0, flops)

    made = core.from_blocks(shape, empty, learn, score, cost, solve, period)
    return dataclasses.replace(made, lags=True)
