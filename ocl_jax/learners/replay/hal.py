"""Hindsight anchor learning: keep the outputs steady on the inputs most likely to be forgotten.

    trial = the parameters after ER's step, without momentum
    loss = ER's + weight * mean (logits(anchors) - logits(anchors; trial))^2

At the end of a task, a copy of the network takes a step on the buffer alone, and each class of the
task gets an anchor e, by gradient ascent from noise on

    CE(e; that copy) - CE(e) - closeness * |features(e) - running mean of features|^2

The buffer is a ring. The anchors' passes and their ascent are charged to the budget.

No gradient flows through the trial step. Only the latest anchors are kept, and no step of their
ascent is longer than 1.

Chaudhry et al. 2021, "Using Hindsight to Anchor Past Knowledge in Continual Learning"; the details
are those of Buzzega et al.'s Mammoth.
"""

import dataclasses
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.base import Task
from ocl_jax.learners.replay import er_ring
from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import Buffer, unless_chosen
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import Rehearsed, ReplayMethod, Step
from ocl_jax.learners.replay.progress import Progress
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Count, Share
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, devices, losses
from ocl_jax.learners.training.network import apply_head


@dataclasses.dataclass(frozen=True)
class HALSettings(MethodSettings):
    """The paper's lambda is `weight`, its gamma `closeness` and its beta `inertia`.

    A task ends where a step of the stream does, or every `period` samples if it has no steps.
    The latest `anchors` are kept. With `trial_momentum`, the penalty feeds the momentum that it
    grows with, and training can diverge.
    """

    section = "hal"
    weight: float = 0.1
    closeness: float = 0.1
    inertia: Share = 0.5
    anchors: Count = 32
    ascent_steps: int = 100
    period: Count = 5000
    trial_momentum: bool = False


def init(network: Network, state: TrainState, task: Task, settings: StepSettings) -> TrainState:
    """Make room for the anchors, which are inputs of the body."""
    shape = network.body_input(task.input_shape).shape[1:]
    extras = {
        "anchors": np.zeros((settings.anchors, *shape), np.float32),
        "anchors_made": np.int32(0),
        "mean_features": np.zeros(network.body.width, np.float32),
    }
    return state.replace(extras=extras)


def _forward(network: Network, params: Tree, stats: Tree, anchors: jax.Array) -> Tree:
    features = network.body.apply({"params": params["body"], "batch_stats": stats}, anchors)
    return features, apply_head(params["head"], features)


