"""The chance that a vote is right: a logistic regression on samples that were left out.

    logit = w . (margin, the log odds of the label among the neighbours, 1)

The margin is the label's logit if each class counts as (the distance to its nearest sample)^-7.
It owes nothing to how many samples a class has, and the weights start as the margin alone.
"""

import functools

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ocl_jax.learners.knn.near_copies import LeftOut, Nearest
from ocl_jax.learners.voting import vote

_SHARPNESS = 7
_WIDEST_MARGIN = 6
_PRIOR = np.array([1.0, 0.0, 0.0])
_PULL = 3  # of the prior, in samples


def chances(nearest: Nearest, voted: np.ndarray, left_out: LeftOut, k: int) -> np.ndarray:
    """Return the chances that the labels `voted` by the k `nearest` are right."""
    return expit(_signs(nearest, voted) @ _fitted(left_out, k))


def _signs(nearest: Nearest, voted: np.ndarray) -> np.ndarray:
    """Return the (q, 3) signs that the labels `voted` are right."""
    labels = nearest.labels
    is_present = nearest.ids >= 0
    is_voted = is_present & (labels == voted[:, None])
    is_repeat = np.tril(labels[:, :, None] == labels[:, None], -1).any(axis=2)
    weights = ~is_repeat * (nearest.distances[:, :1] / nearest.distances) ** _SHARPNESS
    own, others = (weights * is_voted).sum(axis=1), (weights * ~is_voted).sum(axis=1)
    margin = np.log((own + 1e-30) / (others + 1e-30)).clip(-_WIDEST_MARGIN, _WIDEST_MARGIN)
    odds = (is_voted.sum(axis=1) + 1) / ((is_present & ~is_voted).sum(axis=1) + 1)
    return np.column_stack([margin, np.log(odds), np.ones(len(voted))])


@functools.lru_cache(maxsize=4)
def _fitted(left_out: LeftOut, k: int) -> np.ndarray:
    voted = vote(left_out.nearest.labels, k).classes[:, 0]
    signs = _signs(left_out.nearest, voted)
    hits, counts = voted == left_out.labels, left_out.weights

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, offset = signs @ weights, weights - _PRIOR
        loss = counts @ (np.logaddexp(0, logits) - hits * logits) + _PULL / 2 * offset @ offset
        return loss, (counts * (expit(logits) - hits)) @ signs + _PULL * offset

    return minimize(loss_and_gradient, _PRIOR, jac=True).x
