"""Centring and scaling the inputs of a small memory by the statistics of them all."""

import dataclasses
import math

import numpy as np

from data_pipelines.diagnostics.outliers import UsualRows, evenly_spaced, without_outliers
from ocl_jax.learners.knn.defaults import NARROWEST_NETWORK, has_mixed_units
from ocl_jax.learners.knn.options import Options

_TRANSFORM_ROWS = 512
LARGEST_FITTED_AGAIN = 128  # samples. A larger memory keeps its transform when it forgets a few


@dataclasses.dataclass(frozen=True)
class InputTransform:
    """Centres and scales inputs, so that a kernel of width 1 suits them."""

    centre: np.ndarray
    factors: np.ndarray | float
    normalises: bool

    @classmethod
    def fit(cls, inputs: np.ndarray, options: Options) -> "InputTransform":
        """Fit the transform to `inputs`.

        Each column gets its own scale only in a table. On a network's features that adds noise.
        """
        rows = inputs[evenly_spaced(len(inputs), _TRANSFORM_ROWS)].astype(np.float64)
        if len(rows) > 2:
            rows = without_outliers(rows, UsualRows.of(rows))
        variances = rows.var(axis=0)
        is_cosine = options.metric == "cosine"
        factors: np.ndarray | float = 1 / math.sqrt(variances.sum() or 1)
        if options.scale and (not is_cosine or has_mixed_units(variances)):
            factors = 1 / np.sqrt(np.where(variances > 0, variances, np.inf) * len(variances))
        centre = rows.mean(axis=0)
        if len(inputs) > LARGEST_FITTED_AGAIN and not options.scale:
            # This transform outlasts a forgetting. From an exact mean and the other rows, the
            # forgotten one could be worked out. (A scaler keeps such a mean in any case.)
            step = 2.0 ** math.floor(math.log2(math.sqrt(variances.mean() or 1) / 8))
            centre = np.round(centre / step) * step
        return cls(centre, factors, is_cosine)

    def equals(self, other: "InputTransform") -> bool:
        """Tell whether the `other` gives the same points."""
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))

    @property
    def suits_plain_cosine(self) -> bool:
        """Tell whether the inputs look like a network's features, and not like a table."""
        is_wide = len(self.centre) >= NARROWEST_NETWORK
        return is_wide and self.normalises and np.ndim(self.factors) == 0

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return float64 points. Far ones are clipped, or rounding would ruin their kernel."""
        points = (inputs - self.centre) * self.factors
        if self.normalises:
            return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)
        return points.clip(-1e3, 1e3)
