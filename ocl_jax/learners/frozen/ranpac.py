"""RanPAC (McDonnell et al. 2023) on frozen features: ridge regression on random ReLU features.

    h = max(x W, 0), with W standard normal
    weights = inverse(G + lambda I) Q, with G the sum of h h^T, and Q the sum of h onehot(y)^T

The paper picks lambda for each task on a held-out part of its data, which a stream does not allow.
Here it is `ridge` times the mean of |h|^2, which suits any width and any scale of the features.
"""

import dataclasses

import jax.numpy as jnp

from ocl_jax.learners.frozen import random_features, runner
from ocl_jax.learners.frozen.core import Array, Method, Period, Scalar, concrete, product
from ocl_jax.learners.frozen.random_features import RandomFeatureState, Width, solve_ridge
from ocl_jax.learners.settings import Positive, Settings


@dataclasses.dataclass(frozen=True)
class RanPACSettings(Settings):
    section = "ranpac"
    width: Width = 2000
    ridge: Positive = 0.1
    period: Period = 256


def ranpac(
    dim: int,
    classes: int,
    *,
    width: int = RanPACSettings.width,
    ridge: Scalar = RanPACSettings.ridge,
    period: int = RanPACSettings.period,
) -> Method:
    """Return RanPAC. `init` draws the projection, `update` adds to sums, and `predict` solves.

    Args:
        dim: The width of the features.
        classes: How many labels there can be.
        width: How many random features there are. The paper has 10,000.
        ridge: The penalty, as a multiple of the mean of |h|^2. It may be traced.
        period: In a run, the most samples between solves.
    """
    RanPACSettings(**concrete(width=width, ridge=ridge, period=period))

    def expand(state: RandomFeatureState, rows: Array) -> Array:
        return jnp.maximum(product(rows, state.projection), 0)

    def fit(state: RandomFeatureState) -> tuple[Array, Array]:
        penalty = ridge * jnp.trace(state.gram) / jnp.maximum(state.counts.sum(), 1)
        return solve_ridge(state.gram, penalty, state.sums.T), jnp.zeros(classes)

    return random_features.method((dim, classes), width, period, expand, fit)


ENTRY = runner.entry("RanPAC", ranpac, RanPACSettings)
