"""Methods on frozen features as pure functions, for use under `jit`, `vmap` and `lax.scan`.

The built-in ones have these limits:

- A run predicts through their `step`. So to change `predict` or `update`, make a new `Method`.
- Their sums are float64, which JAX would round. So read a state with `np.asarray`, and turn a
  stored one into JAX arrays inside `with jax.enable_x64():`.
- Real-valued settings may be traced, but not `width` or `period`. `jax.grad` does not pass.
- `step` takes memory in the square of its rows, so give it a few hundred.
- A row whose label is out of range is skipped.

Examples:
    >>> import jax, jax.numpy as jnp
    >>> method = slda(dim=2, classes=3)
    >>> state = method.init(jax.random.key(0))
    >>> state = method.update(state, jnp.array([[1.0, 0.0], [0.0, 1.0]]), jnp.array([0, 2]))
    >>> method.predict(state, jnp.array([[0.1, 0.9]])).argmax(axis=1).tolist()
    [2]
"""

from typing import Any

from ocl_jax.learners.base import Learner
from ocl_jax.learners.frozen.core import Method
from ocl_jax.learners.frozen.linear import logistic, svm
from ocl_jax.learners.frozen.ncm import ncm
from ocl_jax.learners.frozen.randumb import randumb
from ocl_jax.learners.frozen.ranpac import ranpac
from ocl_jax.learners.frozen.runner import Factory, FunctionalLearner
from ocl_jax.learners.frozen.slda import slda

__all__ = ["Method", "as_learner", "logistic", "ncm", "randumb", "ranpac", "slda", "svm"]


def as_learner(factory: Factory, /, **options: Any) -> Learner:
    """Return a learner that runs a functional method, for `check_learner` or `run`.

    Args:
        factory: Returns a `Method`, given `dim` and `classes`.
        options: The factory's further arguments.
    """
    return FunctionalLearner(factory, options)
