"""The compute budget of Ghunaim et al. 2023: one step of experience replay a batch."""

import dataclasses
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Passes(NamedTuple):
    """Work, in samples.

    Attributes:
        backward: Those that go forward and are backpropagated. Each is one of NetScore's updates.
        forward: Those that only go forward.
    """

    backward: int
    forward: int = 0

    @property
    def forward_equivalents(self) -> int:
        """The work in forward passes, of which a backward pass costs two."""
        return 3 * self.backward + self.forward


@dataclasses.dataclass(frozen=True)
class Budget:
    """Which batches are trained on, and for how many steps."""

    batch_size: int
    stride: Fraction = Fraction(1)  # batches that arrive while one is being trained on
    repeats: Fraction = Fraction(1)  # steps on each, on average

    def steps(self, batch: int) -> int:
        """Return the steps for the stream's batch of this number; 0 if it is skipped."""
        if math.floor(math.ceil(batch / self.stride) * self.stride) != batch:
            return 0
        return math.floor((batch + 1) * self.repeats) - math.floor(batch * self.repeats)

    def positions(self, indices: np.ndarray) -> np.ndarray:
        """Map counts of trained-on samples to their positions in the stream."""
        trained, row = np.divmod(indices, self.batch_size)
        return trained * self.stride.numerator // self.stride.denominator * self.batch_size + row
