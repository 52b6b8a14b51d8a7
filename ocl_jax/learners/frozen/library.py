"""The learner that runs a model from another library, whose state is not plain data."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Protocol

import numpy as np

from data_pipelines.base.errors import InputError
from ocl_jax.learners.base import Block, Cost, Learner, Ranking, State, Task
from ocl_jax.learners.scaler import Scale, Scaler, normalise, uses_scaler

_RELEARNED_ROWS = 1024


class Model(Protocol):
    """Another library's model, which learns one sample at a time."""

    changes_when_asked: bool

    def learn(self, vector: np.ndarray, label: int, position: int) -> None: ...

    def rank(self, vectors: np.ndarray, horizon: int | None) -> Ranking: ...

    def cost(self, samples: int) -> Cost: ...


class LibraryLearner(Learner):
    """Runs a model from another library. It resumes by learning the stream again.

    The task's stream is not scaled, so this learner scales its own inputs, and needs no `Scaled`.

    Args:
        package: The library, which must be installed.
        make: Returns a model that knows nothing, given `settings` and the task.
        settings: The method's.
        scale: The config's.
    """

    def __init__(
        self, package: str, make: Callable[..., Model], settings: object, scale: Scale
    ) -> None:
        if not importlib.util.find_spec(package):
            raise InputError(f"This method needs the package {package}. Run: pip install {package}")
        self._make, self._scale = functools.partial(make, settings), scale

    def start(self, task: Task) -> None:
        self._task = task
        self._model = self._make(task)
        self._scaler = Scaler.empty(*task.input_shape)
        self._samples = 0
        self._asked = False  # whether it has been asked about the stream's samples

    def observe(self, block: Block) -> None:
        vectors = block.inputs
        if uses_scaler(self._scale, self._task):
            self._scaler, vectors, _ = self._scaler.advance(vectors, vectors[:0])
        vectors = normalise(vectors) if self._scale else vectors
        for vector, label in zip(vectors, block.labels.tolist(), strict=True):
            self._model.learn(vector, label, self._samples)
            self._samples += 1

    def score(self, block: Block, horizon: int | None) -> Ranking:
        vectors = normalise(self._scaler.scale(block.inputs)) if self._scale else block.inputs
        # A question from outside the stream could not be asked again, so it counts as test data.
        horizon = horizon if (block.positions >= 0).all() else None
        self._asked |= horizon is not None
        return self._model.rank(vectors, horizon)

    def state(self) -> State:
        return {"samples": self._samples, "asked": self._asked}

    def restore(self, state: State) -> None:
        stream, shift = self._task.stream, self._task.shift
        for start in range(0, state["samples"], _RELEARNED_ROWS):
            block = stream.read(np.arange(start, min(start + _RELEARNED_ROWS, state["samples"])))
            if self._model.changes_when_asked and state["asked"]:
                later = block.positions[: len(block) if shift else 0] + shift
                self.step(block, stream.read_unlabelled(later[later < len(stream.labels)]), shift)
            else:
                self.observe(block)

    def cost(self) -> Cost:
        return self._model.cost(self._samples)
