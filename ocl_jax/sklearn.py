"""ACM and Hybrid as scikit-learn classifiers, with `partial_fit`."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from data_pipelines.readers.arrays import ArrayFeatures
from ocl_jax.learners.knn.acm import ACM
from ocl_jax.learners.knn.defaults import needs_scaling
from ocl_jax.learners.knn.hybrid.learner import Hybrid

__all__ = ["ACMClassifier", "HybridClassifier"]


class _MemoryClassifier(ClassifierMixin, BaseEstimator):
    _kind: Any
    classes_: np.ndarray
    _labels: np.ndarray  # indexed by the memory's own labels, which are numbers

    def __init__(
        self,
        k: int | str = "auto",
        *,
        metric: str = "auto",
        scale: bool | str = "auto",
        exact_match: bool = True,
        memory: str = "auto",
        capacity: int = 0,
        eviction: str = "oldest",
        shuffle: bool = True,
        seed: int = 0,
    ) -> None:
        self.k, self.metric, self.scale, self.exact_match = k, metric, scale, exact_match
        self.memory, self.capacity, self.eviction = memory, capacity, eviction
        self.shuffle, self.seed = shuffle, seed

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Start afresh, and learn the rows `X` with the labels `y`."""
        return self._learn(X, y, None, is_first=True)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn more rows `X` with the labels `y`. New classes may come at any time.

        Any `classes` that are given join `classes_` at once.
        """
        return self._learn(X, y, classes, is_first=not hasattr(self, "memory_"))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return a label for each row of `X`, taken as of no particular time."""
        rows = self._checked(X)
        return self._labels[self.memory_.predict(rows, horizon=None)]

    def is_new(self, X: ArrayLike) -> np.ndarray:
        """Tell for each row of `X` whether it is probably of no known class."""
        rows = self._checked(X)
        return self.memory_.is_new(rows)

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "memory_")
        return validate_data(self, X, reset=False)

    def _learn(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None, is_first: bool) -> Self:
        rows, labels = validate_data(self, X, y, reset=is_first)
        check_classification_targets(labels)
        if is_first:
            settings = {key: value for key, value in self.get_params().items() if key != "shuffle"}
            table = ArrayFeatures.of(rows, "X")
            if self.scale == "auto" and needs_scaling(table, np.arange(len(rows))):
                settings["scale"] = True
            memory = self._kind(dim=rows.shape[1], **settings)
            arrived, every_class = labels[:0], unique_labels(labels)
        else:
            memory, arrived = self.memory_, self._labels
            every_class = unique_labels(labels, self.classes_)
        if classes is not None:
            every_class = unique_labels(every_class, np.asarray(classes))
        arrived = np.concatenate([arrived, np.setdiff1d(labels, arrived)])
        if self.shuffle:
            places = np.random.default_rng(self.seed).permutation(len(rows))
            rows, labels = rows[places], labels[places]
        order = np.argsort(arrived)
        with memory.store.transaction():
            memory.learn(rows, order[arrived.searchsorted(labels, sorter=order)])
        self.memory_: Any = memory
        self._labels, self.classes_ = arrived, every_class
        return self


class ACMClassifier(_MemoryClassifier):
    """`ocl_jax.ACM`, which is `memory_` once fitted.

    Args:
        k: Neighbours that vote, or "auto".
        metric: "cosine", "euclidean", or "auto": Euclidean for a table of few columns.
        shuffle: Learn each call's rows in a random order. The scaler is online, so it would
            misplace the first classes of a table that is sorted by class.

    The other arguments are those of `ACM`.

    Examples:
        >>> model = ACMClassifier().fit([[0, 0], [0, 1], [9, 9], [9, 8]], ["a", "a", "b", "b"])
        >>> model.partial_fit([[-9, 9]], ["c"]).predict([[8, 8], [-8, 8]]).tolist()
        ['b', 'c']
    """

    _kind = ACM


class HybridClassifier(_MemoryClassifier):
    """`ocl_jax.Hybrid`, which adds `predict_proba`. The arguments are those of `ACMClassifier`."""

    _kind = Hybrid

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return, for each row of `X`, the probability of each of `classes_`."""
        rows = self._checked(X)
        table = np.zeros((len(rows), len(self.classes_)))
        columns = self.classes_.searchsorted(self._labels[self.memory_.classes])
        table[:, columns] = self.memory_.predict_proba(rows, horizon=None)
        return table

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the likeliest label for each row of `X`."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
