"""RanDumb (Prabhu et al. 2024): linear discriminant analysis on random Fourier features.

    h = sqrt(2 / width) cos(sqrt(2 gamma) x W / |x| + b), with W standard normal and b uniform
    covariance = (1 - shrinkage) OAS(S) + shrinkage I, with S the covariance of h within classes
    score(x, c) = (h - mean_c / 2) . inverse(covariance) mean_c

OAS is the Oracle Approximating Shrinkage of Chen et al. 2010, in scikit-learn's form. The authors'
code sets gamma from the variance of all the data, which a stream does not know. Rows of unit length
need no such pass: for centred ones, that rule gives gamma = 1.

The covariance is pooled and then shrunk, where theirs is shrunk and then pooled.
"""

import dataclasses
from typing import Annotated

import jax.numpy as jnp

from ocl_jax.learners.frozen import random_features, runner
from ocl_jax.learners.frozen.core import Array, Method, Period, Scalar, concrete, product
from ocl_jax.learners.frozen.ncm import unit
from ocl_jax.learners.frozen.random_features import RandomFeatureState, Width, solve_ridge
from ocl_jax.learners.settings import ABOVE_ZERO, Positive, Settings, Share


@dataclasses.dataclass(frozen=True)
class RanDumbSettings(Settings):
    section = "randumb"
    width: Width = 2000
    gamma: Positive = 1.0
    shrinkage: Annotated[Share, ABOVE_ZERO] = 1e-6
    period: Period = 256


def _oas(covariance: Array, samples: Array) -> tuple[Array, Array]:
    """Return the share that OAS gives to a round covariance, and that one's variance."""
    width = len(covariance)
    variance, mean_square = jnp.trace(covariance) / width, jnp.square(covariance).mean()
    spread = (samples + 1) * (mean_square - variance**2 / width)
    return jnp.where(spread > 0, jnp.minimum((mean_square + variance**2) / spread, 1), 1), variance


def randumb(
    dim: int,
    classes: int,
    *,
    width: int = RanDumbSettings.width,
    gamma: Scalar = RanDumbSettings.gamma,
    shrinkage: Scalar = RanDumbSettings.shrinkage,
    period: int = RanDumbSettings.period,
) -> Method:
    """Return RanDumb. `init` draws the projection, `update` adds to sums, and `predict` solves.

    Args:
        dim: The width of the features, which may be raw pixels.
        classes: How many labels there can be.
        width: How many random features there are. The paper has 25,000.
        gamma: Of the kernel exp(-gamma |x - y|^2) between rows of unit length. It may be traced.
        shrinkage: The identity's share of the covariance. It may be traced.
        period: In a run, the most samples between solves.
    """
    RanDumbSettings(**concrete(width=width, gamma=gamma, shrinkage=shrinkage, period=period))

    def expand(state: RandomFeatureState, rows: Array) -> Array:
        angles = (2 * gamma) ** 0.5 * product(unit(rows), state.projection) + state.phases
        return (2 / width) ** 0.5 * jnp.cos(angles)

    def fit(state: RandomFeatureState) -> tuple[Array, Array]:
        samples = jnp.maximum(state.counts.sum(), 1)
        means = state.sums.T / jnp.maximum(state.counts, 1)
        within = (state.gram - means @ state.sums) / samples
        share, variance = _oas(within, samples)
        ridge = (1 - shrinkage) * share * variance + shrinkage
        weights = solve_ridge((1 - shrinkage) * (1 - share) * within, ridge, means)
        return weights, -0.5 * (weights * means).sum(axis=0)

    return random_features.method((dim, classes), width, period, expand, fit)


ENTRY = runner.entry("RanDumb", randumb, RanDumbSettings)