def update(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> Step:
    """Try ER's step, and then take it with the penalty for what it did to the anchors."""
    batch, extras = incoming.joined(replayed), state.extras

    def er_loss(params: Tree) -> tuple[jax.Array, Tree]:
        features, stats = network.train_features(params, state.stats, batch)
        logits = apply_head(params["head"], features)
        return losses.mean_cross_entropy(logits, batch), (stats, features)

    (loss, (stats, features)), gradients = jax.value_and_grad(er_loss, has_aux=True)(state.params)
    momentum = settings.momentum if settings.trial_momentum else 0.0
    trial = state.apply_gradients(gradients, stats, vars(settings) | {"momentum": momentum}).params
    _, targets = _forward(network, trial, state.stats, extras["anchors"])

    def anchor_loss(params: Tree) -> jax.Array:
        _, logits = _forward(network, params, state.stats, extras["anchors"])
        made = jnp.arange(settings.anchors) < extras["anchors_made"]
        return settings.weight * losses.mean(((logits - targets) ** 2).mean(1), made)

    penalty, pull = jax.value_and_grad(anchor_loss)(state.params)
    state = state.apply_gradients(jax.tree.map(jnp.add, gradients, pull), stats, vars(settings))
    latest = features[: len(incoming.mask)].mean(0, where=incoming.mask[:, None])
    mean = settings.inertia * extras["mean_features"] + (1 - settings.inertia) * latest
    return state.replace(extras=extras | {"mean_features": mean}), {"loss": loss + penalty}


def add_anchors(
    network: Network, state: TrainState, remembered: Batch, seeds: Batch, settings: StepSettings
) -> TrainState:
    """Turn each real row of `seeds`, which is noise with a label, into an anchor."""

    def buffer_loss(params: Tree) -> jax.Array:
        logits, _ = network.train_logits(params, state.stats, remembered)
        return losses.mean_cross_entropy(logits, remembered)

    rate, extras = settings.learning_rate, state.extras
    gradients = jax.grad(buffer_loss)(state.params)
    hindsight = jax.tree.map(lambda p, g: p - rate * g, state.params, gradients)

    def forgetting(anchors: jax.Array) -> jax.Array:
        features, now = _forward(network, state.params, state.stats, anchors)
        _, later = _forward(network, hindsight, state.stats, anchors)
        rise = losses.cross_entropy(later, seeds.labels) - losses.cross_entropy(now, seeds.labels)
        distance = ((features - extras["mean_features"]) ** 2).sum(1)
        return (rise - settings.closeness * distance).sum()

    def ascend(_: int, anchors: jax.Array) -> jax.Array:
        move = rate * jax.grad(forgetting)(anchors)
        length = jnp.sqrt(jnp.sum(move**2, tuple(range(1, move.ndim)), keepdims=True))
        return anchors + move / jnp.maximum(length, 1)  # longer steps can diverge

    new = jax.lax.fori_loop(0, settings.ascent_steps, ascend, seeds.inputs)
    made = extras["anchors_made"]
    slots = jnp.where(
        seeds.mask, (made + jnp.arange(len(new))) % settings.anchors, settings.anchors
    )
    anchors = extras["anchors"].at[slots].set(new, mode="drop")
    changes = {"anchors": anchors, "anchors_made": made + seeds.mask.sum()}
    return state.replace(extras=extras | changes)


def _task_just_ended(progress: Progress, period: int) -> slice | None:
    """Return the positions of the task that ended in the current batch, if one did."""
    first, boundaries = progress.batch * progress.budget.batch_size, progress.task.boundaries

    def latest_end(position: int) -> int:
        if len(boundaries):  # anchors after the last task would serve nothing
            return max((end for end in boundaries[:-1] if end <= position), default=0)
        return position - position % period

    start, stop = latest_end(first), latest_end(progress.observed)
    return slice(start, stop) if start < stop and not progress.finished else None


def rehearse(
    network: Network,
    state: TrainState,
    buffer: Buffer,
    progress: Progress,
    settings: StepSettings,
    rng: np.random.Generator,
) -> Rehearsed | None:
    """At the end of a task, learn an anchor for each of its commonest classes."""
    if not (ended := _task_just_ended(progress, settings.period)):
        return None
    stream, size = progress.task.stream, settings.batch_size
    counts = np.bincount(stream.labels[ended])
    labels = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), settings.anchors)]
    noise = rng.random((len(labels), *state.extras["anchors"].shape[1:]), np.float32)
    past = stream.read(progress.positions(buffer, rng.integers(len(buffer), size=size)))
    remembered = Batch.of(past.inputs, past.labels, size, rng)
    seeds = Batch.of(noise, labels, settings.anchors)
    state = devices.compiled(add_anchors, network)(state, remembered, seeds, settings)
    return Rehearsed(state, buffer, _ascent_passes(len(labels), settings))


def _ascent_passes(anchors: int, settings: StepSettings) -> Passes:
    return Passes(settings.batch_size + 2 * settings.ascent_steps * anchors)


def hal(settings: StepSettings) -> ReplayMethod:
    """Return HAL. Each step is charged for all the anchors' slots, as it computes them all."""

    def rehearsal_work(task: Task) -> Fraction:
        tasks, classes = len(task.boundaries), len(task.classes)
        length = task.boundaries[-1] // tasks if tasks else settings.period
        anchors = min(settings.anchors, classes // max(tasks, 1))
        work = _ascent_passes(anchors, settings).forward_equivalents
        return Fraction(work * settings.batch_size, length)

    return ReplayMethod(
        update=update,
        init=init,
        passes=lambda new, old: Passes(new + old + settings.anchors, settings.anchors),
        buffer=unless_chosen(er_ring.POLICY, settings),
        rehearse=rehearse,
        rehearsal_work=rehearsal_work,
    )


ENTRY = entry("Hindsight anchor learning", HALSettings, hal)
