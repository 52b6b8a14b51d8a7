"""Labels that come late, seldom or wrong, and the stream that a learner then sees.

A learner needs no knowledge of a scenario. It gets an ordinary stream: the labelled samples alone,
numbered from 0, with their labels as given. A hidden sample is only ever a query.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from data_pipelines.base.errors import InputError
from data_pipelines.stream import Dataset
from ocl_jax.learners.base import NONE, Block, Stream

KEYS = ("delay", "label_share", "label_noise")  # of the config


@dataclasses.dataclass(frozen=True)
class Scenario:
    """What happens to labels on their way to the learner.

    Args:
        delay: The label of sample t arrives just before sample t + `delay` is predicted, as in
            River's progressive validation. So 0 and 1 both mean at once.
        label_share: The share of labels that is ever revealed.
        label_noise: The share of those that name another class, chosen uniformly.
        seed: Chooses both.
    """

    delay: int = 0
    label_share: float = 1.0
    label_noise: float = 0.0
    seed: int = 0

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """Return the scenario of `config`."""
        return cls(**{key: config[key] for key in (*KEYS, "seed")})

    @property
    def lag(self) -> int:
        """The samples that are predicted between a sample and its label."""
        return max(self.delay - 1, 0)

    @property
    def is_random(self) -> bool:
        """Whether any label is hidden or wrong."""
        return self.label_share < 1 or self.label_noise > 0

    def in_labels(self, samples: int) -> int:
        """Return about how many labels are revealed among that many `samples`."""
        return math.ceil(self.label_share * samples)

    def horizon(self, shift: int) -> int:
        """Return about how many labels ahead a late query lies, or else one `shift` ahead."""
        return self.in_labels(self.lag or shift)

    def given_labels(self, dataset: Dataset) -> np.ndarray:
        """Return the label that a learner gets for each row of `dataset`; `NONE` if it is hidden.

        Whatever a share hides, a smaller share hides too. Test rows are never learned, and stay.
        """
        if not self.is_random:
            return dataset.labels
        given, classes = dataset.labels.copy(), len(dataset.classes)
        if self.label_noise and classes < 2:
            raise InputError("label_noise needs two classes or more, and the data has one.")
        for part, rows in enumerate([dataset.splits["pretrain"], dataset.splits["train"]]):
            rng = np.random.default_rng([self.seed, part])
            revealed, hidden = np.split(
                rng.permutation(rows), [round(self.label_share * len(rows))]
            )
            wrong = revealed[: round(self.label_noise * len(revealed))]
            given[wrong] = (given[wrong] + rng.integers(1, max(classes, 2), len(wrong))) % classes
            given[hidden] = NONE
        if (given[dataset.splits["train"]] == NONE).all():
            raise InputError(f"label_share is {self.label_share}, which leaves no label. Raise it.")
        return given


def with_given_pretrain(dataset: Dataset, given: np.ndarray) -> Dataset:
    """Return `dataset` with only the labelled pretrain rows, under their `given` labels.

    An embedder is fitted on those rows, and would otherwise pass on what the scenario withholds.
    """
    if given is dataset.labels:
        return dataset
    rows, labels = dataset.splits["pretrain"], dataset.labels.copy()
    rows = rows[given[rows] != NONE]
    labels[rows] = given[rows]
    return dataclasses.replace(dataset, labels=labels, splits={**dataset.splits, "pretrain": rows})


class Arrivals:
    """When a stream's labels arrive. Positions may be numbers or arrays.

    Args:
        given: The label at each position of the stream; `NONE` if it is hidden.
        lag: See `Scenario.lag`.

    Attributes:
        labels: The revealed labels, in order.
    """

    def __init__(self, given: np.ndarray, lag: int = 0) -> None:
        self.given, self.lag = given, lag
        self.hides = bool((given == NONE).any())
        self._sources = np.flatnonzero(given != NONE) if self.hides else np.empty(0, int)
        self.labels = given[self._sources] if self.hides else given

    @property
    def is_prompt(self) -> bool:
        """Whether every label comes right after its sample's prediction."""
        return not (self.lag or self.hides)

    def sources(self, numbers: Any) -> Any:
        """Return the stream positions of the labels with these `numbers`."""
        return self._sources[numbers] if self.hides else numbers

    def count_before(self, positions: Any) -> Any:
        """Count the labelled samples before each of `positions`, arrived or not."""
        return self._sources.searchsorted(positions) if self.hides else positions

    def count_by(self, positions: Any) -> Any:
        """Count the labels that have arrived when each of `positions` is predicted."""
        return self.count_before(np.maximum(positions - self.lag, 0))


class LabelledStream:
    """The labelled samples of the stream `whole`, as a learner sees them.

    Args:
        whole: The stream with its true labels.
        arrivals: The labels that the learner gets in their place.
        label_lag: The learner's.
        horizon: About how many labels ahead of the learner its late or near-future queries lie.
    """

    def __init__(self, whole: Stream, arrivals: Arrivals, label_lag: int, horizon: int) -> None:
        self._whole, self.arrivals, self.horizon = whole, arrivals, horizon
        self.labels, self.label_lag = arrivals.labels, label_lag

    def read(self, positions: np.ndarray) -> Block:
        """Return the samples at `positions` of this stream."""
        positions = np.asarray(positions)
        block = self._whole.read(self.arrivals.sources(positions))
        return dataclasses.replace(block, labels=self.labels[positions], positions=positions)

    def learned_by(self, positions: Any) -> Any:
        """Count the samples that the learner has been handed at `positions` of the whole stream.

        Late labels wait for a whole batch. When the stream ends, all that are on their way arrive.
        """
        counts = self.arrivals.count_by(positions)
        if self.arrivals.is_prompt:
            return counts
        is_over = positions >= len(self.arrivals.given)
        return np.where(is_over, len(self.labels), counts - counts % self.label_lag)

    def after_updates(self, position: int, updates: np.ndarray) -> np.ndarray:
        """Return where the whole stream stands after that many more `updates` from `position`."""
        counts = (self.arrivals.count_by(position) // self.label_lag + updates) * self.label_lag
        last = counts[counts <= len(self.labels)] - 1
        return self.arrivals.sources(last) + 1 + self.arrivals.lag
