"""The replay buffer, and the policies that need no labels. Samples stay in the stream."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flax import struct

from data_pipelines.base.errors import InputError
from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.settings import StepSettings


class Buffer(struct.PyTreeNode):
    """What may be replayed. `replace` returns a copy with other fields.

    Attributes:
        slots: a NumPy structured array with a record for each stored sample: its "position" in
            the stream, its "label", and the values that the method reports.
        capacity: the most slots there may be. It is None if every sample that was trained on
            may be replayed, which needs no slots.
        offered: the samples offered so far, not counting those now on offer.
        extras: whatever else the policy remembers, as arrays and numbers by name.
    """

    slots: np.ndarray
    capacity: Any
    offered: int = 0
    extras: dict[str, Any] = struct.field(default_factory=dict)

    def __len__(self) -> int:
        return self.offered if self.capacity is None else len(self.slots)


def empty_buffer(capacity: int, reports: Mapping[str, str], classes: int, width: int) -> Buffer:
    """Return a buffer whose records have a float32 field for each of `reports`."""
    shapes = {"scalar": (), "classes": (classes,), "features": (width,)}
    if unknown := [size for size in reports.values() if size not in list(shapes)]:
        raise InputError(f"A report's size is {unknown[0]!r}. Choose from: {', '.join(shapes)}.")
    values = [(name, np.float32, shapes[size]) for name, size in reports.items()]
    return Buffer(np.empty(0, [("position", np.int64), ("label", np.int32), *values]), capacity)


def records_of(columns: Mapping[str, np.ndarray], buffer: Buffer) -> np.ndarray:
    """Return the columns as records like the buffer's."""
    records = np.empty(len(columns["position"]), buffer.slots.dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def draw_uniformly(
    buffer: Buffer, count: int, replace: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return the indices of `count` slots, each as likely as any other."""
    return rng.choice(len(buffer), count, replace)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scoring:
    """Passes of the network that a policy needs, whatever the method's loss.

    Args:
        measure: `(network, state, incoming, compared, settings) -> dict` with a row for each
            incoming sample. It is compiled, and runs after the last step on each batch.
        reports: The size of each of those values, as in `ReplayMethod`.
        passes: `(incoming, compared) -> Passes`, for the meter and the budget.
        compared: `(settings) -> number` of distinct stored samples that `measure` is given.
    """

    measure: Callable[..., dict[str, Any]]
    reports: Mapping[str, str]
    passes: Callable[[int, int], Passes]
    compared: Callable[[StepSettings], int] = lambda settings: 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class BufferPolicy:
    """What to store and what to replay, as functions on NumPy arrays. Only `offer` is needed.

    Args:
        offer: `(buffer, samples, settings, rng) -> buffer`, called after the last step on each
            batch. `samples` are records like `buffer.slots`. It may write into the old buffer.
        draw: `(buffer, count, replace, rng) -> indices` of slots; uniform by default. The buffer
            is never empty, and without replacement it holds `count` or more.
        init: `(buffer, task, settings) -> buffer`, which adds the policy's `extras`.
        scoring: Adds values of the policy's own to `samples`.
    """

    offer: Callable[[Buffer, np.ndarray, StepSettings, np.random.Generator], Buffer]
    draw: Callable[[Buffer, int, bool, np.random.Generator], np.ndarray] = draw_uniformly
    init: Callable[[Buffer, Any, StepSettings], Buffer] = lambda buffer, *_: buffer
    scoring: Scoring | None = None


def fill(buffer: Buffer, samples: np.ndarray) -> tuple[Buffer, np.ndarray]:
    """Store the first samples while there is room. Return the buffer, and the samples left."""
    fitting, left = np.split(samples, [max(buffer.capacity - len(buffer), 0)])
    slots = np.concatenate([buffer.slots, fitting]) if len(fitting) else buffer.slots
    return buffer.replace(slots=slots), left


def _keep_latest(buffer: Buffer, samples: np.ndarray, *_: Any) -> Buffer:
    return buffer.replace(slots=np.concatenate([buffer.slots, samples])[-buffer.capacity :])


def _keep_uniformly(
    buffer: Buffer, samples: np.ndarray, settings: StepSettings, rng: np.random.Generator
) -> Buffer:
    """Reservoir sampling: the n-th sample takes a random slot with probability capacity / n."""
    buffer, left = fill(buffer, samples)
    last = buffer.offered + len(samples)
    slots = rng.integers(np.arange(last - len(left), last) + 1)
    buffer.slots[slots[slots < buffer.capacity]] = left[slots < buffer.capacity]
    return buffer


EVERYTHING = BufferPolicy(
    offer=lambda buffer, *_: buffer, init=lambda buffer, *_: buffer.replace(capacity=None)
)
FIFO, RESERVOIR = BufferPolicy(offer=_keep_latest), BufferPolicy(offer=_keep_uniformly)


def unless_chosen(policy: BufferPolicy, settings: StepSettings) -> BufferPolicy | None:
    """Return a paper's own `policy`, unless `replay.buffer` was changed from its default."""
    return policy if settings.buffer == "all" else None
