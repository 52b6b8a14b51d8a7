"""Class-balancing reservoir sampling: experience replay that keeps rare classes whole.

Once the buffer has filled, a class is *full* if it has ever been a largest one.

    a sample of a class that is not full replaces a random sample of a largest class
    a sample of a full class c replaces one of c, with probability stored(c) / offered(c)

Replay draws a sample with probability proportional to 1 / stored(its class). The loss and the cost
are ER's, without the paper's weighting of the loss's two parts.

Chrysakis and Moens 2020, "Online Continual Learning from Imbalanced Data".
"""

import numpy as np

from ocl_jax.learners.base import Task
from ocl_jax.learners.replay import er
from ocl_jax.learners.replay.buffer import Buffer, BufferPolicy, fill
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import ReplayMethod
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings


class CBRSSettings(MethodSettings):
    """Only the learning rate."""

    section = "cbrs"


def init(buffer: Buffer, task: Task, settings: StepSettings) -> Buffer:
    """Start with no class offered, and none full."""
    classes = len(task.classes)
    return buffer.replace(
        extras={"offered": np.zeros(classes, int), "full": np.zeros(classes, bool)}
    )


def offer(
    buffer: Buffer, samples: np.ndarray, settings: StepSettings, rng: np.random.Generator
) -> Buffer:
    """Store the samples while there is room, and then by the two rules."""
    buffer, left = fill(buffer, samples)
    offered, full, labels = buffer.extras["offered"], buffer.extras["full"], buffer.slots["label"]
    np.add.at(offered, samples["label"][: len(samples) - len(left)], 1)
    stored = np.bincount(labels, minlength=len(full))
    for sample in left:
        label, largest = sample["label"], stored == stored.max()
        offered[label] += 1
        full |= largest
        if full[label] and rng.random() >= stored[label] / offered[label]:
            continue
        slot = rng.choice(np.flatnonzero(labels == label if full[label] else largest[labels]))
        stored[labels[slot]] -= 1
        stored[label] += 1
        buffer.slots[slot] = sample
    return buffer


def draw(buffer: Buffer, count: int, replace: bool, rng: np.random.Generator) -> np.ndarray:
    """Draw so that every stored class is as likely as any other."""
    labels = buffer.slots["label"]
    weights = 1 / np.bincount(labels)[labels]
    return rng.choice(len(buffer), count, replace, weights / weights.sum())


POLICY = BufferPolicy(init=init, offer=offer, draw=draw)
ENTRY = entry(
    "Class-balancing reservoir sampling",
    CBRSSettings,
    lambda _: ReplayMethod(update=er.update, buffer=POLICY),
)
