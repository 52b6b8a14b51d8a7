"""iCaRL: sigmoid distillation, and the nearest mean of exemplars.

    loss = mean over the seen classes k of BCE(sigmoid(z_k), t_k)
    t_k  = [label = k] for a new class, and sigmoid(the teacher's z_k) for an old one

Rebuffi et al. 2017, "iCaRL: Incremental Classifier and Representation Learning".
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ocl_jax.learners.incremental import exemplars, rehearsal, staged
from ocl_jax.learners.incremental.fit import Lesson, Loss
from ocl_jax.learners.incremental.nominal import Nominal, Workload
from ocl_jax.learners.incremental.settings import TrainingSettings
from ocl_jax.learners.incremental.staged import instant, training
from ocl_jax.learners.incremental.state import State, Step, feature_flops, features
from ocl_jax.learners.training import Network, Tree, losses


@dataclasses.dataclass(frozen=True)
class ICaRLSettings(TrainingSettings):
    """The config's `icarl` section."""

    section = "icarl"
    learning_rate: float = 0.003

    def nominal(self, work: Workload) -> Nominal:
        """Return the cost of `work` by the published formula."""
        return work.rehearsing(work.parameters(), self.epochs)


class Kept(rehearsal.Rehearsal):
    """Also `means`: (classes, width), the unit mean of each class's exemplars."""

    means: Tree = None


def sigmoid_loss(network: Network, params: Tree, stats: Tree, lesson: Lesson) -> Loss:
    """The loss above."""
    logits, stats = network.train_logits(params, stats, lesson.batch)
    targets = jax.nn.one_hot(lesson.batch.labels, logits.shape[1])
    for teacher in rehearsal.teacher_logits(lesson):
        targets = jnp.where(lesson.new, targets, jax.nn.sigmoid(teacher))
    each = optax.sigmoid_binary_cross_entropy(logits, targets).mean(1, where=lesson.seen)
    return losses.mean(each, lesson.batch.mask), stats


def average_exemplars(state: State[Kept], step: Step) -> State:
    """The stage that finds each class's mean under the network as it now is."""
    means = np.zeros((len(state.seen), state.network.body.width), np.float32)
    for own in exemplars.by_class(state.kept.exemplars, step.labels):
        mean = rehearsal.unit_features(state, step, own).mean(0)
        means[step.labels[own[0]]] = exemplars.unit(mean)
    flops = len(state.kept.exemplars) * feature_flops(state, step)
    return state.counted(flops=flops).with_kept(means=means)


def _predict(state: State[Kept], step: Step, inputs: np.ndarray) -> np.ndarray:
    return exemplars.unit(features(state, step, inputs)) @ state.kept.means.T


train = functools.partial(rehearsal.train, sigmoid_loss)
_STAGES = (
    rehearsal.GROW_HEAD,
    training("train", train),
    rehearsal.HERD,
    instant("average_exemplars", average_exemplars),
)
METHOD = rehearsal.method(_STAGES, _STAGES, kept=Kept(), predict=_predict)
ENTRY = staged.entry("iCaRL", ICaRLSettings, METHOD)
