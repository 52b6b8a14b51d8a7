"""Continual prototype evolution: predict the nearest of class prototypes that follow the network.

Embeddings f and prototypes p have length 1. With no gradient through v or p:

    q_c(f; v) = exp(f.v / T) / (exp(f.v / T) + sum over seen k != c of exp(f.p_k / T))
    attract_i = -log mean_v q_c(f_i; v), over p_c and the batch's other embeddings of i's class c
    repel_i = -sum over j of other classes of log(1 - (q_c(f_j; p_c) + q_c(f_j; f_i)) / 2)
    loss = mean (attract + repel), over incoming and replayed
    p_c <- unit(inertia * p_c + (1 - inertia) * unit(the batch's mean embedding of c))

The buffer is `cbrs`, where the authors keep a reservoir for each class. It costs what ER does.

De Lange and Tuytelaars 2021, "Continual Prototype Evolution: Learning Online from Non-Stationary
Data Streams".
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.base import Task
from ocl_jax.learners.replay import cbrs
from ocl_jax.learners.replay.buffer import unless_chosen
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.gradients import unit
from ocl_jax.learners.replay.method import Info, ReplayMethod, Step, classes_in, minimise
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Count, Positive, Share
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, losses
from ocl_jax.learners.training.network import apply_head, new_head


@dataclasses.dataclass(frozen=True)
class CoPESettings(MethodSettings):
    """`width` is the embedding's, and `inertia` is the prototypes' momentum."""

    section = "cope"
    # The loss grows with the batch. This is the authors' 0.01, which had 20 rows and no momentum.
    learning_rate: float = 2e-4
    width: Count = 100
    temperature: Positive = 0.1
    inertia: Share = 0.9


def init(network: Network, state: TrainState, task: Task, settings: StepSettings) -> TrainState:
    """Put a projection in the head's place, and give each class a random prototype."""
    rng = np.random.default_rng(task.seed)
    projection = new_head(rng, network.body.width, settings.width)
    prototypes = rng.random((len(task.classes), settings.width), np.float32)
    prototypes /= np.linalg.norm(prototypes, axis=1, keepdims=True)
    # The prototypes predict, so they stand among the parameters. No gradient moves them.
    params = {"body": state.params["body"], "projection": projection, "prototypes": prototypes}
    return state.replace(params=params)


def predict(network: Network, params: Tree, stats: Tree, batch: Batch) -> jax.Array:
    """Return the cosine with each prototype."""
    embeddings = unit(apply_head(params["projection"], network.features(params, stats, batch)))
    return embeddings @ params["prototypes"].T


def proxy_loss(
    embeddings: jax.Array, batch: Batch, prototypes: jax.Array, seen: jax.Array, temperature: float
) -> jax.Array:
    """Return the loss. Each matrix has a row for sample j, and a column for sample i of class c."""
    to_prototypes = embeddings @ prototypes.T / temperature
    top = jax.lax.stop_gradient(to_prototypes.max(1, keepdims=True))
    rivals = seen[:, None] & (jnp.arange(len(seen))[:, None] != batch.labels)
    log_rivals = top + jnp.log(jnp.exp(to_prototypes - top) @ rivals.astype(top.dtype) + 1e-30)
    # q is the sigmoid of these: by c's prototype, and by sample i.
    by_prototype = to_prototypes[:, batch.labels] - log_rivals
    by_sample = embeddings @ jax.lax.stop_gradient(embeddings).T / temperature - log_rivals

    same = batch.labels[:, None] == batch.labels
    itself = jnp.eye(len(same), dtype=bool)
    allies = itself | (same & batch.mask)  # the prototype stands in the sample's own column
    log_q = jax.nn.log_sigmoid(jnp.where(itself, by_prototype, by_sample))
    attract = jnp.log(allies.sum(1)) - jax.nn.logsumexp(jnp.where(allies, log_q, -1e9), 1)
    log_apart = jnp.logaddexp(jax.nn.log_sigmoid(-by_prototype), jax.nn.log_sigmoid(-by_sample))
    repel = jnp.where(~same & batch.mask[:, None], jnp.log(2) - log_apart, 0).sum(0)
    return losses.mean(attract + repel, batch.mask)


def update(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> Step:
    """Step on the proxy loss, and then move the prototypes of the batch's classes."""
    batch, prototypes = incoming.joined(replayed), state.params["prototypes"]
    present = classes_in(batch, state)

    def loss(params: Tree) -> tuple[jax.Array, Tree, Info]:
        features, stats = network.train_features(params, state.stats, batch)
        embeddings = unit(apply_head(params["projection"], features))
        seen = state.seen | present
        value = proxy_loss(embeddings, batch, prototypes, seen, settings.temperature)
        return value, stats, {"embeddings": embeddings}

    state, info = minimise(loss, state, settings)
    real = info.pop("embeddings") * batch.mask[:, None]
    means = unit(jax.ops.segment_sum(real, batch.labels, len(prototypes)))
    moved = unit(settings.inertia * prototypes + (1 - settings.inertia) * means)
    prototypes = jnp.where(present[:, None], moved, prototypes)
    return state.replace(params=state.params | {"prototypes": prototypes}), info


def cope(settings: StepSettings) -> ReplayMethod:
    """Return CoPE."""
    buffer = unless_chosen(cbrs.POLICY, settings)
    return ReplayMethod(update=update, init=init, predict=predict, buffer=buffer)


ENTRY = entry("Continual prototype evolution", CoPESettings, cope)
