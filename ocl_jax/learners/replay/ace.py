"""ER-ACE: incoming samples do not push down the old classes that their batch lacks.

    loss = mean CE(incoming, among its own classes and the unseen ones) + mean CE(replayed)

It costs what ER does. The head is linear, as in RealtimeOCL; the authors' is a cosine.

Caccia et al. 2022, "New Insights on Reducing Abrupt Representation Change in Online Continual
Learning".
"""

import jax

from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import ReplayMethod, Step, classes_in, minimise
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, losses


class ACESettings(MethodSettings):
    """Only the learning rate."""

    section = "ace"


def update(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> Step:
    """Step on the asymmetric cross-entropy."""
    allowed = classes_in(incoming, state) | ~state.seen

    def loss(params: Tree) -> tuple[jax.Array, Tree]:
        new, stats = network.train_logits(params, state.stats, incoming)
        old, stats = network.train_logits(params, stats, replayed)
        masked = losses.mean_cross_entropy(new, incoming, allowed)
        return masked + losses.mean_cross_entropy(old, replayed), stats

    return minimise(loss, state, settings)


ENTRY = entry(
    "Replay with asymmetric cross-entropy", ACESettings, lambda _: ReplayMethod(update=update)
)
