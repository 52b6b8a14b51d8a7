"""The train state, the optimiser's step on it, and the check that training has not diverged."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from data_pipelines.base.errors import InputError
from ocl_jax.learners.training.devices import Tree

# A step's traced values, so changing one compiles nothing. The optimiser reads these three.
Hyperparameters = Mapping[str, Any]
_OPTIMISER_KEYS = ("learning_rate", "momentum", "weight_decay")


def _transformation(name: str, hyperparameters: Hyperparameters) -> optax.GradientTransformation:
    rate, momentum, decay = (hyperparameters[key] for key in _OPTIMISER_KEYS)
    if name == "adam":
        return optax.adamw(rate, b1=momentum, weight_decay=decay)
    return optax.chain(optax.add_decayed_weights(decay), optax.sgd(rate, momentum))


def initial_opt_state(name: str, params: Tree) -> optax.OptState:
    """Return the optax state of "sgd" or "adam" before its first step, as NumPy zeros."""
    transformation = _transformation(name, dict.fromkeys(_OPTIMISER_KEYS, 0.5))
    shapes = jax.eval_shape(transformation.init, params)
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


def restored_opt_state(name: str, params: Tree, leaves: Sequence[Any]) -> optax.OptState:
    """Return the optax state whose leaves a checkpoint holds."""
    return jax.tree.unflatten(jax.tree.structure(initial_opt_state(name, params)), leaves)


class TrainState(struct.PyTreeNode):
    """All that a train step changes, as one pytree. `replace` returns a copy with other fields.

    Attributes:
        params: the trained weights, usually {"body": ..., "head": ...}.
        stats: batch normalisation's running statistics.
        opt_state: the optax state of `optimiser`.
        seen: (classes,) booleans, true for the classes trained on before this step.
        extras: whatever else the method carries between steps, by name.
        optimiser: "sgd" or "adam".
    """

    params: Tree
    stats: Tree
    opt_state: optax.OptState
    seen: Any = None
    extras: dict[str, Tree] = struct.field(default_factory=dict)
    optimiser: str = struct.field(pytree_node=False, default="sgd")

    def apply_gradients(
        self, gradients: Tree, stats: Tree, hyperparameters: Hyperparameters
    ) -> "TrainState":
        """Return the state after one step of the optimiser.

        Args:
            gradients: of the loss, shaped like `params`.
            stats: the statistics that the loss's forward pass returned.
            hyperparameters: `learning_rate`, `momentum` and `weight_decay`.
        """
        transformation = _transformation(self.optimiser, hyperparameters)
        updates, opt_state = transformation.update(gradients, self.opt_state, self.params)
        params = optax.apply_updates(self.params, updates)
        return self.replace(params=params, stats=stats, opt_state=opt_state)


def nan_if_diverged(loss: jax.Array, state: TrainState) -> jax.Array:
    """Return the loss, or NaN if the step that it led to left weights that are not finite."""
    total = sum(leaf.sum() for leaf in jax.tree.leaves((state.params, state.stats)))
    return jnp.where(jnp.isfinite(total), loss, jnp.nan)


class DivergenceCheck:
    """Stops a run whose loss is not finite, and keeps that state from being saved."""

    def __init__(self) -> None:
        self._fault = ""

    def check(self, losses: Sequence[Any], where: str, rate_key: str) -> float:
        """Wait for the losses, and return the last. The error says `where` and what to lower."""
        values = [float(loss) for loss in losses]
        if not np.isfinite(values).all():
            self._fault = (
                f"Training diverged: the loss is not finite {where}. The last checkpoint is "
                f"kept. Lower {rate_key}, or scale the inputs, and run in a new work directory."
            )
        self.require_health()
        return values[-1]

    def require_health(self) -> None:
        """Raise `InputError` if a check has ever failed."""
        if self._fault:
            raise InputError(self._fault)
