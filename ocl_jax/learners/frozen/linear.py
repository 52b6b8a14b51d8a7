"""Logistic regression and a linear SVM, one class against the rest, by per-sample SGD.

The steps are those of scikit-learn's `SGDClassifier`. With g the loss's slope at step t = 0, 1, ...

    rate = 1 / (alpha (t0 + t)),  t0 = alpha^(-3/4)
    w <- (1 - rate alpha) w - rate g x
    b <- b - rate g

The decay telescopes: after a step, w is that step's rate times the plain sum of all -g x. So a
block needs two matrix products with the sums, and only the slopes are found one by one.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp

from ocl_jax.learners.base import Cost
from ocl_jax.learners.frozen import core, runner
from ocl_jax.learners.frozen.core import Array, Arrays, Method, Scalar, dot_rows, product
from ocl_jax.learners.settings import Positive, Rule, Settings

Push = Callable[[Array], Array]  # from a margin to minus the loss's slope

_BLOCK = 128
_GROUP = 16  # rows whose slopes are found one by one, while they fit in the cache


@dataclasses.dataclass(frozen=True)
class LinearSettings(Settings):
    section = "linear"
    alpha: Annotated[Positive, Rule(lambda alpha: alpha < 1, "below 1")] = 1e-4


class LinearState(NamedTuple):
    sums: Array  # (classes, dim): of -g x
    biases: Array  # (classes,)
    seen: Array  # (classes,)
    samples: Array


def _rates(alpha: Scalar, samples: Array) -> Array:
    """Return the rate of the step that brought the count to `samples`."""
    return (1 / (alpha * (alpha**-0.75 + (samples - 1.0)))).astype(jnp.float32)


def _margins(state: LinearState, rated: Array) -> Array:
    return dot_rows(rated, state.sums.astype(jnp.float32)) + state.biases.astype(jnp.float32)


def _score(alpha: Scalar, state: LinearState, queries: Array, model: None) -> Array:
    return jnp.where(state.seen, _margins(state, _rates(alpha, state.samples) * queries), -jnp.inf)


def _learn(
    push: Push,
    alpha: Scalar,
    state: LinearState,
    rows: Array,
    labels: Array,
    queries: Arrays,
    _: None,
) -> tuple[LinearState, Arrays]:
    is_real, order = labels < len(state.seen), jnp.arange(len(rows))[:, None]
    learned = state.samples + is_real.cumsum()
    rates, rates_before = _rates(alpha, learned), _rates(alpha, learned - is_real)[:, None]
    first_rows = core.first_rows(labels, skipped=state.seen)

    def parts(queries: Array) -> tuple[Array, Array]:
        """A query's scores are the first result, plus the second times the block's pushes."""
        influence = jnp.tril(rates_before * dot_rows(queries, rows) + rates, -1)
        return _margins(state, rates_before * queries), influence

    own_scores, pushes = _find_pushes(push, *parts(rows), labels)

    def score(queries: Array) -> Array:
        margins, influence = parts(queries)
        found = own_scores if queries is rows else margins + product(influence, pushes)
        return jnp.where(first_rows < order, found, -jnp.inf)

    sums, biases = state.sums + product(pushes.T, rows), state.biases + product(rates, pushes)
    return LinearState(sums, biases, first_rows < len(rows), learned[-1]), [*map(score, queries)]


def _find_pushes(
    push: Push, margins: Array, influence: Array, labels: Array
) -> tuple[Array, Array]:
    """Return the scores and pushes, -g, of rows that each depend on the pushes of those before."""
    size, classes = math.gcd(len(labels), _GROUP), jnp.arange(margins.shape[1], dtype=labels.dtype)

    def learn_group(arrays: tuple[Array, Array], start: Array) -> tuple[tuple[Array, Array], None]:
        scores, pushes = arrays
        group = functools.partial(jax.lax.dynamic_slice_in_dim, start_index=start, slice_size=size)
        incoming = group(scores) + product(group(influence), pushes)
        inner, own_labels = group(group(influence), axis=1), group(labels)

        def learn_row(pushes: Array, row: Array) -> tuple[Array, Array]:
            scores = incoming[row] + product(inner[row], pushes)
            signs = jnp.where(classes == own_labels[row], jnp.float32(1), jnp.float32(-1))
            found = jnp.where(own_labels[row] < len(classes), signs * push(signs * scores), 0)
            return pushes.at[row].set(found), scores

        own_pushes, own_scores = jax.lax.scan(learn_row, jnp.zeros_like(incoming), jnp.arange(size))
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return (put(scores, own_scores), put(pushes, own_pushes)), None

    starts = jnp.arange(0, len(labels), size, jnp.int32)  # int64 would not survive a user's vmap
    return jax.lax.scan(learn_group, (margins, jnp.zeros_like(margins)), starts)[0]


def _one_against_the_rest(push: Push, dim: int, classes: int, alpha: Scalar) -> Method:
    LinearSettings(**core.concrete(alpha=alpha))

    def empty(key: Array) -> LinearState:
        sums, seen = jnp.zeros((classes, dim)), jnp.zeros(classes, bool)
        return LinearState(sums, jnp.zeros(classes), seen, jnp.zeros((), int))

    def cost(state: LinearState, samples: int, solves: int) -> Cost:
        size = classes * (dim + 1)
        return core.cost_of(state, size, samples, 4.0 * samples * size)

    learn, score = functools.partial(_learn, push, alpha), functools.partial(_score, alpha)
    return core.from_blocks((dim, classes), empty, learn, score, cost, block=_BLOCK)


def logistic(dim: int, classes: int, *, alpha: Scalar = LinearSettings.alpha) -> Method:
    """Return logistic regression. `update` takes one step for each row, in order.

    Args:
        dim: The width of the features.
        classes: How many labels there can be.
        alpha: The strength of the L2 decay, which also sets the rate. It may be traced.
    """
    return _one_against_the_rest(lambda margins: jax.nn.sigmoid(-margins), dim, classes, alpha)


def svm(dim: int, classes: int, *, alpha: Scalar = LinearSettings.alpha) -> Method:
    """Return a linear SVM. `update` takes one step of the hinge loss for each row, in order.

    Args:
        dim: The width of the features.
        classes: How many labels there can be.
        alpha: The strength of the L2 decay, which also sets the rate. It may be traced.
    """
    return _one_against_the_rest(lambda margins: margins <= 1, dim, classes, alpha)


LOGISTIC = runner.entry("Logistic regression", logistic, LinearSettings)
SVM = runner.entry("Linear SVM", svm, LinearSettings)
