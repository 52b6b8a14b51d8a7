"""A multilayer perceptron that can stand wherever a `ResNet` does."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from ocl_jax.models.network import FeatureNetwork


class MLP(FeatureNetwork):
    """Dense layers with ReLU on the flattened input. Layer i is the block `block_i`."""

    widths: tuple[int, ...] = (400, 400)
    dtype: DTypeLike = jnp.float32

    @property
    def width(self) -> int:
        return self.widths[-1]

    @property
    def blocks(self) -> int:
        return len(self.widths)

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        train: bool = False,
        *,
        mask: jax.Array | None = None,
        gates: Sequence[jax.Array] | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> jax.Array:
        """As `ResNet.__call__`. Gate i multiplies layer i's output; no layer has statistics."""
        x = x.reshape(len(x), -1)
        for block in range(self.blocks)[start:stop]:
            x = nn.relu(nn.Dense(self.widths[block], dtype=self.dtype, name=f"block_{block}")(x))
            if gates is not None:
                x *= gates[block].astype(x.dtype)
        return x.astype(jnp.float32)
