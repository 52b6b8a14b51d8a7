"""Streaming linear discriminant analysis (Hayes and Kanan 2020).

With n samples learned, m of them in the sample's class, and d the sample less their mean:

    covariance <- (n covariance + m / (m + 1) d d^T) / (n + 1)
    precision = inverse((1 - shrinkage) covariance + shrinkage I)

That is the covariance pooled over the classes, in any order of the samples. The authors' estimate
has n in place of m, and depends on the order.

The best class has the mean that is nearest under the precision. With precision = R^T R, that is
the highest (R x).(R mean) - |R mean|^2 / 2.
"""

import dataclasses
import functools
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import Cost
from ocl_jax.learners.frozen import class_means, core, runner
from ocl_jax.learners.frozen.core import Array, Arrays, Method, Period, Scalar, dot_rows
from ocl_jax.learners.settings import ABOVE_ZERO, Settings, Share

_WIDEST = 16_384  # the scatter is then 2 GB, and a solve holds several arrays of that size


@dataclasses.dataclass(frozen=True)
class SLDASettings(Settings):
    section = "slda"
    period: Period = 256
    shrinkage: Annotated[Share, ABOVE_ZERO] = 1e-4
    pooled: bool = True


class SLDAState(NamedTuple):
    sums: Array  # (classes, dim)
    counts: Array  # (classes,)
    scatter: Array  # (dim, dim): n times the covariance
    total: Array  # (dim,): the sum of all samples


class _Model(NamedTuple):
    centre: Array  # taken off first, so that float32 suits features far from zero
    whitening: Array  # R


def _solve(shrinkage: Scalar, state: SLDAState) -> _Model:
    samples = jnp.maximum(state.counts.sum(), 1)
    covariance, identity = state.scatter / samples, jnp.eye(len(state.total))
    # Beside huge features the shrinkage would be lost in rounding, and the factorisation fail.
    ridge = jnp.maximum(shrinkage, 1e-12 * jnp.trace(covariance))
    factor = jnp.linalg.cholesky((1 - shrinkage) * covariance + ridge * identity)
    whitening = jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
    return _Model(state.total / samples, whitening.astype(jnp.float32))


def _discriminants(classes: SLDAState | class_means.Moves, queries: Array, model: _Model) -> Array:
    means = classes.sums * (1 / jnp.maximum(classes.counts, 1))[:, None]
    centred = [(vectors - model.centre).astype(jnp.float32) for vectors in (queries, means)]
    # Fused into the products, the float64 arithmetic would be slower.
    queries, means = (dot_rows(x, model.whitening) for x in jax.lax.optimization_barrier(centred))
    return dot_rows(queries, means) - 0.5 * jnp.square(means).sum(axis=1)


def _score(state: SLDAState, queries: Array, model: _Model) -> Array:
    return jnp.where(state.counts > 0, _discriminants(state, queries, model), -jnp.inf)


def _learn(
    pooled: bool, state: SLDAState, rows: Array, labels: Array, queries: Arrays, model: _Model
) -> tuple:
    moves = class_means.trace(state.sums, state.counts, rows, labels)
    is_real = labels < len(state.counts)
    of_all = state.counts.sum() + is_real.cumsum() - is_real
    before = moves.counts - 1 if pooled else of_all
    deviations = rows - (moves.sums - rows) / jnp.maximum(moves.counts - 1, 1)[:, None]
    scatter = ((is_real * before / (before + 1))[:, None] * deviations).T @ deviations
    total = rows.sum(axis=0, dtype=jnp.float64, where=is_real[:, None])
    score = functools.partial(_discriminants, model=model)
    scores = [class_means.causal(score, state, moves, each) for each in queries]
    sums, counts = class_means.fold(state.sums, state.counts, moves, scores)
    return SLDAState(sums, counts, state.scatter + scatter, state.total + total), scores


def slda(
    dim: int,
    classes: int,
    *,
    shrinkage: Scalar = SLDASettings.shrinkage,
    period: int = SLDASettings.period,
    pooled: bool = SLDASettings.pooled,
) -> Method:
    """Return streaming LDA. `update` only adds to sums, and `predict` inverts the covariance.

    Args:
        dim: The width of the features, at most 16,384.
        classes: How many labels there can be.
        shrinkage: The identity's share of the covariance. It may be traced.
        period: In a run, the most samples between inversions; the class means are current at every
            sample. 1 is the published method.
        pooled: False takes the authors' estimate of the covariance in place of the exact one.
    """
    SLDASettings(**core.concrete(period=period, shrinkage=shrinkage))
    if dim > _WIDEST:
        raise InputError(
            f"slda inverts a covariance, so it takes at most {_WIDEST:,} features, not {dim:,}. "
            "Narrow them with --split=paper --config.embedder.kind=pca, or use ncm or randumb."
        )

    def empty(key: Array) -> SLDAState:
        sums, counts = jnp.zeros((classes, dim)), jnp.zeros(classes, int)
        return SLDAState(sums, counts, jnp.zeros((dim, dim)), jnp.zeros(dim))

    def cost(state: SLDAState, samples: int, solves: int) -> Cost:
        means, square = classes * dim, dim**2
        flops = samples * (2.0 * means + 6 * square) + float(solves) * dim * (square + 2 * means)
        return core.cost_of(state, means + square, 0, flops)

    learn, solve = functools.partial(_learn, pooled), functools.partial(_solve, shrinkage)
    return core.from_blocks((dim, classes), empty, learn, _score, cost, solve, period)


ENTRY = runner.entry("Streaming LDA", slda, SLDASettings)
