"""CLIB: store every sample, train on the buffer alone, and keep what lowers its loss most.

    loss = mean CE(replayed), with Adam
    H_i += 0.1 * (drop - mean H), over the samples trained on since the last measurement

`drop` is the fall of the mean loss over the whole buffer. A new sample starts at its class's mean
importance H, and replaces the least important sample of the largest class.

The rate alternates between r and 0.95 r, for 10 measurements each. If a one-sided Welch test on
the last 10 drops of each finds one better at p < 0.05, r moves that way by the same factor.

It steps and measures by the batch, where the paper does by the sample. The authors' code adds the
mean importance over the batch size to `drop`, where this subtracts the mean.

Koh et al. 2022, "Online Continual Learning on Class Incremental Blurry Task Configuration with
Anytime Inference".
"""

import dataclasses
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np

from data_pipelines.base.prefetch import prefetched
from ocl_jax.learners.base import Stream, Task
from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import Buffer, BufferPolicy, fill
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import Rehearsed, ReplayMethod, Step, step_on
from ocl_jax.learners.replay.progress import Progress
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Count
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, devices, losses
from ocl_jax.learners.training.batches import chunks
from ocl_jax.learners.training.optimiser import nan_if_diverged

_IMPORTANCE_RATE = 0.1
_RATE_STEP, _TRIAL_LENGTH, _TRIALS, _SIGNIFICANCE = 0.95, 10, 10, 0.05
_MEASURED_AT_ONCE = 128
# What a slot holds: H, whether it was trained on since the last measurement, and its loss then and
# when the rate's trial began. A loss is NaN until it is measured.
_VALUES = ("importance", "used", "last_loss", "trial_loss")


@dataclasses.dataclass(frozen=True)
class CLIBSettings(MethodSettings):
    """It takes `steps` for each batch, and measures the buffer's loss every `period` steps.

    With `period` 0, measuring a full buffer gets as much compute as training. The paper takes one
    step for each sample, and measures after every step.
    """

    section = "clib"
    learning_rate: float = 3e-4
    steps: Count = 1
    period: int = 0


def _period(settings: StepSettings) -> int:
    step_work = Passes(settings.batch_size).forward_equivalents
    return settings.period or math.ceil(settings.capacity / step_work)


def _empty(buffer: Buffer, task: Task, settings: StepSettings) -> Buffer:
    """`factor` is r over the setting. `drops` are those of the last trials: high, low, high, ..."""
    return buffer.replace(extras={"steps": 0, "factor": 1.0, "drops": np.empty(0)})


def offer(buffer: Buffer, samples: np.ndarray, *_: object) -> Buffer:
    """Store every sample. The largest class is found with the newcomer counted."""
    samples["last_loss"] = samples["trial_loss"] = np.nan
    for sample in np.split(samples, len(samples)):
        labels, importance = buffer.slots["label"], buffer.slots["importance"]
        peers = labels == sample["label"]
        if len(buffer):
            sample["importance"] = (importance[peers] if peers.any() else importance).mean()
        buffer, left = fill(buffer, sample)
        if len(left):
            sizes = np.bincount(labels)[labels] + peers
            largest = np.flatnonzero(labels == labels[sizes.argmax()])
            buffer.slots[largest[importance[largest].argmin()]] = sample[0]
    return buffer


def _mean_drop(before: np.ndarray, now: np.ndarray) -> float | None:
    measured = ~np.isnan(before)
    return float((before - now)[measured].mean()) if measured.any() else None


def credit(slots: np.ndarray, now: np.ndarray) -> None:
    """Given each slot's loss `now`, move the importance of those that were trained on."""
    used, drop = slots["used"] > 0, _mean_drop(slots["last_loss"], now) or 0.0
    if used.any():
        slots["importance"][used] += _IMPORTANCE_RATE * (drop - slots["importance"][used].mean())
    slots["used"], slots["last_loss"] = 0, now


