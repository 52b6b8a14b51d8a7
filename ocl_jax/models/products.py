"""Matrix products in a chosen type, and whether this machine has bfloat16."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

Pair = tuple[jax.Array, jax.Array]


def product(x: jax.Array, y: jax.Array, dtype: DTypeLike, transposed: bool = False) -> jax.Array:
    """Return `x @ y`, or `x @ y.mT` if `transposed`, with operands in `dtype` and of one rank.

    From bfloat16 the result is float32. That keeps the sums between layers precise, and it is the
    only form that XLA runs in a CPU's own bfloat16 instructions.
    """
    if jnp.dtype(dtype) == jnp.bfloat16:
        return _in_bfloat16(x, y, transposed)
    return x.astype(dtype) @ (y.mT if transposed else y).astype(dtype)


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Tell whether Linux lists x86's bfloat16 instructions. Without them, XLA emulates it."""
    cpu = Path("/proc/cpuinfo")
    return cpu.exists() and "avx512_bf16" in cpu.read_text()


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _in_bfloat16(x: jax.Array, y: jax.Array, transposed: bool) -> jax.Array:
    return _contract(x, -1, y, -1 if transposed else -2)


def _forward(x: jax.Array, y: jax.Array, transposed: bool) -> tuple[jax.Array, Pair]:
    return _in_bfloat16(x, y, transposed), (x, y)


def _backward(transposed: bool, saved: Pair, gradient: jax.Array) -> Pair:
    """JAX's own rule would multiply the float32 gradient in float32."""
    x, y = saved
    dx = _in_bfloat16(gradient, y, not transposed)
    dy = _contract(gradient, -2, x, -2) if transposed else _contract(x, -2, gradient, -2)
    return dx.astype(x.dtype), dy.astype(y.dtype)


def _contract(x: jax.Array, x_axis: int, y: jax.Array, y_axis: int) -> jax.Array:
    """Sum over these axes. After a transpose instead, a CPU would multiply in float32."""
    batch = tuple(range(x.ndim - 2))
    axes = ((x.ndim + x_axis,), (y.ndim + y_axis,)), (batch, batch)
    operands = x.astype(jnp.bfloat16), y.astype(jnp.bfloat16)
    return jax.lax.dot_general(*operands, axes, preferred_element_type=jnp.float32)


_in_bfloat16.defvjp(_forward, _backward)
