"""ACM and Hybrid as River classifiers."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from river import base

from data_pipelines.base.errors import InputError
from ocl_jax.learners.knn.acm import ACM
from ocl_jax.learners.knn.hybrid.learner import Hybrid
from ocl_jax.learners.knn.options import checked_features

__all__ = ["ACMClassifier", "HybridClassifier"]


class _MemoryClassifier(base.Classifier):
    _kind: Any

    def __init__(self, metric: str = "auto", **settings: Any) -> None:
        self.metric, self.settings = metric, settings
        self._memory: Any = None
        self._means: dict[Hashable, float] = {}  # of each feature, in the memory's order
        self._labels: list[Any] = []  # by the memory's own, which count up in order of arrival
        self._codes: dict[Any, int] = {}
        self._count = 0

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        """Learn the features `x` with the label `y`."""
        if self._memory is None:
            checked_features(list(x.values()), len(x))
            self._memory = self._kind(dim=len(x), metric=self.metric, **self.settings)
            self._means = dict.fromkeys(sorted(x, key=repr), 0.0)
        row, code = self._row(x), self._codes.get(y, len(self._labels))
        self._memory.learn(row, code)
        if code == len(self._labels):
            self._labels.append(y)
            self._codes[y] = code
        self._count += 1
        for name, value in zip(self._means, row.tolist(), strict=True):
            self._means[name] += (value - self._means[name]) / self._count

    def predict_one(self, x: Mapping[Any, Any], **kwargs: Any) -> Any:
        """Return the label for the features `x`, as next in the stream; None at the start."""
        return self._labels[self._memory.predict(self._row(x), 0)[0]] if self._labels else None

    def is_new_one(self, x: Mapping[Any, Any]) -> bool:
        """Tell whether the features `x` are probably of no known class."""
        return not self._labels or bool(self._memory.is_new(self._row(x))[0])

    def _row(self, x: Mapping[Any, Any]) -> np.ndarray:
        if unknown := x.keys() - self._means.keys():
            raise InputError(
                f"The first sample had no feature {unknown.pop()!r}, and the width is fixed. "
                "Give the first sample every feature, or drop this one with compose.Discard."
            )
        return checked_features(list({**self._means, **x}.values()), len(self._means))[0]


class ACMClassifier(_MemoryClassifier):
    """`ocl_jax.ACM`. The first sample fixes the features; one that is missing later takes its mean.

    Args:
        metric: "cosine", "euclidean", or "auto": Euclidean for few features.
        settings: Other arguments of `ACM`, such as `k` and `capacity`.

    Examples:
        >>> model = ACMClassifier()
        >>> model.learn_one({"width": 1, "height": 2}, True)
        >>> model.predict_one({"height": 3, "width": 1})
        True
    """

    _kind = ACM


class HybridClassifier(_MemoryClassifier):
    """`ocl_jax.Hybrid`, which adds probabilities. The arguments are those of `ACMClassifier`."""

    _kind = Hybrid

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """Return the probability of each label for the features `x`, as next in the stream."""
        if not self._labels:
            return {}
        chances = self._memory.predict_proba(self._row(x), 0)[0].tolist()
        return dict(zip(self._labels, chances, strict=True))
