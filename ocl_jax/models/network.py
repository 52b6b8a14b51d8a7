"""The interface that every network shares: from inputs to one row of features each."""

from typing import Any, ClassVar

import flax.linen as nn


class FeatureNetwork(nn.Module):
    """A network without its classifier, made of numbered blocks.

    A subclass is called as `(x, train=False, *, start=0, stop=None)`, and returns float32.

    - `train` uses the batch's statistics, in a network that has any. One that replay methods
      can train also takes `mask`, one boolean a sample, which keeps padding out of them.
    - `start` is the first block to run. Above 0, `x` is the result of a call with `stop=start`.
    - `stop` returns the activations that would enter that block, in place of the features.

    It also has the field `dtype`, that of its products, and the properties `width`, that of its
    features, and `blocks`, their number.
    """

    images_per_cpu_batch: ClassVar[int] = 1  # at 224 px; more would no longer fit in the cache

    @property
    def smallest_image(self) -> int:
        """The least side, in pixels, of an image that it takes."""
        return 1

    @property
    def gains_from_bfloat16(self) -> bool:
        """Whether that makes it faster on a CPU. XLA has no convolution in it there."""
        return False

    @nn.nowrap
    def hidden_settings(self) -> list[Any]:
        """Return the settings that change the features, but that its tensors do not show."""
        return []
