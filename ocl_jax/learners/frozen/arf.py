"""Adaptive Random Forest (Gomes et al. 2017), from River, with River's defaults."""

import dataclasses
import functools
import math

import numpy as np

from ocl_jax.learners.base import Cost, Ranking, Task
from ocl_jax.learners.frozen.library import LibraryLearner
from ocl_jax.learners.method import Entry
from ocl_jax.learners.settings import Count, Settings
from ocl_jax.memory.settings import block_around

_GAUSSIAN_FLOPS, _GAUSSIAN_NUMBERS = 5, 3
_CENSUS_PERIOD = 256  # the most samples between measures of the size, which falls at a drift


@dataclasses.dataclass(frozen=True)
class ARFSettings(Settings):
    section = "arf"
    trees: Count = 10


class _Forest:
    changes_when_asked = False

    def __init__(self, settings: ARFSettings, task: Task) -> None:
        from river.forest import ARFClassifier

        self._trees, self._classes = settings.trees, len(task.classes)
        self._forest = ARFClassifier(n_models=settings.trees, seed=task.seed)
        self._seen: set[int] = set()
        self._most_parameters, self._flops = 0, 0.0
        self._sampled = math.ceil(math.sqrt(*task.input_shape))  # features that a leaf looks at

    def cost(self, samples: int) -> Cost:
        return Cost.of(self._most_parameters, 0, self._flops)

    def learn(self, vector: np.ndarray, label: int, position: int) -> None:
        self._forest.learn_one(dict(enumerate(vector.tolist())), label)
        self._seen.add(label)
        # At most: each tree twice scores one leaf's Gaussians, of every class and sampled feature.
        self._flops += self._trees * 2 * len(self._seen) * self._sampled * _GAUSSIAN_FLOPS
        if block_around(position, _CENSUS_PERIOD).start == position:
            self._most_parameters = max(self._most_parameters, self._parameters())

    def rank(self, vectors: np.ndarray, horizon: int | None) -> Ranking:
        scores = np.full((len(vectors), self._classes), -np.inf, np.float32)
        # Asked before it has learned, the forest would build its trees.
        for row, vector in enumerate(vectors.tolist() if self._seen else ()):
            shares = self._forest.predict_proba_one(dict(enumerate(vector)))
            scores[row, np.fromiter(shares, int)] = list(shares.values())
        return Ranking.of(scores, scores > -np.inf)

    def _parameters(self) -> int:
        """Count a threshold for each branch, and at most a Gaussian a leaf, class and feature."""
        a_leaf = len(self._seen) * self._sampled * _GAUSSIAN_NUMBERS
        return sum(
            tree.n_branches + tree.n_leaves * a_leaf for tree in self._forest if tree.n_nodes
        )


_LEARNER = functools.partial(LibraryLearner, "river", _Forest)
ENTRY = Entry("Adaptive Random Forest", _LEARNER, (ARFSettings,), keys=("scale",))
