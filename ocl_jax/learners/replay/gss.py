"""Gradient-based sample selection (greedy): store the samples whose gradients are most unlike.

    score(x) = 1 + max_j cos(gradient of x, gradient of the j-th random batch from the buffer)

A sample is stored with its score while there is room. Then one whose score c is below 1 draws a
slot with probability proportional to its score C, and takes it with probability C / (C + c).
The loss is ER's. With 10 comparisons, the scores bring the cost to 13/2 of ER's; 6 is published.

It decides for each sample, where the authors first test the whole batch.

Aljundi et al. 2019, "Gradient Based Sample Selection for Online Continual Learning".
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from ocl_jax.learners.replay import er
from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import Buffer, BufferPolicy, Scoring, fill
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.gradients import flat_gradient, in_groups, unit
from ocl_jax.learners.replay.method import Info, ReplayMethod
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.settings import Count
from ocl_jax.learners.training import Batch, Network, TrainState

_FIRST_SCORE = 1.1  # the authors' value for samples that have nothing to be compared with


@dataclasses.dataclass(frozen=True)
class GSSSettings(MethodSettings):
    """`steps` counts those on each batch."""

    section = "gss"
    steps: Count = 1


def measure(
    network: Network, state: TrainState, incoming: Batch, compared: Batch, settings: StepSettings
) -> Info:
    """Score each incoming sample. Only one sample's gradient is held at a time."""
    groups = in_groups(compared, settings.gss_comparisons, settings.batch_size)
    directions = jax.lax.map(lambda group: unit(flat_gradient(network, state, group)), groups)

    def score(sample: Batch) -> jax.Array:
        cosines = directions @ unit(flat_gradient(network, state, sample))
        return 1 + jnp.max(cosines, where=groups.mask.any(1), initial=-1)

    scores = jax.lax.map(score, in_groups(incoming, settings.batch_size, 1))
    return {"gss_score": jnp.where(compared.mask.any(), scores, _FIRST_SCORE)}


def offer(
    buffer: Buffer, samples: np.ndarray, settings: StepSettings, rng: np.random.Generator
) -> Buffer:
    """Let each sample that points away from all the comparisons challenge one slot."""
    buffer, left = fill(buffer, samples)
    for sample in left[left["gss_score"] < 1]:
        scores = buffer.slots["gss_score"].astype(float) + 1e-12  # they may all be 0
        slot = rng.choice(len(buffer), p=scores / scores.sum())
        if rng.random() < scores[slot] / (scores[slot] + sample["gss_score"]):
            buffer.slots[slot] = sample
    return buffer


_SCORING = Scoring(
    measure=measure,
    reports={"gss_score": "scalar"},
    passes=lambda incoming, compared: Passes(incoming + compared),
    compared=lambda settings: settings.gss_comparisons * settings.batch_size,
)
POLICY = BufferPolicy(offer=offer, scoring=_SCORING)
ENTRY = entry(
    "Gradient-based sample selection",
    GSSSettings,
    lambda settings: ReplayMethod(update=er.update, buffer=POLICY, repeats=settings.steps),
)
