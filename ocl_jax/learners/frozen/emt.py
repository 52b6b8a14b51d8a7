"""Eigen Memory Tree (Rucker et al. 2023), from Vowpal Wabbit.

Vowpal Wabbit draws random numbers when it predicts, so a question changes what a tree learns
next. Each horizon therefore has a tree of its own, asked once a step, and test data asks a copy.
"""

import dataclasses
import functools
import math
import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from ocl_jax.learners.base import Cost, Ranking, Task
from ocl_jax.learners.frozen.library import LibraryLearner
from ocl_jax.learners.method import Entry
from ocl_jax.learners.settings import Rule, Settings


@dataclasses.dataclass(frozen=True)
class EMTSettings(Settings):
    section = "emt"
    leaf: Annotated[int, Rule(lambda samples: samples >= 2, "2 or more")] = 100


class _Trees:
    changes_when_asked = True

    def __init__(self, settings: EMTSettings, task: Task) -> None:
        self._leaf, (self._dim,) = settings.leaf, task.input_shape
        self._template = "| " + " ".join(f"{i}:%.9g" for i in range(self._dim))
        options = ["--emt", "--emt_leaf", str(self._leaf), "--random_seed", str(task.seed)]
        self._trees = {horizon: self._workspace(options) for horizon in {0, task.shift}}

    def cost(self, samples: int) -> Cost:
        """Estimate one tree from the samples learned: it does not tell its size."""
        dim, leaf = self._dim, self._leaf
        routers = int(samples / (0.75 * leaf))
        parameters = dim + routers * (dim + 1) + samples * dim  # the scorer, and all that it stores
        compared = min(samples / 2, 0.75 * leaf)  # three times: predict, rank, predict again
        flops = samples * dim * (3 * 4 * compared + 4 * math.log2(routers + 1))
        flops += routers * 40 * leaf * 6 * dim  # Oja's rule, 40 passes a split
        return Cost.of(parameters, samples, flops)

    def learn(self, vector: np.ndarray, label: int, position: int) -> None:
        example = f"{label + 1} {self._text(vector)}"  # its classes count from 1; 0 is "none"
        for tree in self._trees.values():
            tree.learn(example)

    def rank(self, vectors: np.ndarray, horizon: int | None) -> Ranking:
        is_a_step = horizon is not None and horizon in self._trees and len(vectors) == 1
        tree = self._trees[horizon or 0] if is_a_step else self._copy()
        classes = np.array([tree.predict(self._text(vector)) - 1 for vector in vectors], np.int32)
        return Ranking(classes[:, None], np.ones((len(vectors), 1), np.float32))

    def _text(self, vector: np.ndarray) -> str:
        return self._template % tuple(vector.tolist())

    def _workspace(self, options: list[str]) -> Any:
        from vowpalwabbit import Workspace

        return Workspace(arg_list=[*options, "--quiet"])

    def _copy(self) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "tree"))
            self._trees[0].save(path)
            return self._workspace(["--initial_regressor", path])


_LEARNER = functools.partial(LibraryLearner, "vowpalwabbit", _Trees)
ENTRY = Entry("Eigen Memory Tree", _LEARNER, (EMTSettings,), keys=("scale",))
