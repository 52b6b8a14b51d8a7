"""A softmax over weighted member scores, refitted on its most recent examples.

The last option is "none of the candidates", and the last weight is that option's.

The fit is by Newton's method, which has no step size that a delay in the labels could upset.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ocl_jax.learners.scaler import Array

_EXAMPLES = 2048
_REMEMBERED_DUELS = 512
_LEAD = 1.5  # in standard deviations, that a single member needs to overrule the blend
_SHUT_OUT = np.float32(-1e9)


class Prior(NamedTuple):
    """The weights before anything is learned, and how many examples their pull is worth."""

    weights: np.ndarray
    pull: float

    @classmethod
    def of(cls, model: Any) -> "Prior":
        """Return the prior of a `ClassModel`."""
        return cls(np.array(list(model.prior.values())), model.pull)


@dataclasses.dataclass(frozen=True)
class Blend:
    """Weights that combine the members' scores into class probabilities.

    They are fitted by Newton's method on a window of recent examples. That has no step size, so a
    delay in the labels cannot upset it.
    """

    weights: np.ndarray  # (members,)
    scores: np.ndarray  # (examples, options, members)
    valid: np.ndarray  # (examples, options)
    truth: np.ndarray  # (examples,): the right option
    # (2, members): examples that a member alone got right and the blend wrong, and the reverse.
    duels: np.ndarray
    unfitted: int = 0

    @classmethod
    def untrained(cls, prior: Prior, options: int) -> "Blend":
        """Return the blend of the `prior`, for examples with so many `options`."""
        scores = np.empty((0, options, len(prior.weights)), np.float32)
        valid, duels = np.empty((0, options), bool), np.zeros((2, len(prior.weights) - 1))
        return cls(prior.weights, scores, valid, np.empty(0, np.int64), duels)

    @property
    def leader(self) -> int:
        """The member that clearly does better alone than the blend, or -1."""
        wins, losses = self.duels
        leads = (wins - losses) / np.sqrt(wins + losses + 4)
        return int(leads.argmax()) if leads.max() > _LEAD else -1

    def learn(
        self, scores: np.ndarray, valid: np.ndarray, truth: np.ndarray, prior: Prior
    ) -> "Blend":
        """Return the blend with these further examples, refitted if enough of them are new."""
        blend = Blend(
            self.weights,
            np.concatenate([self.scores, scores])[-_EXAMPLES:],
            np.concatenate([self.valid, valid])[-_EXAMPLES:],
            np.concatenate([self.truth, truth])[-_EXAMPLES:],
            self._duels_after(scores, valid, truth) if len(self.truth) else self.duels,
            self.unfitted + len(truth),
        )
        if blend.unfitted <= len(blend.truth) // 32:
            return blend
        is_first_fit = len(self.truth) == 0
        return blend.fitted(prior, steps=6 if is_first_fit else 2)

    def fitted(self, prior: Prior, steps: int) -> "Blend":
        """Return the blend after so many `steps` of Newton's method, drawn toward the `prior`."""
        blend = self
        for _ in range(steps):
            blend = dataclasses.replace(blend, weights=blend.newton_step(prior), unfitted=0)
        return blend

    def _duels_after(self, scores: np.ndarray, valid: np.ndarray, truth: np.ndarray) -> np.ndarray:
        logs = _log_softmax(scores, valid, self.weights)
        blend_is_right = (logs[:, :-1].argmax(axis=1) == truth)[:, None]
        is_right = _choices(scores[..., :-1], valid, logs) == truth[:, None]
        wins = (is_right & ~blend_is_right).sum(axis=0)
        losses = (~is_right & blend_is_right).sum(axis=0)
        new = np.stack([wins, losses])
        return self.duels * np.exp(-new.sum(axis=0) / _REMEMBERED_DUELS) + new

    def newton_step(self, prior: Prior) -> np.ndarray:
        """Return weights that fit the examples no worse."""
        examples = np.arange(len(self.truth))

        def loss(weights: np.ndarray, logs: np.ndarray) -> float:
            penalty = prior.pull / 2 * ((weights - prior.weights) ** 2).sum()
            return penalty - logs[examples, self.truth].sum(dtype=np.float64)

        logs = _log_softmax(self.scores, self.valid, self.weights)
        probabilities = np.exp(logs)
        expected = (probabilities[:, None, :] @ self.scores)[:, 0]
        gradient = (expected - self.scores[examples, self.truth]).sum(axis=0, dtype=np.float64)
        spread = (self.scores - expected[:, None]) * np.sqrt(probabilities)[..., None]
        spread = spread.reshape(-1, len(self.weights))
        curvature = spread.T @ spread + prior.pull * np.eye(len(self.weights))
        step = np.linalg.solve(curvature, gradient + prior.pull * (self.weights - prior.weights))
        present = loss(self.weights, logs)
        for share in (1, 1 / 2, 1 / 4, 1 / 16, 1 / 64):
            tried = self.weights - share * step
            tried_logs = _log_softmax(self.scores, self.valid, tried)
            if loss(tried, tried_logs) <= present:
                return tried
        return self.weights


def blended(scores: Array, valid: Array, weights: Array, leader: Array) -> Array:
    """Return (examples, options) probabilities. It takes NumPy's arrays or JAX's.

    Args:
        scores: (examples, options, members).
        valid: (examples, options).
        weights: (members,).
        leader: The member whose choice takes the highest probability; -1 for none.
    """
    xp = scores.__array_namespace__()
    logs = _log_softmax(scores, valid, weights)
    options = xp.arange(valid.shape[1])
    favourite = logs[:, :-1].argmax(axis=1)[:, None]
    leaders_choice = _choices(scores[..., leader][..., None], valid, logs)
    choice = xp.where(leader < 0, favourite, leaders_choice)
    # The choice and the blend's favourite swap their probabilities.
    swapped = xp.where(
        options == choice, favourite, xp.where(options == favourite, choice, options)
    )
    return xp.exp(xp.take_along_axis(logs, swapped, axis=1))


def _choices(scores: Array, valid: Array, logs: Array) -> Array:
    """Return each member's best candidate, (examples, members); the blend settles its ties."""
    xp = scores.__array_namespace__()
    own = xp.where(valid[:, :-1, None], scores[:, :-1], _SHUT_OUT)
    is_best = own == own.max(axis=1, keepdims=True)
    return xp.where(is_best, logs[:, :-1, None], -xp.inf).argmax(axis=1)


def _log_softmax(scores: Array, valid: Array, weights: Array) -> Array:
    xp = scores.__array_namespace__()
    logits = (scores.reshape(-1, len(weights)) @ weights.astype(xp.float32)).reshape(valid.shape)
    logits = xp.where(valid, logits, _SHUT_OUT)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= xp.log(xp.exp(logits).sum(axis=1, keepdims=True))
    return xp.where(logits < -50, _SHUT_OUT, logits)  # denormal probabilities would be slow
