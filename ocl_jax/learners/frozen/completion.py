"""Checks a user's functional method, and derives the optional parts that it lacks."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import NONE, Cost
from ocl_jax.learners.frozen.core import Array, Method, cost_of
from ocl_jax.models.flops import product_flops


def completed(method: object, dim: int, classes: int) -> Any:
    """Return `method` with a `step` and a `cost`, or raise InputError if it cannot be run."""
    if not isinstance(method, Method):
        raise InputError(f"The factory must return an ocl_jax.functional.Method, not {method!r}.")
    if method.step and method.cost:
        return method
    state, row = jax.eval_shape(method.init, jax.random.key(0)), jnp.zeros((1, dim), jnp.float32)
    update = jax.jit(method.update).trace(state, row, jnp.zeros(1, jnp.int32))
    predict = jax.jit(method.predict).trace(state, row)
    before, after = jax.tree.map(lambda x: f"{x.dtype}{x.shape}", (state, update.out_info))
    if before != after:
        raise InputError(f"update must keep the state's types, but turns {before} into {after}.")
    if (shape := predict.out_info.shape) != (1, classes):
        raise InputError(f"predict must give (n, {classes}) scores, but gives {shape} for one row.")
    size = sum(x.size for x in jax.tree.leaves(state) if jnp.issubdtype(x.dtype, jnp.floating))
    flops = float(product_flops(update.jaxpr) + product_flops(predict.jaxpr))

    def cost(state: Any, samples: int, solves: int) -> Cost:
        return cost_of(state, size, 0, samples * flops)

    def step(state: Any, rows: Array, labels: Array, ahead: Any = None, **model: Any) -> Any:
        queries = jnp.stack([rows, rows if ahead is None else ahead], axis=1)

        def predict_then_learn(row: Array, carried: tuple[Any, Array]) -> tuple[Any, Array]:
            state, scores = carried
            scores = scores.at[row].set(method.predict(state, queries[row], **model))
            return method.update(state, rows[row, None], labels[row, None]), scores

        carried = state, jnp.zeros((len(rows), 2, classes))
        state, scores = jax.lax.fori_loop(0, (labels != NONE).sum(), predict_then_learn, carried)
        return state, scores[:, 0], None if ahead is None else scores[:, 1]

    by_row = dataclasses.replace(method, step=step, update=lambda *given: step(*given)[0])
    return dataclasses.replace(method if method.step else by_row, cost=method.cost or cost)
