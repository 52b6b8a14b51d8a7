"""Online coreset selection: train on, and store, only the best of each incoming batch.

With g_i the gradient of incoming sample i:

    score_i = cos(g_i, mean g) - mean_j cos(g_i, g_j) + affinity * cos(g_i, gradient of replayed)
    loss = mean CE(the best `share` of incoming) + replay_weight * mean CE(replayed)

The buffer is class-balanced. At a share of a half, the scores bring the cost to 7/4 of ER's. A step
holds one gradient for each incoming sample, 4 bytes a parameter each.

There are no task boundaries here, so it forgets at a low `replay_weight`.

Yoon et al. 2022, "Online Coreset Selection for Rehearsal-based Continual Learning".
"""

import dataclasses
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.replay import cbrs
from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import Buffer, BufferPolicy
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.gradients import flat_gradient, in_groups, unit
from ocl_jax.learners.replay.method import ReplayMethod, Step, minimise
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import ABOVE_ZERO, Share
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, losses


@dataclasses.dataclass(frozen=True)
class OCSSettings(MethodSettings):
    """The paper's kappa is `share` of a batch, its tau `affinity`, its lambda `replay_weight`."""

    section = "ocs"
    share: Annotated[Share, ABOVE_ZERO] = 0.5
    affinity: float = 1000.0
    replay_weight: float = 5.0  # the authors have 0.5 on CIFAR and 10 on MNIST


def scores(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> jax.Array:
    """Return each incoming sample's score; -inf for padding."""
    samples = in_groups(incoming, settings.batch_size, 1)
    gradients = jax.lax.map(lambda sample: flat_gradient(network, state, sample), samples)
    scales = jax.lax.rsqrt(jnp.sum(gradients**2, 1) + 1e-20)
    # Each term is a product of g_i / |g_i| with one vector, so those vectors can be summed first.
    target = (
        unit(gradients.sum(0))
        - scales @ gradients / incoming.mask.sum()
        + settings.affinity * unit(flat_gradient(network, state, replayed))
    )
    return jnp.where(samples.mask[:, 0], scales * (gradients @ target), -jnp.inf)


def update(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> Step:
    """Step on the best incoming samples, and report which they were."""
    _, best = jax.lax.top_k(scores(network, state, incoming, replayed, settings), settings.selected)
    chosen = incoming.take(best)

    def loss(params: Tree) -> tuple[jax.Array, Tree]:
        new, stats = network.train_logits(params, state.stats, chosen)
        old, stats = network.train_logits(params, stats, replayed)
        remembered = settings.replay_weight * losses.mean_cross_entropy(old, replayed)
        return losses.mean_cross_entropy(new, chosen) + remembered, stats

    state, info = minimise(loss, state, settings)
    return state, info | {"chosen": jnp.zeros(len(incoming.mask)).at[best].set(1)}


def offer(buffer: Buffer, samples: np.ndarray, *rest: Any) -> Buffer:
    """Offer only the chosen samples to a class-balancing reservoir."""
    return cbrs.offer(buffer, samples[samples["chosen"] > 0], *rest)


def ocs(settings: StepSettings) -> ReplayMethod:
    """Return OCS."""
    selected = max(1, round(settings.share * settings.batch_size))
    return ReplayMethod(
        update=update,
        passes=lambda incoming, replayed: Passes(incoming + min(incoming, selected) + 2 * replayed),
        buffer=BufferPolicy(init=cbrs.init, offer=offer),
        reports={"chosen": "scalar"},
        settings={"selected": selected},
    )


ENTRY = entry("Online coreset selection", OCSSettings, ocs)
