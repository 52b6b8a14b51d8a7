"""The blind classifier: it ignores the input and predicts the commonest of the last labels."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from ocl_jax.learners.base import TOP, Block, Cost, Learner, Ranking, State, Task
from ocl_jax.learners.method import Entry
from ocl_jax.learners.settings import Settings
from ocl_jax.learners.voting import recent_labels, vote

_VOTES = 1 << 20  # counted at a time


@dataclasses.dataclass(frozen=True)
class BlindSettings(Settings):
    section = "blind"
    window: int = 0


class Blind(Learner):
    """The newer label wins a tie.

    Args:
        window: Labels that vote, or 0 to use `blind_windows`.
        blind_windows: What the run chose: {"now": labels, "ahead": labels}.
    """

    reads_inputs = False

    def __init__(self, window: int = 0, blind_windows: Mapping[str, int] | None = None) -> None:
        chosen = blind_windows or {}
        self._now = window or chosen.get("now") or 1
        self._ahead = window or chosen.get("ahead") or self._now
        self._kept = max(self._now, self._ahead)

    def start(self, task: Task) -> None:
        self._labels = np.empty(0, np.int32)

    def observe(self, block: Block) -> None:
        self._labels = np.concatenate([self._labels, block.labels])[-self._kept :]

    def score(self, block: Block, horizon: int | None) -> Ranking:
        window = self._now if horizon == 0 else self._ahead
        return _votes(self._labels, len(self._labels), 1, window)[np.zeros(len(block), int)]

    def step(self, block: Block, ahead: Block, shift: int) -> tuple[Ranking, Ranking]:
        labels, start = np.concatenate([self._labels, block.labels]), len(self._labels)
        self.observe(block)
        now = _votes(labels, start, len(block), self._now)
        return now, _votes(labels, start, len(ahead), self._ahead)

    def state(self) -> State:
        return {"labels": self._labels}

    def restore(self, state: State) -> None:
        self._labels = state["labels"]

    def cost(self) -> Cost:
        return Cost.of(len(self._labels), 0, 0.0)

    def diagnostics(self) -> State:
        return {"window": self._now}


def _votes(labels: np.ndarray, start: int, count: int, window: int) -> Ranking:
    rows, stop = max(_VOTES // window, 1), start + count
    return Ranking.join(
        [
            vote(recent_labels(labels, first, min(first + rows, stop), window), window, TOP)
            for first in range(start, stop, rows)
        ]
    )


def _make(settings: BlindSettings, blind_windows: Mapping[str, int]) -> Blind:
    return Blind(settings.window, blind_windows)


ENTRY = Entry("Recent labels only", _make, (BlindSettings,), keys=("blind_windows",))
