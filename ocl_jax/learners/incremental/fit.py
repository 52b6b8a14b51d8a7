"""A stage that trains: `Fit` describes it, and `run` is the loop."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from data_pipelines.base.prefetch import prefetched
from ocl_jax.learners.base import Block
from ocl_jax.learners.incremental.settings import Schedule
from ocl_jax.learners.incremental.state import FrozenBody, State, Step
from ocl_jax.learners.training import Batch, Network, Tree, devices, losses, optimiser
from ocl_jax.learners.training.batches import chunks
from ocl_jax.learners.training.optimiser import Hyperparameters, TrainState

Loss = tuple[jax.Array, Tree]  # a batch's loss, and the statistics with that batch recorded

_PAUSE_EVERY = 16  # batches
_SHUFFLE, _BATCH = 1, 2  # keys of independent random numbers


class Lesson(NamedTuple):
    """What a loss is given beside the weights. It is traced, so its values compile nothing."""

    batch: Batch
    seen: Any  # (classes,) booleans
    constants: Mapping[str, Any]  # the loss's own
    new: Any = None  # (classes,) booleans
    frozen: Sequence[jax.Array] = ()  # the batch's features from each of `Fit.frozen`
    epoch: int = 0
    epoch_progress: float = 0.0  # 0 at an epoch's first batch, and 1 at its last
    seed: int = 0


class Fit(NamedTuple):
    """Training to run: epochs over some of the stream's positions.

    Attributes:
        loss: (network, params, stats, lesson) to the batch's loss and the new statistics.
        frozen: extractors that see each batch, augmented alike.
        trained: the parts of the weights that change.
        weight_decay: in place of the setting.
        perturb: (gradients, lesson) to the gradients that the optimiser gets.
        constrain: the weights after the optimiser's step to those that are kept.
    """

    positions: np.ndarray
    schedule: Schedule
    loss: Callable[[Network, Tree, Tree, Lesson], Loss]
    constants: Mapping[str, Any] = {}
    frozen: Sequence[FrozenBody] = ()
    trained: Sequence[str] = ("body", "head")
    augmented: bool = True
    weight_decay: float | None = None
    perturb: Callable[[Tree, Lesson], Tree] | None = None
    constrain: Callable[[Tree], Tree] | None = None


def compiled_step(network: Network, loss: Any, perturb: Any = None, constrain: Any = None) -> Any:
    """Return the jitted `(train, lesson, hyperparameters) -> (train, loss)`. It donates `train`."""
    return devices.compiled(_step, network, (loss, perturb, constrain), donate=True)


def _step(
    network: Network, functions: tuple, train: TrainState, lesson: Lesson, rates: Hyperparameters
) -> tuple[TrainState, jax.Array]:
    loss_of, perturb, constrain = functions
    differentiate = jax.value_and_grad(loss_of, argnums=1, has_aux=True)
    (loss, stats), gradients = differentiate(network, train.params, train.stats, lesson)
    gradients = perturb(gradients, lesson) if perturb else gradients
    train = train.apply_gradients(gradients, stats, rates)
    train = train.replace(params=constrain(train.params)) if constrain else train
    return train, optimiser.nan_if_diverged(loss, train)


def train_state(state: State, step: Step, params: Tree, stats: Tree) -> TrainState:
    """Start to train `params` and `stats`, or go on with the optimiser's state in `state`."""
    name = step.shared.optimiser
    if leaves := jax.tree.leaves(state.opt_state):
        opt_state = optimiser.restored_opt_state(name, params, leaves)
    else:
        opt_state = devices.replicated(optimiser.initial_opt_state(name, params))
    return TrainState(params, stats, opt_state, optimiser=name)


def trained(state: State, train: TrainState, loss: float) -> State:
    """Return `state` with what `train` holds, which may be only some of the body's blocks."""
    body = state.params["body"] | train.params.get("body", {})
    params, stats = state.params | train.params | {"body": body}, state.stats | train.stats
    return state.replace(params=params, stats=stats, opt_state=train.opt_state, loss=loss)


def step_arguments(
    fit: Fit, state: State, step: Step, block: Block, iteration: int
) -> tuple[Lesson, Hyperparameters]:
    """Return what the compiled step takes for `block`, the fit's batch number `iteration`."""
    size, rng = step.settings.batch_size, step.rng(_BATCH, iteration)
    per_epoch = math.ceil(len(fit.positions) / size)
    batch = Batch.of(block.inputs, block.labels, size, rng)
    frozen = [extractor.features(batch, fit.augmented) for extractor in fit.frozen]
    epoch, place = divmod(iteration, per_epoch)
    progress, seed = place / (per_epoch - 1) if per_epoch > 1 else 1.0, int(rng.integers(2**31))
    lesson = Lesson(batch, state.seen, fit.constants, state.new, frozen, epoch, progress, seed)
    decay = step.settings.weight_decay if fit.weight_decay is None else fit.weight_decay
    return lesson, step.shared.hyperparameters(fit.schedule.rate(iteration, per_epoch), decay)


def run(fit: Fit, state: State, step: Step) -> Iterator[State]:
    """Do the batches of `fit` that `state` has not done, and yield the state every few."""
    size, done, shape = step.settings.batch_size, state.progress.done, step.task.input_shape
    per_epoch, trains_body = math.ceil(len(fit.positions) / size), "body" in fit.trained
    flops = sum(frozen.network.forward_flops(shape) for frozen in fit.frozen)
    flops += 3 * trains_body * state.network.forward_flops(shape)
    flops += 6 * state.params["head"]["kernel"].size

    def batches() -> Iterator[np.ndarray]:
        for epoch in range(done // max(per_epoch, 1), fit.schedule.epochs):
            order = step.rng(_SHUFFLE, epoch).permutation(fit.positions)
            yield from chunks(order[max(0, done - epoch * per_epoch) * size :], size)

    update = compiled_step(state.network, fit.loss, fit.perturb, fit.constrain)
    params = {part: state.params[part] for part in fit.trained}
    train, recent = train_state(state, step, params, state.stats if trains_body else {}), []
    for iteration, block in enumerate(prefetched(step.task.stream.read, batches()), done):
        train, loss = update(train, *step_arguments(fit, state, step, block, iteration))
        state = state.counted(done=1, updates=len(block), flops=len(block) * flops)
        recent.append(loss)
        if len(recent) == _PAUSE_EVERY or (iteration + 1) % per_epoch == 0:
            state = trained(state, train, step.checked_loss(recent, fit.schedule.rate_key))
            recent = []
            yield state


def plain_loss(network: Network, params: Tree, stats: Tree, lesson: Lesson) -> Loss:
    """Cross-entropy over the classes seen so far."""
    logits, stats = network.train_logits(params, stats, lesson.batch)
    return losses.mean_cross_entropy(logits, lesson.batch, lesson.seen), stats


def train_on_step(state: State, step: Step) -> Fit:
    """The stage that trains with cross-entropy on the step's samples alone."""
    return Fit(step.positions, step.settings.schedule(), plain_loss)
