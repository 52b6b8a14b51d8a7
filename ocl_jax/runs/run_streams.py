"""What a learner is taken through: the streams, their tasks, and when each label comes."""

import dataclasses
from typing import Self

import numpy as np
from ml_collections import ConfigDict

from ocl_jax.evaluation.scenarios import Arrivals, LabelledStream, Scenario
from ocl_jax.evaluation.tasks import Tasks
from ocl_jax.features.streams import RowStream
from ocl_jax.learners.base import Learner, StepwiseLearner
from ocl_jax.runs import plan
from ocl_jax.runs.inputs import Inputs


@dataclasses.dataclass(frozen=True)
class RunStreams:
    """The streams that a run takes a learner through.

    Args:
        train: The samples that are predicted, with their true labels.
        test: The test split.
        labelled: The samples that are learned, with their labels as given.
        tasks: Those of `train`, if it has any.
        shift: The near-future horizon.
    """

    train: RowStream
    test: RowStream
    labelled: LabelledStream
    tasks: Tasks | None
    shift: int

    @classmethod
    def of(
        cls, config: ConfigDict, inputs: Inputs, given: np.ndarray, shift: int, label_lag: int
    ) -> Self:
        """Lay out the run of `config` on `inputs`, for a learner with this `label_lag`.

        `given` comes from `Scenario.given_labels`, and `shift` is resolved.
        """
        train, test = inputs.streams["train"], inputs.streams["test"]
        scenario = Scenario.of(config)
        tasks = plan.tasks(config, train.dataset, _all_rows(config, train), test.rows)
        is_altered = scenario.is_random or scenario.lag
        labels = given[_all_rows(config, train)] if is_altered else train.labels
        horizon = scenario.horizon(shift)
        labelled = LabelledStream(train, Arrivals(labels, scenario.lag), label_lag, horizon)
        return cls(train, test, labelled, tasks, shift)

    @property
    def boundaries(self) -> tuple[int, ...]:
        """Where the tasks end in the learner's own stream. One without a label is left out."""
        ends = self.tasks.ends if self.tasks else ()
        return tuple(sorted({int(self.labelled.arrivals.count_before(end)) for end in ends} - {0}))

    @property
    def arrival_ends(self) -> list[int]:
        """The position of `train` by which each task's last label has arrived."""
        ends, lag = self.tasks.ends if self.tasks else (), self.labelled.arrivals.lag
        return [min(end + lag, ends[-1]) for end in ends]

    def revealed_by(self, position: int, learner: Learner) -> int:
        """Return how many labels `learner` may have been given in a run saved at `position`."""
        if isinstance(learner, StepwiseLearner):
            return next((end for end in self.boundaries if end > position), position)
        return int(self.labelled.learned_by(position))


def _all_rows(config: ConfigDict, train: RowStream) -> np.ndarray:
    """Return the rows of the whole stream, also those past a limit, whose images were not read.

    Tasks and labels are laid out over all of them, so that a limit changes neither.
    """
    rows = train.dataset.splits["train"]
    if config.protocol != "online" or not 0 < config.limit < len(rows) or len(train) == len(rows):
        return train.rows
    return np.concatenate([train.rows, rows[np.argmax(rows == train.rows[-1]) + 1 :]])
