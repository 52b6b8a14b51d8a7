"""The `adaptation` section of the config, and the choice of photos to train on."""

import dataclasses
import math
from typing import Annotated

import numpy as np

from ocl_jax.learners.settings import Count, Rule, Settings
from ocl_jax.memory.hashes import earlier_equals

_TwoOrMore = Annotated[int, Rule(lambda value: value >= 2, "2 or more")]


@dataclasses.dataclass(frozen=True)
class AdaptationSettings(Settings):
    """How an adapter is trained; docs/adapting.md explains each key. 0 is automatic."""

    section = "adaptation"
    photos: _TwoOrMore = 4096
    start: _TwoOrMore = 256
    rank: Count = 8
    steps: int = 0
    learning_rate: float = 0.0

    def steps_for(self, photos: int) -> int:
        """Return the number of steps. Few photos get many epochs, and many get few."""
        return self.steps or round(3 * math.sqrt(photos))

    def balanced_sample(self, labels: np.ndarray, seed: int) -> np.ndarray:
        """Return the places, ascending, of at most `photos` of the `labels`.

        The classes take turns, so a small one is there whole.
        """
        shuffled = np.random.default_rng(seed).permutation(len(labels))
        turns = earlier_equals(labels[shuffled])
        return np.sort(shuffled[np.argsort(turns, kind="stable")[: self.photos]])
