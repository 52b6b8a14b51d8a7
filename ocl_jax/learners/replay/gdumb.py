"""GDumb: fill a class-balanced buffer greedily, and train a fresh network on that alone.

    a sample is stored if there is room, or its class holds less than capacity / classes seen
    it then replaces a random sample of a largest class
    loss = mean CE(stored), from the first weights, with the gradient's norm clipped

The rate falls as a cosine to a hundredth, and restarts after 1, 2, 4, ... epochs. The paper trains
once, for 128 epochs or more. Here that is repeated along the stream, and at its end, so that
there is a network to predict with. Its optional CutMix is left out.

Prabhu et al. 2020, "GDumb: A Simple Approach that Questions Our Progress in Continual Learning".
"""

import dataclasses
import itertools
import math
from fractions import Fraction

import jax
import numpy as np
import optax

from data_pipelines.base.prefetch import prefetched
from ocl_jax.learners.base import Task
from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import Buffer, BufferPolicy, fill
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import Rehearsed, ReplayMethod
from ocl_jax.learners.replay.progress import Progress
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Count
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, devices, losses
from ocl_jax.learners.training.batches import chunks
from ocl_jax.learners.training.optimiser import nan_if_diverged

_PUBLISHED_EPOCHS = 128
_CLIP = optax.clip_by_global_norm(10.0)


@dataclasses.dataclass(frozen=True)
class GDumbSettings(MethodSettings):
    """It trains where a step of the stream ends, or every `period` samples if it has no steps.

    It also trains at the end. With `epochs` 0, each training gets the steps that ER would take
    meanwhile, and the schedule of 128 epochs is squeezed into them.
    """

    section = "gdumb"
    learning_rate: float = 0.05
    epochs: int = 0
    period: Count = 1000


def offer(
    buffer: Buffer, samples: np.ndarray, settings: StepSettings, rng: np.random.Generator
) -> Buffer:
    """Store the samples while there is room, and then by the rule above."""
    buffer, left = fill(buffer, samples)
    seen, labels = buffer.extras["seen"], buffer.slots["label"]
    seen[labels] = True
    stored = np.bincount(labels, minlength=len(seen))
    for sample in left:
        seen[sample["label"]] = True
        if stored[sample["label"]] < buffer.capacity / seen.sum():
            slot = rng.choice(np.flatnonzero(stored[labels] == stored.max()))
            stored[labels[slot]] -= 1
            stored[sample["label"]] += 1
            buffer.slots[slot] = sample
    return buffer


def _empty(buffer: Buffer, task: Task, settings: StepSettings) -> Buffer:
    return buffer.replace(extras={"seen": np.zeros(len(task.classes), bool), "trained_at": 0})


def init(network: Network, state: TrainState, task: Task, settings: StepSettings) -> TrainState:
    """Keep the first weights, from which every training starts."""
    return state.replace(extras={"first": [state.params, state.stats], "loss": np.float32(0)})


def rate_factor(epoch: int) -> float:
    """Return the share of the learning rate that an epoch gets. Epoch 0 warms up."""
    if not epoch:
        return 0.1
    cycle = 1 << (epoch.bit_length() - 1)
    return 0.01 + 0.99 * (1 + math.cos(math.pi * (epoch - cycle) / cycle)) / 2


def _step(network: Network, state: TrainState, batch: Batch, hyperparameters: Tree) -> Tree:
    def loss(params: Tree) -> tuple[jax.Array, Tree]:
        logits, stats = network.train_logits(params, state.stats, batch)
        return losses.mean_cross_entropy(logits, batch), stats

    (value, stats), gradients = jax.value_and_grad(loss, has_aux=True)(state.params)
    clipped, _ = _CLIP.update(gradients, optax.EmptyState())
    state = state.apply_gradients(clipped, stats, hyperparameters)
    return state, nan_if_diverged(value, state)


def _samples_between_trainings(task: Task, settings: StepSettings) -> int:
    return task.boundaries[-1] // len(task.boundaries) if len(task.boundaries) else settings.period


def _is_due(progress: Progress, settings: StepSettings) -> bool:
    ends, observed, size = progress.task.boundaries, progress.observed, settings.batch_size
    if len(ends):  # a step is tested as it ends, so train at the last whole batch in it
        return any(observed <= end < observed + size for end in ends[:-1])
    return progress.batch * size // settings.period < observed // settings.period


def rehearse(
    network: Network,
    state: TrainState,
    buffer: Buffer,
    progress: Progress,
    settings: StepSettings,
    _: np.random.Generator,
) -> Rehearsed | None:
    """Train afresh, if it is time. The weights depend only on the stored samples and the seed."""
    is_due = progress.finished or _is_due(progress, settings)
    if not is_due or buffer.extras["trained_at"] == progress.observed:
        return None
    task, size, positions = progress.task, settings.batch_size, np.sort(buffer.slots["position"])
    steps = settings.epochs * math.ceil(len(positions) / size)
    steps = steps or max(2 * _samples_between_trainings(task, settings) // size, 1)
    shuffling, augmenting = np.random.default_rng(task.seed).spawn(2)
    orders = (shuffling.permutation(positions) for _ in itertools.count())
    batches = itertools.islice((part for order in orders for part in chunks(order, size)), steps)

    # The state's own optimiser never steps, so it is still as new.
    params, stats = state.extras["first"]
    fresh = devices.replicated(TrainState(params, stats, state.opt_state))
    step, updates = devices.compiled(_step, network, donate=True), 0
    fixed = {"momentum": settings.momentum, "weight_decay": settings.weight_decay}
    for number, block in enumerate(prefetched(task.stream.read, batches)):
        epoch = number * (settings.epochs or _PUBLISHED_EPOCHS) // steps
        rate = settings.learning_rate * rate_factor(epoch)
        batch = Batch.of(block.inputs, block.labels, size, augmenting)
        fresh, loss = step(fresh, batch, fixed | {"learning_rate": rate})
        updates += len(block)
    extras = state.extras | {"loss": loss}
    state = state.replace(params=fresh.params, stats=fresh.stats, extras=extras)
    buffer = buffer.replace(extras=buffer.extras | {"trained_at": progress.observed})
    return Rehearsed(state, buffer, Passes(updates), {"loss": float(loss)})


def _wait(network: Network, state: TrainState, *_: object) -> tuple[TrainState, Tree]:
    """Take no step on incoming samples. GDumb trains on its buffer alone, in `rehearse`."""
    return state, {"loss": state.extras["loss"]}


def gdumb(settings: StepSettings) -> ReplayMethod:
    """Return GDumb. With `epochs`, the budget reckons with a full buffer."""

    def rehearsal_work(task: Task) -> Fraction:
        work = Passes(settings.epochs * settings.capacity).forward_equivalents
        return Fraction(work * settings.batch_size, _samples_between_trainings(task, settings))

    return ReplayMethod(
        update=_wait,
        init=init,
        passes=lambda *_: Passes(0),
        buffer=POLICY,
        replay_batches=0,
        rehearse=rehearse,
        rehearsal_work=rehearsal_work,
        charge_extras=False,
    )


POLICY = BufferPolicy(init=_empty, offer=offer)
ENTRY = entry("GDumb", GDumbSettings, gdumb)
