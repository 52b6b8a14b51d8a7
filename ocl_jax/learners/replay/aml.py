"""ER-AML: incoming samples learn by contrast, and only with the classes of their own batch.

Each incoming sample draws a positive of its class and a negative of another class in the batch,
from the buffer or the batch. With f the features at length 1, and P all those partners:

    contrast_i = -mean over p in P of i's class of log softmax_P(f_i.f_p / T)
    loss = T / 0.07 * mean contrast(incoming) + mean CE(replayed)

The head's logits are 10 times a cosine. The partners' passes bring the cost to twice ER's.

A batch of one class has no negatives, so it is learned only through replay.

Caccia et al. 2022, "New Insights on Reducing Abrupt Representation Change in Online Continual
Learning".
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import Block, Task
from ocl_jax.learners.replay.buffer import RESERVOIR, Buffer, unless_chosen
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.gradients import unit
from ocl_jax.learners.replay.method import ReplayMethod, Step, minimise
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Positive
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, losses

_SCALE = 10.0
_BASE_TEMPERATURE = 0.07  # the authors' loss has this factor, from supervised contrastive learning


@dataclasses.dataclass(frozen=True)
class AMLSettings(MethodSettings):
    """`temperature` is the contrastive loss's."""

    section = "aml"
    temperature: Positive = 0.2


def init(network: Network, state: TrainState, task: Task, settings: StepSettings) -> TrainState:
    """Drop the head's bias."""
    head = {"kernel": state.params["head"]["kernel"]}
    return state.replace(params=state.params | {"head": head})


def predict(network: Network, params: Tree, stats: Tree, batch: Batch) -> jax.Array:
    """Return the cosine head's logits."""
    return _cosine_logits(params, network.features(params, stats, batch))


def _cosine_logits(params: Tree, features: jax.Array) -> jax.Array:
    return _SCALE * unit(features) @ unit(params["head"]["kernel"].T).T


def partners(buffer: Buffer, incoming: Block, rng: np.random.Generator) -> np.ndarray:
    """Return a positive and a negative in turn, for each incoming sample that has both."""
    related = buffer.slots[np.isin(buffer.slots["label"], incoming.labels)]
    positions = np.concatenate([related["position"], incoming.positions])
    labels = np.concatenate([related["label"], incoming.labels])
    chosen = []
    for position, label in zip(incoming.positions, incoming.labels, strict=True):
        positives = positions[(labels == label) & (positions != position)]
        negatives = positions[labels != label]
        if len(positives) and len(negatives):
            chosen += [rng.choice(positives), rng.choice(negatives)]
    return np.array(chosen, int)


def update(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> Step:
    """Step on the contrastive loss of the incoming batch, and the cross-entropy of replay."""
    size = settings.batch_size
    old, pool = replayed.take(slice(size)), replayed.take(slice(size, 3 * size))
    alike = (incoming.labels[:, None] == pool.labels) & pool.mask
    anchors = incoming.mask & alike[:, ::2].any(1)  # those that drew partners

    def loss(params: Tree) -> tuple[jax.Array, Tree]:
        new_features, stats = network.train_features(params, state.stats, incoming)
        pool_features, stats = network.train_features(params, stats, pool)
        old_features, stats = network.train_features(params, stats, old)
        similarities = unit(new_features) @ unit(pool_features).T / settings.temperature
        log_p = losses.log_softmax(similarities, pool.mask)
        contrast = -jnp.where(alike, log_p, 0).sum(1) / jnp.maximum(alike.sum(1), 1)
        contrast = settings.temperature / _BASE_TEMPERATURE * losses.mean(contrast, anchors)
        remembered = losses.mean_cross_entropy(_cosine_logits(params, old_features), old)
        # The first batch has nothing to replay, so it trains the head itself.
        first = losses.mean_cross_entropy(_cosine_logits(params, new_features), incoming)
        return jnp.where(old.mask.any(), contrast + remembered, first), stats

    return minimise(loss, state, settings)


def aml(settings: StepSettings) -> ReplayMethod:
    """Return ER-AML."""
    if settings.batch_size < 2:
        raise InputError(
            "aml contrasts the classes within a batch, and a batch of one has none to contrast. "
            "Raise replay.batch_size."
        )
    return ReplayMethod(
        update=update,
        init=init,
        predict=predict,
        buffer=unless_chosen(RESERVOIR, settings),
        partners=partners,
        partner_batches=2,
    )


ENTRY = entry("Replay with asymmetric metric learning", AMLSettings, aml)
