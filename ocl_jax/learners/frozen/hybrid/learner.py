"""Hybrid: ACM's memory under a learned blend. docs/hybrid.md gives the method and its results."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from data_pipelines.errors import InputError
from ocl_jax.learners.base import TOP, Learner, Task
from ocl_jax.learners.frozen.hybrid.defaults import WIDEST
from ocl_jax.learners.frozen.hybrid.ranker import BlendRanker
from ocl_jax.learners.frozen.validation import checked_features, whole_number
from ocl_jax.learners.knn import interface
from ocl_jax.learners.knn.interface import Directory
from ocl_jax.learners.knn.options import Options
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.version import Version
from ocl_jax.learners.knn.vocabulary import Label
from ocl_jax.learners.method import Entry
from ocl_jax.memory.hashes import hash_rows

_NEIGHBOURS = 32


class _Default(int):
    """The default horizon. It equals 0, but differs in type from a 0 that was asked for."""


_NEXT = _Default(0)


class Hybrid(Learner):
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

    def __init__(
        self,
        dim: int = 256,
        k: int | str = "auto",
        scale: bool = True,
        memory: str = "auto",
        exact_match: bool = True,
        seed: int = 0,
        directory: Directory | None = None,
        index: Mapping[str, Any] | None = None,
        shift: int = 0,
        metric: str = "cosine",
        capacity: int = 0,
        eviction: str = "oldest",
    ) -> None:
        options = Options.checked(
            dim, scale, memory, exact_match, seed, index, metric, capacity, eviction
        )
        _check_width(options.dim)
        k = _NEIGHBOURS if k == "auto" else whole_number('k, unless "auto",', k, 1)
        ranker = BlendRanker(k, whole_number("shift", shift, 0))
        self.store = Store.create(
            type(self).__name__, ranker, options, interface.as_path(directory)
        )

    @classmethod
    def load(cls, directory: Directory, read_only: bool = False) -> Self:
        """Open the saved memory or run in `directory`. `read_only` works while another writes."""
        return interface.load(cls, BlendRanker, directory, read_only)

    @property
    def k(self) -> int:
        """The number of neighbours that the members consult."""
        return self.store.ranker.arguments()["k"]

    @property
    def shift(self) -> int:
        """The near-future horizon that has weights of its own; 0 if none has."""
        return self.store.ranker.arguments()["shift"]

    @property
    def classes(self) -> list[Label]:
        """The labels of the columns of `predict_proba`."""
        return self.store.read(lambda version: list(version.vocabulary.names))

    def predict(self, features: ArrayLike, horizon: int | None = _NEXT) -> np.ndarray:
        """Return one label a row; "none" is None for strings and -1 for integers.

        Args:
            features: (rows, dim) real numbers, or one flat row.
            horizon: When the rows come: 0 is next in the stream, None is at no particular time.
                By default one row is next; several cannot all be, so they are of no time.
        """
        rows = checked_features(features, self.dim)
        return interface.predict(self, rows, _horizon_of(rows, horizon))

    def predict_proba(self, features: ArrayLike, horizon: int | None = _NEXT) -> np.ndarray:
        """Return (rows, classes) probabilities, given that each row is of a class in the memory.

        The arguments are those of `predict`.
        """
        rows = checked_features(features, self.dim)
        horizon = _horizon_of(rows, horizon)

        def chances(version: Version) -> np.ndarray:
            ranking = version.learner.score(version.learned, rows, hash_rows(rows), horizon, TOP)
            table = np.zeros((len(rows), len(version.vocabulary.names) + 1))  # the last is NONE's
            if ranking.unlisted is not None:
                living = version.learned.tuning.model.living_classes(version.log)
                table[:, living] = ranking.unlisted[:, None]
                np.put_along_axis(table, ranking.classes, ranking.scores, axis=1)
            return table[:, :-1]

        table = self.store.read(chances)
        return table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300)

    def start(self, task: Task) -> None:
        _check_width(task.input_shape[0])
        ranker: Any = self.store.ranker
        interface.start(self, task, dataclasses.replace(ranker, shift=task.shift))

    dim, scale = interface.option("dim"), interface.option("scale")
    exact_match, seed = interface.option("exact_match"), interface.option("seed")
    metric, capacity = interface.option("metric"), interface.option("capacity")
    learn, forget = interface.learn, interface.forget
    predict_then_learn, neighbours = interface.predict_then_learn, interface.neighbours
    novelty, save, refresh = interface.novelty, interface.save, interface.refresh
    __len__, __enter__, __exit__ = interface.length, interface.enter, interface.leave
    observe, step, score = interface.observe, interface.step, interface.score
    state, restore, saved = interface.state, interface.restore, interface.saved
    cost, diagnostics, devices = interface.cost, interface.diagnostics, interface.devices


def _horizon_of(rows: np.ndarray, horizon: int | None) -> int | None:
    return None if horizon is _NEXT and len(rows) > 1 else horizon


def _check_width(dim: int) -> None:
    if dim > WIDEST:
        raise InputError(
            f"Hybrid takes features up to {WIDEST:,} wide, and these are {dim:,}. Narrow them, "
            "as --config.embedder.kind=pca does, or use ACM."
        )


ENTRY = Entry("Hybrid", Hybrid, keys=interface.CONFIG_KEYS)
