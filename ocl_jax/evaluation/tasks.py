"""A stream's tasks: where each ends, and which test samples are its own."""

import dataclasses
import itertools
from typing import Self

import numpy as np

from data_pipelines.base.errors import InputError
from data_pipelines.orders import classes_per_step


@dataclasses.dataclass(frozen=True)
class Tasks:
    """Consecutive parts of a stream. The incremental protocol calls them steps.

    Args:
        ends: The position at which each ends.
        of_test: Each test sample's task; `len(ends)` if it has none.
    """

    ends: tuple[int, ...]
    of_test: np.ndarray

    @property
    def steps(self) -> list[range]:
        """The stream positions of each task."""
        return [range(*pair) for pair in itertools.pairwise((0, *self.ends))]

    @classmethod
    def by_first_sight(cls, ends: tuple[int, ...], train: np.ndarray, test: np.ndarray) -> Self:
        """Give each `test` sample the first task whose part of `train` holds the same code."""
        return cls(ends, first_tasks(train, ends, int(test.max(initial=train.max())) + 1)[test])


def ends_of_runs(codes: np.ndarray) -> tuple[int, ...]:
    """Return where each run of equal `codes` ends."""
    return (*(np.flatnonzero(np.diff(codes)) + 1).tolist(), len(codes))


def ends_by_class(labels: np.ndarray, steps: int, first_step: int) -> tuple[int, ...]:
    """Cut `labels`, which come class by class, as `classes_per_step` shares them out."""
    ends = ends_of_runs(labels)
    return tuple(
        ends[count - 1] for count in np.cumsum(classes_per_step(len(ends), steps, first_step))
    )


def equal_ends(samples: int, steps: int) -> tuple[int, ...]:
    """Cut that many `samples` into equal `steps`. The first takes any remainder."""
    if steps > samples:
        raise InputError(f"steps is {steps}, but the stream has {samples} samples. Use fewer.")
    each = samples // steps
    return tuple(range(samples - each * (steps - 1), samples + 1, each))


def first_tasks(codes: np.ndarray, ends: tuple[int, ...], count: int) -> np.ndarray:
    """Return, for each code below `count`, the first task whose part of `codes` holds it.

    A code that never appears gets `len(ends)`.
    """
    first = np.full(count, len(ends))
    for number, (start, stop) in reversed(list(enumerate(itertools.pairwise((0, *ends))))):
        first[codes[start:stop]] = number
    return first
