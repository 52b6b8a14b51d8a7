"""The `replay` section of the config, and the form in which a method's functions get settings."""

import dataclasses
import types
from typing import Annotated, Any, Literal

import jax

from data_pipelines.base.errors import require
from ocl_jax.learners.settings import Count, Positive, Rule, Settings, Share


@dataclasses.dataclass(frozen=True)
class ReplaySettings(Settings):
    """What every replay method reads. Any may use any policy, so the policies' keys are here."""

    section = "replay"
    batch_size: Count = 64
    momentum: Share = 0.9
    weight_decay: float = 1e-4
    buffer: Literal["all", "fifo", "reservoir", "ring", "cbrs", "gss", "infors"] = "all"
    capacity: Count = 40_000
    stream: Literal["unlimited", "fast", "slow"] = "unlimited"
    speed: Annotated[Positive, Rule(lambda speed: speed <= 1000, "at most 1000")] = 1.0
    gss_comparisons: Count = 10
    infors_learnability: float = 1.0
    infors_threshold: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        is_used = self.speed == 1 or self.stream != "unlimited"
        require(is_used, "replay.speed", self.speed, "1, unless replay.stream is fast")


@dataclasses.dataclass(frozen=True)
class MethodSettings(Settings):
    """The start of each method's own section."""

    section = "options"  # where a user's method has them
    learning_rate: float = 0.005


@jax.tree_util.register_pytree_node_class
class StepSettings(types.SimpleNamespace):
    """The keys of the `replay` section and the method's own settings, as attributes.

    In a compiled step, whole numbers, flags and text stay Python values, so they can set shapes
    and choose branches. Floats and arrays are traced, so another rate compiles nothing.
    """

    def tree_flatten(self) -> tuple[Any, Any]:
        """Return the traced values, and the fixed ones."""
        fixed = {key: value for key, value in vars(self).items() if isinstance(value, int | str)}
        return [{k: v for k, v in vars(self).items() if k not in fixed}], tuple(fixed.items())

    @classmethod
    def tree_unflatten(cls, fixed: Any, traced: Any) -> "StepSettings":
        """Undo `tree_flatten`."""
        return cls(**dict(fixed), **traced[0])
