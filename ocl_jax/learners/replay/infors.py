"""Information-theoretic reservoir sampling: store what is surprising, and can be learned.

A Bayesian linear regression maps the buffer's features H to its one-hot labels Y:

    A = H'H + c I;  p(y | h) = Normal(h' inv(A) H'Y, sigma^2 (1 + h' inv(A) h))
    score = -log p(y | h) + infors_learnability * log p(y | h, after learning this sample)

A sample goes on to a reservoir only if its score is at least the mean of those so far, plus
`infors_threshold` standard deviations. The loss is ER's, and the features' forward pass brings
the cost to 7/6 of ER's.

A sample keeps the features that it came with. The regression takes width^2 a sample, which the
FLOPs leave out.

Sun et al. 2022, "Information-theoretic Online Memory Selection for Continual Learning".
"""

import numpy as np

from ocl_jax.learners.base import Task
from ocl_jax.learners.replay import er
from ocl_jax.learners.replay.budget import Passes
from ocl_jax.learners.replay.buffer import Buffer, BufferPolicy, Scoring
from ocl_jax.learners.replay.entries import entry
from ocl_jax.learners.replay.method import Info, ReplayMethod
from ocl_jax.learners.replay.settings import MethodSettings, StepSettings
from ocl_jax.learners.training import Batch, Network, TrainState

_NOISE, _RIDGE = 0.3, 0.1  # sigma and c


class InfoRSSettings(MethodSettings):
    """Only the learning rate."""

    section = "infors"


def measure(
    network: Network, state: TrainState, incoming: Batch, compared: Batch, settings: StepSettings
) -> Info:
    """Report the features, which a stored sample then keeps."""
    return {"infors_features": network.features(state.params, state.stats, incoming)}


def init(buffer: Buffer, task: Task, settings: StepSettings) -> Buffer:
    """Start from the prior."""
    width = buffer.slots["infors_features"].shape[1] + 1
    regression = {"inverse": np.eye(width) / _RIDGE, "sums": np.zeros((width, len(task.classes)))}
    return buffer.replace(extras=regression | {"passed": 0, "mean": 0.0, "squares": 0.0})


def score(extras: dict, sample: np.void, learnability: float) -> float:
    """Return the sample's surprise, plus `learnability` times its likelihood once learned."""
    h = _design_row(sample)
    solved = extras["inverse"] @ h
    residual, spread = -(solved @ extras["sums"]), solved @ h
    residual[sample["label"]] += 1

    def log_likelihood(residual: np.ndarray, spread: float) -> float:
        variance = _NOISE**2 * (1 + spread)
        return -0.5 * np.sum(residual**2 / variance + np.log(2 * np.pi * variance))

    # Learning the sample divides both its residual and its spread by 1 + spread.
    learned = log_likelihood(residual / (1 + spread), spread / (1 + spread))
    return float(learnability * learned - log_likelihood(residual, spread))


def offer(
    buffer: Buffer, samples: np.ndarray, settings: StepSettings, rng: np.random.Generator
) -> Buffer:
    """Store the samples while there is room, and then those that pass and win a slot."""
    extras, size = dict(buffer.extras), len(buffer)
    room = min(buffer.capacity - size, len(samples))
    slots = np.concatenate([buffer.slots, samples[:room]]) if room else buffer.slots
    for number, sample in enumerate(samples):
        value = score(extras, sample, settings.infors_learnability)
        count, gap = buffer.offered + number + 1, value - extras["mean"]
        extras["mean"] += gap / count  # Welford's running mean and variance
        extras["squares"] += gap * (value - extras["mean"])
        least = extras["mean"] + settings.infors_threshold * (extras["squares"] / count) ** 0.5
        if number >= room and value < least:
            continue
        extras["passed"] += 1
        if number >= room:
            if (slot := rng.integers(extras["passed"])) >= len(slots):
                continue
            _refit(extras, slots[slot], sign=-1)
            slots[slot] = sample
        _refit(extras, sample, sign=1)
    return buffer.replace(slots=slots, extras=extras)


def _design_row(sample: np.void) -> np.ndarray:
    """Return the features with a constant for the bias, scaled to be independent of the width."""
    row = np.append(sample["infors_features"].astype(float), 1)
    return row / np.sqrt(len(row))


def _refit(extras: dict, sample: np.void, sign: int) -> None:
    """Add a sample to the regression, or take it out, by the Sherman-Morrison formula."""
    h = _design_row(sample)
    solved = extras["inverse"] @ h
    extras["inverse"] -= np.outer(solved, solved * sign / (1 + sign * (solved @ h)))
    extras["sums"][:, sample["label"]] += sign * h


_SCORING = Scoring(
    measure=measure,
    reports={"infors_features": "features"},
    passes=lambda incoming, compared: Passes(0, incoming),
)
POLICY = BufferPolicy(init=init, offer=offer, scoring=_SCORING)
ENTRY = entry(
    "Information-theoretic reservoir sampling",
    InfoRSSettings,
    lambda _: ReplayMethod(update=er.update, buffer=POLICY),
)
