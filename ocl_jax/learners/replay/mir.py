"""Maximally interfered retrieval: replay the samples that the incoming batch would harm most.

    virtual = params - learning_rate * gradient of mean CE(incoming)
    harm(x) = CE(x; virtual) - CE(x; params)

ER's step then replays the most harmed batch of the candidates. The budget uses the complexity that
Ghunaim et al. 2023 give, 5/2; the meter counts every pass.

The gradient is the incoming batch's, as published. The RealtimeOCL code uses the previous one.

Aljundi et al. 2019, "Online Continual Learning with Maximally Interfered Retrieval".
"""

import dataclasses
from fractions import Fraction

import jax
import jax.numpy as jnp

from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import ReplayMethod, Step, step_on
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Count
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, devices, losses

COMPLEXITY = Fraction(5, 2)


@dataclasses.dataclass(frozen=True)
class MIRSettings(MethodSettings):
    """`candidates` counts batches."""

    section = "mir"
    candidates: Count = 5


def update(
    network: Network, state: TrainState, incoming: Batch, candidates: Batch, settings: StepSettings
) -> Step:
    """Step on the incoming batch and the candidates that it harms most."""

    def incoming_loss(params: Tree) -> jax.Array:
        logits, _ = network.train_logits(params, state.stats, incoming)
        return losses.mean_cross_entropy(logits, incoming)

    def candidate_losses(params: Tree) -> jax.Array:
        logits = network.logits(params, state.stats, candidates, augmented=True)
        return losses.cross_entropy(logits, candidates.labels)

    gradients = jax.grad(incoming_loss)(state.params)
    virtual = jax.tree.map(lambda p, g: p - settings.learning_rate * g, state.params, gradients)
    harm = candidate_losses(virtual) - candidate_losses(state.params)
    _, worst = jax.lax.top_k(jnp.where(candidates.mask, harm, -jnp.inf), len(incoming.mask))
    chosen = devices.by_rows(candidates.take(worst))
    chosen = chosen._replace(mask=chosen.mask & (jnp.arange(len(worst)) < settings.batch_size))
    return step_on(network, state, incoming.joined(chosen), settings)


def mir(settings: StepSettings) -> ReplayMethod:
    """Return MIR."""
    return ReplayMethod(
        update=update,
        passes=lambda new, drawn: Passes(2 * new + min(drawn, settings.batch_size), 2 * drawn),
        replay_batches=settings.candidates,
        with_replacement=False,
        complexity=COMPLEXITY,
    )


ENTRY = entry("Maximally interfered retrieval", MIRSettings, mir)
