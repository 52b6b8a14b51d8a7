"""The `network` section of the config."""

import dataclasses
from typing import Literal

from ocl_jax.learners.settings import Count, Counts, Settings

# The top-level keys that `Architecture.choose` takes, beside the `network` section.
ARCHITECTURE_KEYS = ("backbone", "resolution", "preprocessing", "data_kind", "backbone_configs")


@dataclasses.dataclass(frozen=True)
class NetworkSettings(Settings):
    """The network that a gradient learner trains; docs/replay.md explains each key."""

    section = "network"
    kind: Literal["auto", "backbone", "small_resnet", "mlp"] = "auto"
    pretrained: bool = True
    widths: Counts = ()
    blocks: Count = 5
    crop: Literal["shift", "resized", "none"] = "shift"
    flip: bool = True
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