def adapted(factor: float, drops: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the rate's `factor` and the `drops` that still count, once a trial has added one."""
    from scipy.stats import ttest_ind

    if len(drops) % 2 or len(drops) < 2 * _TRIALS:
        return factor, drops
    drops = drops[-2 * _TRIALS :]
    p = ttest_ind(drops[1::2], drops[::2], equal_var=False, alternative="greater").pvalue
    if p < _SIGNIFICANCE:
        return factor * _RATE_STEP, drops[:0]
    if p > 1 - _SIGNIFICANCE:
        return factor / _RATE_STEP, drops[:0]
    return factor, drops


def _step(network: Network, state: TrainState, batch: Batch, settings: StepSettings) -> TrainState:
    state, info = step_on(network, state, batch, settings)
    return state.replace(extras={"loss": nan_if_diverged(info["loss"], state)})


def _row_losses(network: Network, params: Tree, stats: Tree, batch: Batch) -> jax.Array:
    return losses.cross_entropy(network.logits(params, stats, batch), batch.labels)


def _measure(network: Network, state: TrainState, slots: np.ndarray, stream: Stream) -> np.ndarray:
    row_losses, parts = devices.compiled(_row_losses, network), []
    for block in prefetched(stream.read, chunks(slots["position"], _MEASURED_AT_ONCE)):
        batch = Batch.of(block.inputs, block.labels, _MEASURED_AT_ONCE)
        parts.append(np.asarray(row_losses(state.params, state.stats, batch))[: len(block)])
    return np.concatenate(parts)


def rehearse(
    network: Network,
    state: TrainState,
    buffer: Buffer,
    progress: Progress,
    settings: StepSettings,
    rng: np.random.Generator,
) -> Rehearsed | None:
    """Take the batch's steps, and measure the buffer whenever a period ends."""
    if progress.finished or not progress.budget.steps(progress.batch):
        return None
    slots, stream, size = buffer.slots, progress.task.stream, settings.batch_size
    done, factor, drops = (buffer.extras[key] for key in ("steps", "factor", "drops"))
    count, period, measured = min(size, len(slots)), _period(settings), 0
    step = devices.compiled(_step, network, donate=True)
    for number in range(done + 1, done + settings.steps + 1):
        drawn = rng.choice(len(slots), count, replace=False)
        block = stream.read(slots["position"][drawn])
        rate = settings.learning_rate * factor * _RATE_STEP ** (len(drops) % 2)
        batch = Batch.of(block.inputs, block.labels, size, rng)
        state = step(state, batch, StepSettings(**vars(settings) | {"learning_rate": rate}))
        slots["used"][drawn] = 1
        if number % period == 0:
            credit(slots, now := _measure(network, state, slots, stream))
            measured += len(slots)
        if number % (period * _TRIAL_LENGTH) == 0:
            if (drop := _mean_drop(slots["trial_loss"], now)) is not None:
                factor, drops = adapted(factor, np.append(drops, drop))
            slots["trial_loss"] = now
    buffer = buffer.replace(extras={"steps": number, "factor": factor, "drops": drops})
    info = {"loss": float(state.extras["loss"]), "learning_rate": rate}
    return Rehearsed(state, buffer, Passes(settings.steps * count, measured), info)


def _init(network: Network, state: TrainState, *_: object) -> TrainState:
    return state.replace(optimiser="adam", extras={"loss": np.float32(0)})


def _wait(network: Network, state: TrainState, incoming: Batch, *_: object) -> Step:
    """Take no step on incoming samples. CLIB trains on its buffer alone, in `rehearse`."""
    return state, state.extras | dict.fromkeys(_VALUES, jnp.zeros(len(incoming.mask)))


def clib(settings: StepSettings) -> ReplayMethod:
    """Return CLIB. The budget reckons with a full buffer."""
    measuring = Fraction(settings.capacity, _period(settings))
    work = settings.steps * (Passes(settings.batch_size).forward_equivalents + measuring)
    return ReplayMethod(
        update=_wait,
        init=_init,
        passes=lambda *_: Passes(0),
        buffer=BufferPolicy(init=_empty, offer=offer),
        reports=dict.fromkeys(_VALUES, "scalar"),
        replay_batches=0,
        rehearse=rehearse,
        rehearsal_work=lambda task: work,
        charge_extras=False,
    )


ENTRY = entry("CLIB", CLIBSettings, clib)
