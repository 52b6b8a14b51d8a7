"""The online scaler: each dimension to zero mean and unit variance, as of each sample."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from data_pipelines.diagnostics.outliers import OUTLIER_FACTOR
from ocl_jax.learners.base import Block, Cost, Learner, Ranking, Task
from ocl_jax.storage.plain import State

Array = Any  # NumPy's or JAX's
Scale = bool | str  # whether to use the online scaler, or "auto"

OPENING = 16  # samples that come before any can be judged an outlier


@dataclasses.dataclass(frozen=True)
class Scaler:
    """Scales a sample by the statistics of all learned samples and itself.

    Counting the sample itself bounds the result, and gives it one vector as query and as memory.
    The first sample passes unchanged, and a constant dimension gives 0. Sums are taken about the
    first sample, in float64 and in stream order, so batching cannot change a bit of them.

    An outlier (see `is_outlier`) is clipped before it joins the statistics, so that it can at most
    double a variance. If such samples keep coming, the variance soon doubles its way up to them.
    """

    count: int
    origin: np.ndarray
    total: np.ndarray
    squares: np.ndarray
    opening: np.ndarray | None = None  # the first samples, until there are enough to judge them

    @classmethod
    def empty(cls, dim: int) -> "Scaler":
        return cls(0, np.zeros(dim), np.zeros(dim), np.zeros(dim), np.empty((0, dim), np.float32))

    def scale(self, features: np.ndarray) -> np.ndarray:
        """Scale each row as if it alone came next."""
        if not self.count:
            return features.astype(np.float64)
        return standardise_as_next(features - self.origin, self.count, self.total, self.squares)

    def advance(
        self, features: np.ndarray, ahead: np.ndarray
    ) -> tuple["Scaler", np.ndarray, np.ndarray]:
        """Learn rows in turn. Row i of both arrays is scaled as of the moment before row i."""
        scaler = self
        parts = []
        start = 0
        while start < len(features):
            stop = start + OPENING - scaler.count if scaler.count < OPENING else len(features)
            scaler, *part = _advance_to_outlier(scaler, features[start:stop], ahead[start:stop])
            parts.append(part)
            start += len(part[0])
        if len(parts) < 2:
            now, later = parts[0] if parts else (features, ahead)
            return scaler, now, later
        now, later = map(np.concatenate, zip(*parts, strict=True))
        return scaler, now, later

    def anonymous(self) -> "Scaler":
        """Return the same statistics about their mean, so that they hold no sample."""
        offset = self.total / max(self.count, 1)
        squares = self.squares - self.total * offset
        return Scaler(self.count, self.origin + offset, np.zeros_like(offset), squares)


def is_outlier(moved: Array, count: Array, total: Array, squares: Array) -> Array:
    """Tell which (n, dim) rows lie far from the `count` (n, 1) rows that have these sums.

    Far is 100 standard deviations, overall or in most of the dimensions that vary, and far enough
    to double the variance.
    """
    variances = (squares - total**2 / count) / (count - 1)
    varies = variances > 0
    limits = count.clip(min=OUTLIER_FACTOR**2) * variances
    gaps = (moved - total / count) ** 2 * varies
    in_most = 2 * (varies & (gaps > limits)).sum(axis=1) > varies.sum(axis=1)
    return in_most | (gaps.sum(axis=1) > (limits * varies).sum(axis=1))


def _advance_to_outlier(
    scaler: Scaler, features: np.ndarray, ahead: np.ndarray
) -> tuple[Scaler, np.ndarray, np.ndarray]:
    """Do `Scaler.advance`, but only up to and including the first outlier."""
    origin = scaler.origin if scaler.count else features[0].astype(np.float64)
    moved = features - origin
    sums = np.empty((len(features) + 1, 2, len(origin)))
    sums[0] = scaler.total, scaler.squares
    sums[1:, 0] = moved
    sums[1:, 1] = moved * moved
    totals, squares = running_sums(sums).transpose(1, 0, 2)
    counts = np.arange(scaler.count, scaler.count + len(features), dtype=np.float64)[:, None]
    scaled = _standardise(moved, counts, totals[1:], squares[1:])
    scaled_ahead = scaled[:0]
    if len(ahead):
        rows = slice(len(ahead))
        moved_ahead = ahead - origin
        scaled_ahead = standardise_as_next(moved_ahead, counts[rows], totals[rows], squares[rows])
    if not scaler.count:
        scaled[:1], scaled_ahead[:1] = features[:1], ahead[:1]
    after = Scaler(scaler.count + len(features), origin, totals[-1], squares[-1])
    if scaler.count < OPENING:
        if scaler.opening is not None:
            after = _with_opening(after, np.concatenate([scaler.opening, features]))
        return after, scaled, scaled_ahead
    # A row that doubles a variance is this long once scaled, which rules out nearly all at once.
    suspects = np.flatnonzero(np.einsum("nd,nd->n", scaled, scaled) > counts[:, 0] / 3)
    if len(suspects):
        suspects = suspects[
            is_outlier(*(each[suspects] for each in (moved, counts, totals, squares)))
        ]
    if not len(suspects):
        return after, scaled, scaled_ahead
    row = int(suspects[0])
    before = Scaler(scaler.count + row, origin, totals[row], squares[row])
    return _with_clipped(before, features[row]), scaled[: row + 1], scaled_ahead[: row + 1]


def _with_opening(scaler: Scaler, opening: np.ndarray) -> Scaler:
    """Once the opening is complete, judge each of its rows by the others."""
    if len(opening) < OPENING:
        return dataclasses.replace(scaler, opening=opening)
    for place, row in enumerate(opening):
        rest = np.delete(opening, place, axis=0).astype(np.float64)
        moved = rest - rest[0]
        others = Scaler(len(rest), rest[0], moved.sum(axis=0), (moved**2).sum(axis=0))
        if is_outlier(row[None] - rest[0], np.array([[len(rest)]]), others.total, others.squares)[
            0
        ]:
            return _with_clipped(others, row)
    return scaler


def _with_clipped(scaler: Scaler, row: np.ndarray) -> Scaler:
    mean = scaler.total / scaler.count
    reach = np.sqrt(np.maximum(scaler.squares - scaler.total * mean, 0))
    moved = np.clip(row - scaler.origin, mean - reach, mean + reach)
    return Scaler(scaler.count + 1, scaler.origin, scaler.total + moved, scaler.squares + moved**2)


def running_sums(rows: np.ndarray) -> np.ndarray:
    """Sum down the rows in place. `cumsum` walks one column at a time, several times slower."""
    for before, row in itertools.pairwise(rows):
        row += before
    return rows


def standardise_as_next(moved: Array, count: Array, total: Array, squares: Array) -> Array:
    """Standardise rows, each as if it came next after `count` rows that have these sums.

    The arrays may be NumPy's or JAX's. `moved` is the rows less the scaler's origin.
    """
    return _standardise(moved, count, total + moved, squares + moved * moved)


def _standardise(moved: Array, count: Array, total: Array, squares: Array) -> Array:
    """Standardise rows by sums that hold `count` earlier rows and the row itself."""
    xp = moved.__array_namespace__()
    mean = total / (count + 1)
    scatter = xp.maximum(squares - total * mean, 1e-200)
    return (moved - mean) * xp.sqrt(count / scatter)


def normalise(vectors: np.ndarray) -> np.ndarray:
    """Return float32 rows of unit length; a zero row stays zero."""
    vectors = vectors.astype(np.float64, copy=False)
    lengths = np.sqrt(np.einsum("nd,nd->n", vectors, vectors))
    return (vectors / np.maximum(lengths, 1e-200)[:, None]).astype(np.float32, order="C")


def uses_scaler(scale: Scale, task: Task) -> bool:
    """Tell whether the setting `scale` comes to the online scaler in this `task`."""
    return task.needs_scaler if scale == "auto" else bool(scale)


class Scaled(Learner):
    """Gives another `learner` the vectors that ACM would store under this `scale`."""

    def __init__(self, learner: Learner, scale: Scale = True) -> None:
        self.learner = learner
        self._scale = scale
        self.label_lag = learner.label_lag

    def start(self, task: Task) -> None:
        self._scaler = Scaler.empty(*task.input_shape)  # which changes nothing until it advances
        self._advances = uses_scaler(self._scale, task)
        self.learner.start(task)

    def observe(self, block: Block) -> None:
        self.learner.observe(self._advance(block, block[:0])[0])

    def score(self, block: Block, horizon: int | None) -> Ranking:
        return self.learner.score(_with(block, self._scaler.scale(block.inputs)), horizon)

    def step(self, block: Block, ahead: Block, shift: int) -> tuple[Ranking, Ranking]:
        return self.learner.step(*self._advance(block, ahead), shift)

    def state(self) -> State:
        return {"scaler": dataclasses.asdict(self._scaler), "learner": self.learner.state()}

    def restore(self, state: State) -> None:
        self._scaler = Scaler(**state["scaler"])
        self.learner.restore(state["learner"])

    def cost(self) -> Cost:
        return self.learner.cost()

    def diagnostics(self) -> State:
        return self.learner.diagnostics()

    def saved(self) -> None:
        self.learner.saved()

    def _advance(self, block: Block, ahead: Block) -> tuple[Block, Block]:
        now, later = block.inputs, ahead.inputs
        if self._advances:
            self._scaler, now, later = self._scaler.advance(now, later)
        return _with(block, now), _with(ahead, later)


def _with(block: Block, scaled: np.ndarray) -> Block:
    return dataclasses.replace(block, inputs=normalise(scaled))
