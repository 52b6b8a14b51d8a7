"""The operations of a network's forward pass."""

import functools
import math
from typing import Any

import flax.linen as nn
import jax


@functools.cache
def forward_flops(module: nn.Module, x: jax.ShapeDtypeStruct, **options: Any) -> int:
    """Count the operations in products and convolutions; a multiply-add is two.

    They are counted from shapes, because XLA's own estimate differs by platform and may be absent.

    Args:
        module: needs no weights.
        x: the shape and type of its input.
        options: further arguments of its call, such as a ResNet's `stop`.

    >>> forward_flops(nn.Dense(10), jax.ShapeDtypeStruct((1, 784), "float32"))
    15680
    """
    traced = jax.make_jaxpr(lambda x: module.init(jax.random.key(0), x, **options))(x)
    return product_flops(traced)


def product_flops(jaxpr: Any) -> int:
    """Count the same in a `jaxpr`. A `while` loop counts once, and a `cond` not at all."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.params.get("branches_platforms"):  # each branch does the same arithmetic
            total += product_flops(equation.params["branches"][-1])
        inner = sum(product_flops(p) for p in equation.params.values() if hasattr(p, "eqns"))
        total += inner * (equation.params["length"] if equation.primitive.name == "scan" else 1)
        if equation.primitive.name == "dot_general":
            (_, summed_axes), _ = equation.params["dimension_numbers"]
        elif equation.primitive.name == "conv_general_dilated":
            summed_axes = equation.params["dimension_numbers"].rhs_spec[1:]
        else:
            continue
        terms = math.prod(equation.invars[1].aval.shape[axis] for axis in summed_axes)
        total += 2 * terms * equation.outvars[0].aval.size
    return total
