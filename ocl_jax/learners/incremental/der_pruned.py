"""Dynamically Expandable Representation with learned channel masks.

    mask = sigmoid(s * gate), where s rises from 1 / sharpness to sharpness in every epoch
    loss = the loss of `der` + sparsity_weight * the share of the weights that the masks leave

The highest gates of each block stay wide open. If all could close, batch normalisation would
amplify what they let through, and the network would rely on channels that pruning then removes.

Yan et al. 2021, as `der`. They released no code for the masks, so the constants here are an
interpretation.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.incremental import der, pruning, staged
from ocl_jax.learners.incremental.fit import Fit, Lesson, Loss
from ocl_jax.learners.incremental.nominal import Nominal, Workload
from ocl_jax.learners.incremental.staged import instant, training
from ocl_jax.learners.incremental.state import State, Step
from ocl_jax.learners.settings import Positive, Share
from ocl_jax.learners.training import Network, Tree

_FIRST_GATES = 0.1  # gates start open, uniform up to this


@dataclasses.dataclass(frozen=True)
class PrunedDERSettings(der.DERSettings):
    """The config's `der_pruned` section."""

    section = "der_pruned"
    sparsity_weight: float = 0.5
    sharpness: Positive = 400.0
    open_share: Share = 0.25  # of each block's channels

    def nominal(self, work: Workload) -> Nominal:
        """Return the cost of `work` by the published formula."""
        cost = work.rehearsing(work.parameters(head_bias=False), self.epochs + self.balance_epochs)
        return cost._replace(note="charged for one extractor; its size is learned")


def add_gates(state: State, step: Step) -> State:
    """The stage that gives each channel of the newest extractor a gate."""
    pruning.require_prunable(state.network.body)
    rng, widths = step.rng(), pruning.widths(state.network.body)
    return state.with_params(gates=[_FIRST_GATES * rng.random(n, np.float32) for n in widths])


def _is_among_highest(gate: jax.Array, share: float) -> jax.Array:
    return gate > jnp.quantile(gate, 1 - share)


def gated_loss(network: Network, params: Tree, stats: Tree, lesson: Lesson) -> Loss:
    """The loss above."""
    most = lesson.constants["sharpness"]
    sharpness = 1 / most + (most - 1 / most) * lesson.epoch_progress

    def mask(gate: jax.Array) -> jax.Array:
        """The value of a sharp sigmoid with the slope of a plain one, which never vanishes."""
        plain = jax.nn.sigmoid(gate)
        is_open = _is_among_highest(gate, lesson.constants["open_share"])
        sharp = jnp.where(is_open, 1, jax.nn.sigmoid(sharpness * gate))
        return plain + jax.lax.stop_gradient(sharp - plain)

    masks = [mask(gate) for gate in params["gates"]]
    loss, stats = der.expansion_loss(network, params, stats, lesson, masks)
    in_use = pruning.weights_in_use(network.body, params["body"], [m.mean() for m in masks])
    return loss + lesson.constants["sparsity_weight"] * in_use, stats


def train(state: State, step: Step[PrunedDERSettings]) -> Fit:
    """The stage that trains as `der` does, and the gates too."""
    fit, settings = der.train(state, step), step.settings
    own = {key: getattr(settings, key) for key in ("sparsity_weight", "sharpness", "open_share")}
    return fit._replace(loss=gated_loss, constants={**fit.constants, **own})


def drop_closed_channels(state: State, step: Step[PrunedDERSettings]) -> State:
    """The stage that removes the channels whose gate is closed, but leaves each block one."""
    channels = []
    for gate in jax.device_get(state.params["gates"]):
        is_open = (gate > 0) | _is_among_highest(gate, step.settings.open_share)
        channels.append(np.union1d(np.flatnonzero(is_open), [gate.argmax()]))
    return der.prune(state, step, channels)


METHOD = der.method(
    [
        instant("add_gates", add_gates),
        training("train", train),
        instant("prune", drop_closed_channels),
    ]
)
_TITLE = "Dynamically Expandable Representation, pruned"
ENTRY = staged.entry(_TITLE, PrunedDERSettings, METHOD)
