"""REMIND: replay quantised feature maps through the network's last block.

After the base step only that block and the head learn, by one step a sample:

    batch = the sample's decoded map, and `replayed` maps m * a + (1 - m) * b of stored a and b
    loss  = m * cross-entropy(a's label) + (1 - m) * cross-entropy(b's), m ~ Beta(mixup, mixup)

Hayes et al. 2020, "REMIND Your Neural Network to Prevent Catastrophic Forgetting".
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from data_pipelines.base.errors import InputError
from ocl_jax.learners.incremental import fit, staged
from ocl_jax.learners.incremental.code_buffer import CodeBuffer
from ocl_jax.learners.incremental.nominal import Nominal, Workload
from ocl_jax.learners.incremental.settings import TrainingSettings
from ocl_jax.learners.incremental.staged import Stage, instant, training
from ocl_jax.learners.incremental.state import State, Step, feature_flops, features, read_features
from ocl_jax.learners.settings import Count
from ocl_jax.learners.training import Batch, Network, Tree, augment, devices, losses
from ocl_jax.learners.training.batches import chunks
from ocl_jax.learners.training.network import apply_head
from ocl_jax.learners.training.optimiser import Hyperparameters

_FITTED_VECTORS = 32_768  # 128 for each centroid
_LEAST_AREA = 2 / 7
_RATE_FALL, _RATE_DROPS = 0.01, 13  # over the samples of one class
_REPLAY, _EVICT = 0, 1  # keys of independent random numbers


@dataclasses.dataclass(frozen=True)
class RemindSettings(TrainingSettings):
    """The config's `remind` section. The shared keys are those of the base step."""

    section = "remind"
    codebooks: Count = 32
    replayed: int = 50
    stored: int = 0  # 0 for all
    mixup: float = 0.1
    class_size: int = 0  # the samples over which a class's rate falls; 0 for the mean
    stream_learning_rate: float = 0.001
    stream_weight_decay: float = 1e-5

    def nominal(self, work: Workload) -> Nominal:
        """Return the cost of `work` by the published formula."""
        lower_blocks = functools.partial(work.body.apply, stop=work.body.blocks - 1)
        *places, channels = jax.eval_shape(lower_blocks, work.variables(), work.body_input).shape
        code_bytes = math.prod(places) * min(self.codebooks, channels)
        stored = min(self.stored or work.samples, work.samples) * code_bytes
        updates = (self.replayed + 1) * (work.samples - work.base_samples)
        return Nominal(work.parameters(), stored, updates)


class Kept(struct.PyTreeNode):
    """The count of each class's `arrivals`, and the quantiser's `centroids`."""

    arrivals: np.ndarray
    centroids: Tree = None


def _init(state: State, step: Step[RemindSettings]) -> State:
    if step.architecture.inputs == "images" and state.network.body.blocks < 2:
        raise InputError("remind needs a ResNet of two blocks or more. Raise network.blocks.")
    buffer = CodeBuffer(min(step.settings.stored or len(step.labels), len(step.labels)))
    return state.replace(kept=Kept(np.zeros(len(state.seen), np.int64)), buffer=buffer)


def _last_block(network: Network) -> int:
    return network.body.blocks - 1


def _plastic(state: State) -> tuple[Tree, Tree]:
    """Return the weights and statistics that go on learning."""
    block = f"block_{_last_block(state.network)}"
    params = {"body": {block: state.params["body"][block]}, "head": state.params["head"]}
    return params, {name: stats for name, stats in state.stats.items() if name == block}


