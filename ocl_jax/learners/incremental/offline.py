"""The reference for accuracy and cost: wait for the last step, then train once on everything.

loss = cross-entropy, over all the samples of the stream
"""

import dataclasses

import numpy as np

from ocl_jax.learners.incremental import staged
from ocl_jax.learners.incremental.fit import Fit, plain_loss
from ocl_jax.learners.incremental.nominal import Nominal, Workload
from ocl_jax.learners.incremental.settings import TrainingSettings
from ocl_jax.learners.incremental.staged import training
from ocl_jax.learners.incremental.state import State, Step


@dataclasses.dataclass(frozen=True)
class OfflineSettings(TrainingSettings):
    """The config's `offline` section."""

    section = "offline"

    def nominal(self, work: Workload) -> Nominal:
        """Return the cost of `work` by the published formula."""
        stored = work.samples * work.sample_bytes
        return Nominal(work.parameters(), stored, self.epochs * work.samples)


def train(state: State, step: Step) -> Fit:
    """The stage that trains on every sample in the stream's last step, and on none before."""
    is_last = step.positions[-1] + 1 == len(step.labels)
    return Fit(np.arange(len(step.labels) if is_last else 0), step.settings.schedule(), plain_loss)


def _stored_bytes(state: State, step: Step) -> int:
    return int(step.positions[-1] + 1) * step.architecture.sample_bytes(step.task.input_shape)


_STAGES = [training("train", train)]
METHOD = staged.Method(_STAGES, _STAGES, _stored_bytes, final_step_only=True)
ENTRY = staged.entry("Offline training on all the data", OfflineSettings, METHOD)
