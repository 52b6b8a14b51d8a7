"""A replay method as a value, and the gradient step that most are made of."""

import dataclasses
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.base import Block, Task
from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import Buffer, BufferPolicy
from ocl_jax.learners.replay.progress import Progress
from ocl_jax.learners.replay.settings import StepSettings
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, losses

Info = dict[str, jax.Array]
Step = tuple[TrainState, Info]


class Rehearsed(NamedTuple):
    """The result of work on the buffer alone.

    Attributes:
        state: The next train state.
        buffer: The next buffer.
        passes: The work done, for the meter.
        info: Scalars to log. A "loss" among them is checked for divergence.
    """

    state: TrainState
    buffer: Buffer
    passes: Passes
    info: Mapping[str, Any] | None = None


Rehearse = Callable[
    [Network, TrainState, Buffer, Progress, StepSettings, np.random.Generator], Rehearsed | None
]


def _unchanged(network: Network, state: TrainState, task: Task, settings: Any) -> TrainState:
    return state


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayMethod:
    """An online method that trains a network, as parts. Only `update` is needed.

    Args:
        update: `(network, state, incoming, replayed, settings) -> (state, info)`, one pure train
            step. It is compiled, and runs on all devices. `info` holds "loss", and an array with
            a row for each incoming sample under each name in `reports`.
        init: `(network, state, task, settings) -> state`, which adds the method's `extras`. It may
            also change `params` and `optimiser`; `opt_state` is made afterwards.
        passes: `(incoming, replayed) -> Passes`: a step's work, from its counts of real samples.
            It sets the meter and the budget. By default each sample is backpropagated once.
        buffer: What to store and draw. By default, the policy that `replay.buffer` names.
        reports: The values that `update` reports for each sample, with the size of each:
            "scalar", "classes" or "features". The buffer keeps them with the sample, and
            they come back as `replayed.stored`.
        settings: The method's own, which join the `replay` section. `learning_rate` is 0.005
            unless it is among them.
        replay_batches: The size of `replayed`, in incoming batches. With 0 and no `buffer`,
            nothing is stored.
        with_replacement: Whether a draw may hold a sample twice.
        schedule: `(progress, settings) -> dict` of numbers and flags that join the next step's
            settings, such as whether a teacher is due to be replaced.
        partners: `(buffer, incoming, rng) -> positions` of up to `partner_batches` batches of
            observed samples, chosen by the incoming block. They follow the draw in `replayed`.
        partner_batches: The room for them.
        predict: `(network, params, stats, batch) -> scores`, if not the head's logits.
        rehearse: `(network, state, buffer, progress, settings, rng) -> Rehearsed`, or None if
            nothing is due: work on the buffer alone, such as at the end of a task. It is called
            on the host after each batch, skipped ones too.
        rehearsal_work: `(task) -> number`: what `rehearse` does for a batch on average, in
            forward passes, for the budget.
        repeats: Steps on each batch, on average.
        complexity: Its published compute relative to ER, to set the budget instead of `passes`.
        charge_extras: Whether `extras` count as memory. By convention, teachers and an
            optimiser's statistics do not.
    """

    # The train step.
    update: Callable[[Network, TrainState, Batch, Batch, StepSettings], Step]
    init: Callable[[Network, TrainState, Task, StepSettings], TrainState] = _unchanged
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    schedule: Callable[[Progress, StepSettings], Mapping[str, Any]] = lambda progress, settings: {}
    repeats: Fraction | int = 1
    predict: Callable[[Network, Tree, Tree, Batch], jax.Array] = Network.logits

    # What is stored, and what is replayed.
    buffer: BufferPolicy | None = None
    reports: Mapping[str, str] = dataclasses.field(default_factory=dict)
    replay_batches: int = 1
    with_replacement: bool = True
    partners: Callable[[Buffer, Block, np.random.Generator], np.ndarray] | None = None
    partner_batches: int = 0
    rehearse: Rehearse | None = None

    # The cost.
    passes: Callable[[int, int], Passes] = lambda incoming, replayed: Passes(incoming + replayed)
    rehearsal_work: Callable[[Task], Fraction | int] = lambda task: 0
    complexity: Fraction | None = None
    charge_extras: bool = True


def minimise(loss: Callable[[Tree], tuple], state: TrainState, settings: StepSettings) -> Step:
    """Take one step of the optimiser, and return the next state and the step's info.

    Args:
        loss: From `params` to `(value, stats)`, the loss and the batch statistics that its
            forward passes returned, or to `(value, stats, info)` to report more.
        state: The state to step from.
        settings: Those that `update` was given.
    """

    def with_aux(params: Tree) -> tuple[jax.Array, tuple[Tree, Info]]:
        value, stats, *info = loss(params)
        return value, (stats, dict(*info))

    (value, (stats, info)), gradients = jax.value_and_grad(with_aux, has_aux=True)(state.params)
    return state.apply_gradients(gradients, stats, vars(settings)), info | {"loss": value}


def step_on(network: Network, state: TrainState, batch: Batch, settings: StepSettings) -> Step:
    """Take one step on the batch's mean cross-entropy."""

    def loss(params: Tree) -> tuple[jax.Array, Tree]:
        logits, stats = network.train_logits(params, state.stats, batch)
        return losses.mean_cross_entropy(logits, batch), stats

    return minimise(loss, state, settings)


def classes_in(batch: Batch, state: TrainState) -> jax.Array:
    """Return (classes,) booleans, true for the classes of the batch's real rows."""
    return jnp.zeros_like(state.seen).at[batch.labels].max(batch.mask)


def predictor(state: TrainState) -> Tree:
    """Return the part of the state that predicts."""
    return {"params": state.params, "stats": state.stats, "seen": state.seen}
