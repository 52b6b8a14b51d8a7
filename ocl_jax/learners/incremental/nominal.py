"""The sizes that enter the cost formulas of Harun et al. 2023, for a dry run.

These costs are nominal: every stage is charged at the size of the whole step, as in that paper.
Each method's formula is the function `nominal(work)` of its settings, in its own module.
"""

import dataclasses
from typing import NamedTuple

import jax

from ocl_jax.learners.incremental.pruning import Body
from ocl_jax.learners.settings import Settings
from ocl_jax.learners.training import Tree
from ocl_jax.learners.training.network import count_parameters


@dataclasses.dataclass(frozen=True)
class NominalSettings(Settings):
    """The config's `nominal` section: sizes for a dry run. 0 takes a size from the data."""

    section = "nominal"
    samples: int = 0
    base_samples: int = 0
    step_samples: int = 0
    classes: int = 0


class Nominal(NamedTuple):
    """A method's cost by formula."""

    parameters: int
    stored_bytes: int  # of samples or codes
    updates: int
    note: str = ""


class Workload(NamedTuple):
    """The sizes that a formula may use."""

    samples: int
    base_samples: int
    step_samples: int
    classes: int
    steps: int
    exemplars: int
    sample_bytes: int
    body: Body
    body_input: jax.ShapeDtypeStruct

    def variables(self) -> Tree:
        """Return the shapes of the body's variables."""
        return jax.eval_shape(self.body.init, jax.random.key(0), self.body_input)

    def parameters(self, head_bias: bool = True) -> int:
        """Count the weights of the body and of a head."""
        head = (self.body.width + head_bias) * self.classes
        return count_parameters(self.variables()["params"]) + head

    def rehearsing(self, parameters: int, epochs: int) -> Nominal:
        """Return the cost of `epochs` over each later step's samples and the exemplars."""
        per_epoch = self.samples - self.base_samples + (self.steps - 1) * self.exemplars
        stored = (self.step_samples + self.exemplars) * self.sample_bytes
        return Nominal(parameters, stored, epochs * per_epoch)
