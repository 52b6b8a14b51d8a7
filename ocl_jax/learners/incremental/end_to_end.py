"""End-to-End: distillation step by step, then fine-tuning on a balanced subset.

    loss = cross-entropy + sum over the earlier steps of distillation among that step's classes

Balancing tunes the whole network, and augmentations are drawn at random instead of being stored as
twelve copies.

Castro et al. 2018, "End-to-End Incremental Learning".
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from ocl_jax.learners.incremental import exemplars, rehearsal, staged
from ocl_jax.learners.incremental.fit import Fit, Lesson, Loss
from ocl_jax.learners.incremental.nominal import Nominal, Workload
from ocl_jax.learners.incremental.settings import BalancingSettings
from ocl_jax.learners.incremental.staged import instant, training
from ocl_jax.learners.incremental.state import State, Step
from ocl_jax.learners.training import Network, Tree, losses

_TEMPERATURE = 2.0


@dataclasses.dataclass(frozen=True)
class EndToEndSettings(BalancingSettings):
    """The config's `end_to_end` section."""

    section = "end_to_end"
    balance_epochs: int = 10
    balance_learning_rate: float = 0.001
    noise: float = 0.3  # on the gradients
    jitter: bool = True  # of brightness and contrast

    def nominal(self, work: Workload) -> Nominal:
        """Return the cost of `work` by the published formula."""
        return work.rehearsing(work.parameters(), self.epochs + self.balance_epochs)


def _init(state: State, step: Step[EndToEndSettings]) -> State:
    jitter = step.settings.jitter and step.architecture.inputs == "images"
    network = dataclasses.replace(state.network, jitter=jitter)
    return rehearsal.init(state.replace(network=network), step)


def block_distillation(logits: jax.Array, teacher: jax.Array, blocks: jax.Array) -> jax.Array:
    """Sum each row's KL divergences within the blocks of classes; block -1 is left out."""
    segments, count = blocks + 1, len(blocks) + 1

    def log_softmax(z: jax.Array) -> jax.Array:
        z = z.T / _TEMPERATURE
        z -= jax.ops.segment_max(jax.lax.stop_gradient(z), segments, count)[segments]
        return (z - jnp.log(jax.ops.segment_sum(jnp.exp(z), segments, count)[segments])).T

    target = log_softmax(teacher)
    return jnp.where(blocks >= 0, jnp.exp(target) * (target - log_softmax(logits)), 0).sum(1)


def blockwise_loss(network: Network, params: Tree, stats: Tree, lesson: Lesson) -> Loss:
    """The first teacher is for the old classes; the second, when balancing, for the new."""
    logits, stats = network.train_logits(params, stats, lesson.batch)
    each = losses.cross_entropy(logits, lesson.batch.labels, lesson.seen)
    subjects, step_of = (lesson.seen & ~lesson.new, lesson.new), lesson.constants["step_of"]
    for teacher, classes in zip(rehearsal.teacher_logits(lesson), subjects, strict=False):
        each += block_distillation(logits, teacher, jnp.where(classes, step_of, -1))
    return losses.mean(each, lesson.batch.mask), stats


def _with_noise(gradients: Tree, lesson: Lesson) -> Tree:
    """The paper's annealed noise is defined on the gradient of the batch's sum, not its mean."""
    deviation = lesson.constants["noise"] / (1 + lesson.epoch) ** 0.55 / lesson.batch.mask.sum()
    flat, unravel = ravel_pytree(gradients)
    return unravel(flat + deviation * jax.random.normal(jax.random.key(lesson.seed), flat.shape))


def train(state: State, step: Step[EndToEndSettings]) -> Fit:
    """The stage that trains on the exemplars and the step's samples."""
    noise = step.settings.noise
    fit = rehearsal.train(blockwise_loss, state, step, step_of=state.step_of, noise=noise)
    return fit._replace(perturb=_with_noise) if noise else fit


def balance(state: State[rehearsal.Rehearsal], step: Step[EndToEndSettings]) -> Fit:
    """The stage that trains again, with the new classes cut to the size of the old ones."""
    old = state.kept.exemplars
    size = max(map(len, exemplars.by_class(old, step.labels)))
    new = exemplars.first_of_each(step.rng().permutation(step.positions), step.labels, size)
    schedule = step.settings.balance_schedule()
    return train(state, step)._replace(positions=np.concatenate([old, new]), schedule=schedule)


METHOD = rehearsal.method(
    [rehearsal.GROW_HEAD, training("train", train), rehearsal.HERD],
    [
        rehearsal.GROW_HEAD,
        training("train", train),
        instant("keep_teacher", rehearsal.keep_teacher),
        training("balance", balance),
        rehearsal.HERD,
    ],
    init=_init,
)
ENTRY = staged.entry("End-to-End incremental learning", EndToEndSettings, METHOD)
