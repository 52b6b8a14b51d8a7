"""A method on frozen features as pure functions, and the parts that the built-in ones share."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import Cost
from ocl_jax.learners.settings import Count, Rule

Array = jax.Array
Scalar = float | Array  # a setting, which may be traced
Arrays = list[Array]
# A block's arrays grow with its square.
Period = Annotated[Count, Rule(lambda rows: rows <= 4096, "4096 or less")]

BLOCK = 256

# By default an accelerator multiplies float32 with fewer bits.
product = functools.partial(jnp.matmul, precision="highest")
dot_rows = functools.partial(jnp.einsum, "nd,md->nm", precision="highest")


@dataclasses.dataclass(frozen=True)
class Method:
    """Three pure functions of a state, which is a pytree of arrays. It unpacks into those three.

    The other arguments are optional, and serve to run the method faster or to meter it better.

    Args:
        init: `key -> state`, from a JAX random key.
        update: `(state, features, labels) -> state`. It learns (n, dim) float32 features, with (n,)
            integer labels below `classes`.
        predict: `(state, features) -> scores`, of shape (n, classes). Higher is better, and a
            class not yet seen scores -inf.
        step: `(state, features, labels, ahead=None) -> (state, scores, ahead_scores)`. It does for
            a block what `predict` and then `update` do for each row. Row i of `ahead` is scored at
            the same moment as row i of `features`. With a `step`, both it and `update` must skip
            rows labelled -1, which pad a block.
        solve: `state -> model`, the costly part of predicting. `predict` and `step` then take
            `model=`, and solve for themselves without it. A run solves once a block.
        cost: `(state, samples, solves) -> Cost`, after that many samples and solves.
        block: The rows that a run gives to `step`. With `solve`, blocks start at one row, and
            grow to this with an eighth of the samples learned.
        lags: Whether a label changes no prediction until the next `solve`. A run then reports
            `block` as its label lag, and solves afresh for test data.
    """

    init: Callable[[Array], Any]
    update: Callable[[Any, Array, Array], Any]
    predict: Callable[..., Array]
    _: dataclasses.KW_ONLY
    step: Callable[..., tuple[Any, Array, Array | None]] | None = None
    solve: Callable[[Any], Any] | None = None
    cost: Callable[[Any, int, int], Cost] | None = None
    block: int = BLOCK
    lags: bool = False

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return iter((self.init, self.update, self.predict))


def from_blocks(
    shape: tuple[int, int],
    empty: Callable[[Array], Any],
    learn: Callable[..., tuple[Any, Arrays]],
    score: Callable[..., Array],
    cost: Callable[[Any, int, int], Cost],
    solve: Callable[[Any], Any] | None = None,
    block: int = BLOCK,
) -> Method:
    """Return a method whose functions are compiled with float64 on, whatever the caller's mode.

    Sums need float64, because a float32 sum stops growing near 2^24 samples.

    Args:
        shape: (dim, classes).
        empty: `key -> state`.
        learn: `(state, rows, labels, queries, model) -> (state, scores)`, for one block. Padding
            has the label `classes`. `queries` is a list, perhaps empty, of arrays like `rows`, and
            row i of each is scored as of the moment before row i of the block.
        score: `(state, queries, model) -> scores`.
        cost: As in `Method`.
        solve: As in `Method`. Without it, the model is None.
        block: As in `Method`.
    """
    dim, classes = shape

    def as_rows(features: Array) -> Array:
        if (rows := jnp.asarray(features, jnp.float32)).shape[1:] != (dim,):
            raise InputError(f"Features must be (n, {dim}), but are {rows.shape}.")
        return rows

    def as_block(features: Array, labels: Array) -> tuple[Array, Array]:
        rows = as_rows(features)
        labels = jnp.asarray(labels, jnp.int32).reshape(len(rows))
        return rows, jnp.where((labels >= 0) & (labels < classes), labels, classes)

    def solved(state: Any, model: Any) -> Any:
        return solve(state) if solve and model is None else model

    def predict(state: Any, features: Array, model: Any = None) -> Array:
        return score(state, as_rows(features), solved(state, model))

    def step(state: Any, rows: Array, labels: Array, ahead: Any = None, model: Any = None) -> Any:
        rows, labels = as_block(rows, labels)
        queries = [rows] if ahead is None else [rows, as_rows(ahead)]
        state, scores = learn(state, rows, labels, queries, solved(state, model))
        return state, scores[0], None if ahead is None else scores[1]

    def update(state: Any, features: Array, labels: Array) -> Any:
        def fold(state: Any, block: tuple[Array, Array]) -> tuple[Any, Arrays]:
            return learn(state, *block, [], None)

        (rows, labels), size = as_block(features, labels), max(block, BLOCK)
        if cut := max(len(rows) - 1, 0) // size * size:
            blocks = rows[:cut].reshape(-1, size, dim), labels[:cut].reshape(-1, size)
            state, _ = jax.lax.scan(fold, state, blocks)
        return fold(state, (rows[cut:], labels[cut:]))[0] if len(rows) else state

    triple = _with_float64(empty), _with_float64(update), _with_float64(predict)
    solver = _with_float64(solve) if solve else None
    return Method(*triple, step=_with_float64(step), solve=solver, cost=cost, block=block)


def _with_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    @jax.jit
    def compiled(*arguments: Any, **named: Any) -> Any:
        # Around a scan, vmap rewrites the traced function later, when float64 is off again. So it
        # gets its own rule, over all that it closes on, traced settings included.
        traced, shapes = jax.make_jaxpr(lambda: function(*arguments, **named), return_shape=True)()
        run = jax.custom_batching.custom_vmap(functools.partial(jax.core.eval_jaxpr, traced.jaxpr))

        @run.def_vmap
        def mapped(size: int, is_mapped: list[Any], inputs: list[Array]) -> tuple[Any, list[bool]]:
            axes = [0 if each else None for each in is_mapped[0]]
            outputs = _with_float64(jax.vmap(run.fun, (axes,)))(inputs)
            return outputs, [True] * len(outputs)

        return jax.tree.unflatten(jax.tree.structure(shapes), run(list(traced.consts)))

    def call(*arguments: Any, **named: Any) -> Any:
        with jax.enable_x64(True):
            return compiled(*arguments, **named)

    return call


def first_rows(labels: Array, skipped: Array) -> Array:
    """Return each class's first row in a block: its length if it has none, and -1 if `skipped`."""
    rows = jnp.where(skipped, -1, len(labels))
    return rows.at[labels].min(jnp.arange(len(labels)), mode="drop")


def concrete(**settings: Any) -> dict[str, Any]:
    """Return the settings that can be checked, which traced ones cannot."""
    return {key: value for key, value in settings.items() if not isinstance(value, Array)}


def cost_of(state: Any, parameters: int, updates: int, flops: float) -> Cost:
    """Return the cost of a method that stores the numbers in `state`, which give `parameters`."""
    stored = sum(leaf.size for leaf in jax.tree.leaves(state))
    return Cost.of(parameters, updates, flops, stored - parameters)
