"""What the methods that keep exemplars share: the exemplars, and the previous step's teacher."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import struct

from data_pipelines.base.errors import InputError
from ocl_jax.learners.incremental import exemplars
from ocl_jax.learners.incremental.fit import Fit, Lesson, Loss
from ocl_jax.learners.incremental.staged import Method, Stage, instant
from ocl_jax.learners.incremental.state import FrozenBody, State, Step, feature_flops, read_features
from ocl_jax.learners.training import Network, Tree, devices, losses
from ocl_jax.learners.training.network import apply_head
from ocl_jax.memory.threads import single_threaded_blas


class Rehearsal(struct.PyTreeNode):
    """What such a method keeps.

    Attributes:
        exemplars: stream positions, each class's in herding order.
        rehearsed: how many exemplars the last step trained on.
        teachers: [params, stats] of each network that this step distils.
    """

    exemplars: np.ndarray = struct.field(default_factory=lambda: np.empty(0, np.int64))
    rehearsed: int = 0
    teachers: Sequence[Tree] = ()


def method(base_stages: Sequence[Stage], stages: Sequence[Stage], **fields: Any) -> Method:
    """Return a `Method` that stores exemplars. `fields` are its other fields."""
    shared = Method(base_stages, stages, _stored_bytes, Rehearsal(), init)
    return shared._replace(needs_disjoint_steps=True, **fields)


def init(state: State, step: Step) -> State:
    """Return `state`, once it is known that every class can have an exemplar."""
    if step.shared.exemplars < len(step.task.classes):
        raise InputError(
            f"incremental.exemplars is {step.shared.exemplars}, but {step.settings.section} needs "
            f"at least one for each of the {len(step.task.classes)} classes. Raise it."
        )
    return state


def _stored_bytes(state: State[Rehearsal], step: Step) -> int:
    samples = len(step.positions) + int(state.kept.rehearsed)
    return samples * step.architecture.sample_bytes(step.task.input_shape)


def training_set(state: State, step: Step) -> np.ndarray:
    """Return the positions of the exemplars and of the step's samples."""
    return np.concatenate([state.kept.exemplars, step.positions])


def keep_teacher(state: State, step: Step) -> State:
    """The stage that adds the network, as it is now, to the teachers."""
    teacher = jax.tree.map(np.array, [state.params, state.stats])
    return state.with_kept(teachers=[*state.kept.teachers, teacher])


def grow_head(state: State, step: Step) -> State:
    """The stage that keeps a teacher, and then starts the new classes' columns afresh."""
    if state.is_base:
        return state
    head = state.params["head"]
    fresh = step.new_head(state.network.body.width, "bias" in head)
    return keep_teacher(state, step).with_params(head=joined_heads(state, old=head, new=fresh))


def joined_heads(state: State, old: Tree, new: Tree) -> Tree:
    """Return the head `old`, with the columns of the step's classes taken from `new`."""
    return {part: np.where(state.new, new[part], old[part]) for part in old}


def train(loss: Any, state: State, step: Step, **constants: Any) -> Fit:
    """Return a fit of the training set to `loss`, which gets `constants` and `teacher_logits`."""
    teachers = devices.replicated(state.kept.teachers)
    frozen = [FrozenBody(state.network, params["body"], stats) for params, stats in teachers]
    constants["teacher_heads"] = [params["head"] for params, _ in teachers]
    return Fit(training_set(state, step), step.settings.schedule(), loss, constants, frozen)


def teacher_logits(lesson: Lesson) -> list[jax.Array]:
    """Return each teacher's logits for the lesson's batch."""
    return list(map(apply_head, lesson.constants["teacher_heads"], lesson.frozen))


def unit_features(state: State, step: Step, positions: np.ndarray) -> np.ndarray:
    """Return the features of the samples at `positions`, scaled to unit length."""
    blocks = read_features(state, step, positions)
    return exemplars.unit(np.concatenate([block.inputs for block in blocks]))


def herd(state: State[Rehearsal], step: Step) -> State:
    """The stage that shortens the old classes' lists, and chooses the new classes' exemplars."""
    old, quota = state.kept.exemplars, step.shared.exemplars // int(state.seen.sum())
    lists = [exemplars.first_of_each(old, step.labels, quota)]
    with single_threaded_blas():
        for own in exemplars.by_class(step.positions, step.labels):
            lists.append(own[exemplars.herd(unit_features(state, step, own), quota)])
    state = state.counted(flops=len(step.positions) * feature_flops(state, step))
    return state.with_kept(exemplars=np.concatenate(lists), rehearsed=len(old), teachers=())


def distilled_loss(network: Network, params: Tree, stats: Tree, lesson: Lesson) -> Loss:
    """The loss of BiC and WA: the old classes' share goes to distillation, the rest to labels."""
    logits, stats = network.train_logits(params, stats, lesson.batch)
    each = losses.cross_entropy(logits, lesson.batch.labels, lesson.seen)
    old = lesson.seen & ~lesson.new
    for teacher in teacher_logits(lesson):
        share = old.sum() / lesson.seen.sum()
        each = share * losses.distillation(logits, teacher, old) + (1 - share) * each
    return losses.mean(each, lesson.batch.mask), stats


GROW_HEAD = instant("grow_head", grow_head)
HERD = instant("herd", herd)