def encode(maps: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return a byte for each slice of the channels, at each place of `maps`."""
    from ocl_jax.memory import quantiser

    codes = quantiser.encode(maps.reshape(-1, maps.shape[-1]), centroids)
    return codes.reshape(*maps.shape[:-1], -1)


def _decode(codes: jax.Array, centroids: jax.Array, params: Tree) -> jax.Array:
    """Return the maps, without the zeros that padded them to whole slices."""
    (block,) = params["body"].values()
    channels = block.get("conv1", block)["kernel"].shape[-2]
    slices = centroids[jnp.arange(len(centroids)), codes.astype(jnp.int32)]
    return slices.reshape(*codes.shape[:-1], -1)[..., :channels]


def fit_quantiser(state: State, step: Step[RemindSettings]) -> State:
    """The stage that fits the codebooks to the maps of some of the base step's samples."""
    from ocl_jax.memory import quantiser

    parts, shuffled = [], step.rng().permutation(step.positions)
    for block in read_features(state, step, shuffled, _last_block(state.network)):
        parts.append(block.inputs.reshape(-1, block.inputs.shape[-1]))
        state = state.counted(flops=len(block) * feature_flops(state, step))
        if sum(map(len, parts)) >= _FITTED_VECTORS:
            break
    centroids = quantiser.fit(np.concatenate(parts), step.settings.codebooks, step.task.seed)
    return state.with_kept(centroids=centroids)


def _stored(state: State[Kept], step: Step, code: np.ndarray, label: int) -> State:
    state.buffer.add(code, label, functools.partial(step.rng, state.progress.done, _EVICT))
    arrivals = state.kept.arrivals + (np.arange(len(state.seen)) == label)
    return state.counted(done=1).with_kept(arrivals=arrivals)


def _arrivals(state: State[Kept], step: Step) -> Iterator[list[tuple[np.ndarray, int]]]:
    """Yield the codes and labels of the step's samples that are still to do, a batch at a time."""
    todo = step.positions[state.progress.done :]
    for block in read_features(state, step, todo, _last_block(state.network)):
        yield list(zip(encode(block.inputs, state.kept.centroids), block.labels, strict=True))


def store_base(state: State[Kept], step: Step) -> Iterator[State]:
    """The stage that puts the base step's codes in the buffer."""
    for samples in _arrivals(state, step):
        for code, label in samples:
            state = _stored(state, step, code, label)
        state = state.counted(flops=len(samples) * feature_flops(state, step))
        yield state


def mixup_loss(network: Network, params: Tree, stats: Tree, lesson: fit.Lesson) -> fit.Loss:
    """The loss above. The batch holds codes, and so do the constant `partners`."""

    def maps(of: Batch) -> jax.Array:
        decoded = _decode(of.inputs, lesson.constants["centroids"], params)
        if decoded.ndim == 2:
            return decoded
        return augment.resized_crop(decoded, of.draws, decoded.shape[1], _LEAST_AREA)

    batch, partners = lesson.batch, lesson.constants["partners"]
    mix = jnp.where(jnp.arange(len(batch.mask)) == 0, 1, lesson.constants["mix"])
    outputs, changed = network.body.apply(
        {"params": params["body"], "batch_stats": stats},
        jax.vmap(lambda share, a, b: share * a + (1 - share) * b)(mix, maps(batch), maps(partners)),
        train=True,
        mask=batch.mask,
        start=_last_block(network),
        mutable=["batch_stats"],
    )
    logits = apply_head(params["head"], outputs)
    first, second = (losses.cross_entropy(logits, b.labels, lesson.seen) for b in (batch, partners))
    return losses.mean(mix * first + (1 - mix) * second, batch.mask), changed.get("batch_stats", {})


def step_arguments(
    state: State[Kept], step: Step[RemindSettings], code: np.ndarray, label: int, centroids: Tree
) -> tuple[fit.Lesson, Hyperparameters]:
    """Return what the train step takes for one arrival, which is row 0 and is not mixed."""
    settings, arrivals = step.settings, state.kept.arrivals
    rng = step.rng(state.progress.done, _REPLAY)

    def draw() -> Batch:
        codes, labels = state.buffer.draw(settings.replayed, rng)
        rows = np.concatenate([code[None], codes]), np.append(label, labels)
        return Batch.of(*rows, settings.replayed + 1, rng)

    batch, partners = draw(), draw()
    mix = rng.beta(settings.mixup, settings.mixup) if settings.mixup else 1.0
    seen = (arrivals > 0) | (np.arange(len(arrivals)) == label)
    class_size = settings.class_size or len(step.labels) / len(arrivals)
    drops = min(int(_RATE_DROPS * arrivals[label] / class_size), _RATE_DROPS)
    rate = settings.stream_learning_rate * _RATE_FALL ** (drops / _RATE_DROPS)
    lesson = fit.Lesson(batch, seen, {"partners": partners, "mix": mix, "centroids": centroids})
    return lesson, step.shared.hyperparameters(rate, settings.stream_weight_decay)


def stream(state: State[Kept], step: Step[RemindSettings]) -> Iterator[State]:
    """The stage that learns and then stores each sample, in order."""
    network, rows = state.network, 1 + step.settings.replayed
    shape, last = step.task.input_shape, _last_block(network)
    plastic = network.forward_flops(shape, stop=last + 1) - network.forward_flops(shape, stop=last)
    plastic += 2 * state.params["head"]["kernel"].size
    flops = feature_flops(state, step) + 3 * rows * plastic
    update = fit.compiled_step(network, mixup_loss)
    centroids = devices.replicated(state.kept.centroids)
    # A copy, because training donates its weights while `_arrivals` still reads the state's.
    train = fit.train_state(state, step, *devices.replicated(_plastic(state)))
    for samples in _arrivals(state, step):
        recent = []
        for code, label in samples:
            train, loss = update(train, *step_arguments(state, step, code, label, centroids))
            state = _stored(state, step, code, label)
            recent.append(loss)
        state = state.counted(updates=len(samples) * rows, flops=len(samples) * flops)
        state = fit.trained(state, train, step.checked_loss(recent, "stream_learning_rate"))
        yield state


def _logits(network: Network, params: Tree, stats: Tree, codes: Any, centroids: Any) -> jax.Array:
    variables = {"params": params["body"], "batch_stats": stats}
    maps = _decode(codes, centroids, params)
    outputs = network.body.apply(variables, maps, start=_last_block(network))
    return apply_head(params["head"], outputs)


def _predict(state: State[Kept], step: Step, inputs: np.ndarray) -> np.ndarray:
    size, centroids = step.settings.batch_size, state.kept.centroids
    codes = encode(features(state, step, inputs, _last_block(state.network)), centroids)
    logits = functools.partial(devices.compiled(_logits, state.network), *_plastic(state))
    parts = [logits(devices.split_rows(part, size), centroids) for part in chunks(codes, size)]
    return np.concatenate([np.asarray(part)[:size] for part in parts])[: len(codes)]


METHOD = staged.Method(
    [
        training("train", fit.train_on_step),
        instant("fit_quantiser", fit_quantiser),
        Stage("store_base", store_base),
    ],
    [Stage("stream", stream)],
    stored_bytes=lambda state, step: state.buffer.nbytes,
    init=_init,
    predict=_predict,
)
ENTRY = staged.entry("REMIND", RemindSettings, METHOD)
