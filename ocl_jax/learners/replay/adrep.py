"""ADRep: experience replay from a FIFO buffer that sizes itself.

    gap = accuracy on replayed samples - accuracy on incoming ones, over a period
    the buffer doubles if gap > margin, since it is being memorised; it halves if gap < -margin

Both accuracies come from the train step's own forward pass, so the loss and the cost are ER's. A
buffer that has grown fills with new samples: those that it dropped are gone.

It starts at `replay.capacity`. The paper has 90 periods a stream.

Cai et al. 2021, "Online Continual Learning with Natural Distribution Shifts".
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import FIFO, Buffer
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import Rehearsed, ReplayMethod, Step, minimise
from ocl_jax.learners.replay.progress import Progress
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Count, Share
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, devices, losses

_NO_COUNTS = {"hits": np.zeros(2, np.int32), "samples": np.zeros(2, np.int32)}  # incoming, replayed


@dataclasses.dataclass(frozen=True)
class ADRepSettings(MethodSettings):
    """The size starts at `replay.capacity`, and is reconsidered every `period` steps."""

    section = "adrep"
    period: Count = 100
    margin: Share = 0.005


def step_and_count(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> Step:
    """Take ER's step. Its info has the "hits" before it, on `incoming` and on `replayed`."""
    batch = incoming.joined(replayed)

    def loss(params: Tree) -> tuple[jax.Array, Tree, Tree]:
        logits, stats = network.train_logits(params, state.stats, batch)
        predictions = jnp.where(state.seen, logits, -jnp.inf).argmax(1)
        is_hit = (predictions == batch.labels) & state.seen[predictions] & batch.mask
        hits = jnp.stack([part.sum() for part in jnp.split(is_hit, [len(incoming.mask)])])
        return losses.mean_cross_entropy(logits, batch), stats, {"hits": hits}

    return minimise(loss, state, settings)


def update(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> Step:
    """Take ER's step, and add to the period's counts."""
    state, info = step_and_count(network, state, incoming, replayed, settings)
    more = {"hits": info["hits"], "samples": jnp.stack([incoming.mask.sum(), replayed.mask.sum()])}
    return state.replace(extras=jax.tree.map(jnp.add, state.extras, more)), info


def resize(
    network: Network,
    state: TrainState,
    buffer: Buffer,
    progress: Progress,
    settings: StepSettings,
    rng: np.random.Generator,
) -> Rehearsed | None:
    """At the end of a period, make room for twice or half as many samples as are stored."""
    if progress.finished or progress.steps % settings.period:
        return None
    hits, samples = (np.asarray(state.extras[key]) for key in ("hits", "samples"))
    gap = hits[1] / samples[1] - hits[0] / samples[0] if samples.all() else 0.0
    capacity = buffer.capacity
    if gap > settings.margin:
        capacity = max(2 * len(buffer), capacity)
    elif gap < -settings.margin:
        capacity = max(len(buffer) // 2, min(settings.batch_size, capacity))
    buffer = buffer.replace(capacity=capacity, slots=buffer.slots[-capacity:])
    state = state.replace(extras=devices.replicated(_NO_COUNTS))
    return Rehearsed(state, buffer, Passes(0), {"capacity": capacity, "accuracy_gap": gap})


def adrep(settings: StepSettings) -> ReplayMethod:
    """Return ADRep."""
    return ReplayMethod(
        update=update,
        init=lambda network, state, *_: state.replace(extras=_NO_COUNTS),
        buffer=FIFO,
        rehearse=resize,
        charge_extras=False,
    )


ENTRY = entry("Adaptive replay size", ADRepSettings, adrep)
