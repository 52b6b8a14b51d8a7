"""ER-Ring: experience replay from a queue for each class.

Each of the task's C classes keeps its latest floor(capacity / C) samples, so the slots of a class
that has not yet come stay empty. It costs what ER does.

Chaudhry et al. 2019, "On Tiny Episodic Memories in Continual Learning".
"""

from typing import Any

import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import Task
from ocl_jax.learners.replay import er
from ocl_jax.learners.replay.buffer import Buffer, BufferPolicy
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import ReplayMethod
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings


class ERRingSettings(MethodSettings):
    """Only the learning rate."""

    section = "er_ring"


def init(buffer: Buffer, task: Task, settings: StepSettings) -> Buffer:
    """Share the capacity among the classes."""
    if buffer.capacity < len(task.classes):
        raise InputError(
            f"A ring buffer needs a slot for each of the {len(task.classes):,} classes, but "
            f"replay.capacity is {buffer.capacity:,}. Raise it."
        )
    return buffer.replace(extras={"per_class": buffer.capacity // len(task.classes)})


def offer(buffer: Buffer, samples: np.ndarray, *_: Any) -> Buffer:
    """Append the samples, and drop the oldest of each class that has too many."""
    slots = np.concatenate([buffer.slots, samples])
    excess = np.bincount(slots["label"]) - buffer.extras["per_class"]
    kept = np.ones(len(slots), bool)
    for label in np.flatnonzero(excess > 0):
        kept[np.flatnonzero(slots["label"] == label)[: excess[label]]] = False
    return buffer.replace(slots=slots[kept])


POLICY = BufferPolicy(init=init, offer=offer)
ENTRY = entry(
    "Replay from a ring buffer",
    ERRingSettings,
    lambda _: ReplayMethod(update=er.update, buffer=POLICY),
)
