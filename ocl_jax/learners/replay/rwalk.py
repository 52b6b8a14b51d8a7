"""Riemannian walk, on top of replay: hold important weights near an anchor.

    loss = ER's + weight * sum(importance * (params - anchor)^2)
    importance = fisher / max(fisher) + score / max(score)

`fisher` is a running mean of the squared gradient, and `score` is the loss that a weight has saved
for the distance that it moved. That gradient takes a second pass, so a step costs twice ER's.

The ACM paper treats every batch as a task, which is `period=1`. The anchor is then the current
weights, and exerts no pull.

Chaudhry et al. 2018, "Riemannian Walk for Incremental Learning"; online as in Ghunaim et al. 2023.
"""

import dataclasses
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import ReplayMethod, Step, minimise
from ocl_jax.learners.replay.progress import Progress
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Count, Share
from ocl_jax.learners.training import Batch, Network, TrainState, Tree, losses
from ocl_jax.learners.training.network import count_parameters

COMPLEXITY = Fraction(2)
_NEW_FISHER = 0.9  # the weight of the latest squared gradient
_EPSILON = float(np.finfo(np.float32).eps)
# Vectors with one entry a parameter.
_WALK = ("fisher", "gain", "waypoint", "score", "past_score", "anchor", "importance")


@dataclasses.dataclass(frozen=True)
class RWalkSettings(MethodSettings):
    """After `warm_up_share` of the stream, the anchor moves every `period` steps."""

    section = "rwalk"
    weight: float = 2.0
    warm_up_share: Share = 0.05
    period: Count = 1000
    score_period: Count = 10


def init(network: Network, state: TrainState, *_: Any) -> TrainState:
    """Start with no importance, so that nothing pulls."""
    zeros = np.zeros(count_parameters(state.params), np.float32)
    return state.replace(extras={"walk": dict.fromkeys(_WALK, zeros)})


def update(
    network: Network, state: TrainState, incoming: Batch, replayed: Batch, settings: StepSettings
) -> Step:
    """Step on the anchored loss, and then bring the importance up to date."""
    batch, walk = incoming.joined(replayed), state.extras["walk"]
    before, unravel = ravel_pytree(state.params)
    anchor, importance = unravel(walk["anchor"]), unravel(walk["importance"])

    def loss(params: Tree) -> tuple[jax.Array, Tree]:
        logits, stats = network.train_logits(params, state.stats, batch)
        pulls = jax.tree.map(lambda w, p, a: jnp.sum(w * (p - a) ** 2), importance, params, anchor)
        pull = settings.weight * sum(jax.tree.leaves(pulls))
        return losses.mean_cross_entropy(logits, batch) + pull, stats

    def plain_loss(params: Tree) -> jax.Array:
        return losses.mean_cross_entropy(network.logits(params, state.stats, batch, True), batch)

    gradient = ravel_pytree(jax.grad(plain_loss)(state.params))[0]
    state, info = minimise(loss, state, settings)
    walk = _advance(walk, gradient, before, ravel_pytree(state.params)[0], settings)
    return state.replace(extras={"walk": walk}), info


def schedule(progress: Progress, settings: StepSettings) -> dict[str, bool]:
    """Say what is due once the next step is done."""
    done, since = progress.steps + 1, progress.steps_since(settings.warm_up_share) + 1
    return {
        "first_step": done == 1,
        "score_due": done % settings.score_period == 0,
        "anchor_due": since >= 0 and since % settings.period == 0,
        "first_anchor": since == 0,
    }


def _advance(
    walk: Tree, gradient: jax.Array, before: jax.Array, after: jax.Array, settings: StepSettings
) -> Tree:
    """Credit each weight with the loss it saved, for the distance it moved in the Fisher metric."""

    def score(walk: Tree) -> Tree:
        distance = 0.5 * walk["fisher"] * (after - walk["waypoint"]) ** 2
        total = walk["score"] + walk["gain"] / (distance + _EPSILON)
        return walk | {"score": total, "gain": jnp.zeros_like(after), "waypoint": after}

    def anchor(walk: Tree) -> Tree:
        average = (walk["past_score"] + walk["score"]) / 2
        past = jnp.where(settings.first_anchor, walk["score"], average)
        importance = _relative(walk["fisher"]) + _relative(jnp.maximum(past, 0))
        changes = {"anchor": after, "importance": importance, "past_score": past}
        return walk | changes | {"score": jnp.zeros_like(after)}

    new_weight = jnp.where(settings.first_step, 1, _NEW_FISHER)
    walk = walk | {
        "fisher": new_weight * gradient**2 + (1 - new_weight) * walk["fisher"],
        "gain": walk["gain"] - gradient * (after - before),
        "waypoint": jnp.where(settings.first_step, before, walk["waypoint"]),
    }
    walk = jax.lax.cond(settings.score_due, score, dict, walk)
    return jax.lax.cond(settings.anchor_due, anchor, dict, walk)


def _relative(values: jax.Array) -> jax.Array:
    return values / jnp.maximum(values.max(), jnp.finfo(values.dtype).tiny)


def rwalk(settings: StepSettings) -> ReplayMethod:
    """Return RWalk."""
    return ReplayMethod(
        update=update,
        init=init,
        passes=lambda incoming, replayed: Passes(2 * (incoming + replayed)),
        schedule=schedule,
        charge_extras=False,
    )


ENTRY = entry("Riemannian walk", RWalkSettings, rwalk)
