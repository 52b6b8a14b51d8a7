"""Hybrid: ACM's memory under a learned blend. docs/hybrid.md gives the method."""

from __future__ import annotations  # or `help` would spell out ArrayLike in full

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.base.errors import InputError, whole_number
from ocl_jax.learners.base import TOP, Task
from ocl_jax.learners.knn.base import CONFIG_KEYS, Directory, MemoryLearner
from ocl_jax.learners.knn.hybrid.ranker import BlendRanker
from ocl_jax.learners.knn.options import Options, checked_features, checked_k
from ocl_jax.learners.knn.vocabulary import Label
from ocl_jax.learners.method import Entry
from ocl_jax.memory.hashes import hash_rows

_NEIGHBOURS = 32
_WIDEST = 4096  # features: the discriminant takes the square of this in memory, its cube in time


class Hybrid(MemoryLearner):
    """ACM's memory and interface, with calibrated probabilities from a blend that tunes itself.

    Args:
        dim: The width of the features, up to 4,096.
        k: Neighbours that the members consult; "auto" is 32.
        shift: Also learn weights for samples this far ahead, for `predict(horizon=shift)`.

    The other arguments are those of `ACM`.

    Examples:
        >>> hybrid = Hybrid(dim=2)
        >>> hybrid.learn([[1, 0], [0, 1]], ["cat", "dog"])
        array([0, 1])
        >>> hybrid.classes, hybrid.predict_proba([1, 0]).tolist()
        (['cat', 'dog'], [[1.0, 0.0]])
    """

    ranker_class = BlendRanker

    def __init__(
        self,
        dim: int = 256,
        k: int | str = "auto",
        scale: bool | str = "auto",
        memory: str = "auto",
        exact_match: bool = True,
        seed: int = 0,
        directory: Directory | None = None,
        index: Mapping[str, Any] | None = None,
        shift: int = 0,
        metric: str = "auto",
        capacity: int = 0,
        eviction: str = "oldest",
    ) -> None:
        options = Options.checked(
            dim, scale, memory, exact_match, seed, index, metric, capacity, eviction
        )
        _check_width(options.dim)
        neighbours = _NEIGHBOURS if k == "auto" else int(checked_k(k))
        ranker = BlendRanker(neighbours, whole_number("shift", shift, 0))
        super().__init__(ranker, options, directory, scale, metric, memory, index)

    @property
    def k(self) -> int:
        """The number of neighbours that the members consult."""
        return self.store.arguments()["k"]

    @property
    def shift(self) -> int:
        """The near-future horizon that has weights of its own; 0 if none has."""
        return self.store.arguments()["shift"]

    @property
    def classes(self) -> list[Label]:
        """The labels of the columns of `predict_proba`."""
        with self.store.reading() as snapshot:
            return list(snapshot.vocabulary.names)

    def predict_proba(self, features: ArrayLike, horizon: int | None = None) -> np.ndarray:
        """Return (rows, classes) probabilities, given that each row is of a class in the memory.

        The arguments are those of `predict`.
        """
        rows = checked_features(features, self.dim)
        with self.store.reading() as snapshot:
            ranking = snapshot.loop.score(snapshot.state, rows, hash_rows(rows), horizon, TOP)
            # A ranking is padded with the class -1, which the one column too many takes.
            table = np.zeros((len(rows), len(snapshot.vocabulary.names) + 1))
            if ranking.unlisted is not None:
                living = snapshot.state.ranker.model.living_classes(snapshot.log)
                table[:, living] = ranking.unlisted[:, None]
                np.put_along_axis(table, ranking.classes, ranking.scores, axis=1)
        table = table[:, :-1]
        return table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300)

    def start(self, task: Task) -> None:
        _check_width(task.input_shape[0])
        super().start(task)


def _check_width(dim: int) -> None:
    if dim > _WIDEST:
        raise InputError(
            f"Hybrid takes features up to {_WIDEST:,} wide, and these are {dim:,}. Use ACM "
            "(--method=acm), or narrow them. In a run, but not in `learn`, an embedder can: "
            "--config.embedder.kind=pca."
        )


ENTRY = Entry("Hybrid", Hybrid, keys=CONFIG_KEYS)
