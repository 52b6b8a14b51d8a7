"""The cross-covariance image transformer (El-Nouby et al. 2021), for inference."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ocl_jax.models.layers import BatchNorm, Conv, Dense, FeedForward, LayerScale, gelu
from ocl_jax.models.network import FeatureNetwork
from ocl_jax.models.vit import Attention


class ChannelAttention(nn.Module):
    """Attention between the channels of each head, whose cost is linear in the tokens."""

    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        q, k, v = (
            Dense(width, self.dtype, name=name)(x).reshape(
                len(x), -1, self.heads, width // self.heads
            )
            for name in "qkv"
        )

        def unit(y: jax.Array) -> jax.Array:
            length = jnp.linalg.norm(y.astype(jnp.float32), axis=1, keepdims=True)
            return (y / jnp.maximum(length, 1e-12)).astype(y.dtype)

        q, k = unit(q), unit(k)
        temperature = self.param("temperature", nn.initializers.ones, (self.heads, 1, 1))
        weights = nn.softmax(jnp.einsum("nthi,nthj->nhij", q, k) * temperature)
        mixed = jnp.einsum("nhij,nthj->nthi", weights, v)
        return Dense(width, self.dtype, name="proj")(mixed.reshape(x.shape))


class LocalInteraction(nn.Module):
    """Two depthwise convolutions, through which neighbouring patches meet."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        x = gelu(Conv(width, 3, groups=width, use_bias=True, name="conv1")(x))
        return Conv(width, 3, groups=width, use_bias=True, name="conv2")(BatchNorm(name="bn")(x))


class Block(nn.Module):
    """Channel attention, local interaction and a feed-forward layer, each added to its input."""

    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for number, layer in (
            (1, ChannelAttention(self.heads, self.dtype, name="attn")),
            (3, LocalInteraction(name="local_mp")),
            (2, FeedForward(4 * x.shape[-1], self.dtype, name="mlp")),
        ):
            x += LayerScale(name=f"ls{number}")(layer(nn.LayerNorm(name=f"norm{number}")(x)))
        return x


class ClassBlock(nn.Module):
    """The class token attends to all tokens. The odd residuals are the published network's."""

    heads: int
    norm_patches: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        n, _, width = x.shape
        normed = nn.LayerNorm(name="norm1")(x)
        attended = Attention(self.heads, self.dtype, name="attn")(
            normed[:, 0], normed.reshape(-1, width), n
        )
        x += LayerScale(name="ls1")(normed.at[:, 0].set(attended))
        norm = nn.LayerNorm(name="norm2")
        x = norm(x) if self.norm_patches else x.at[:, 0].set(norm(x[:, 0]))
        update = LayerScale(name="ls2")(FeedForward(4 * width, self.dtype, name="mlp")(x[:, 0]))
        return x + x.at[:, 0].set(update)


class XCiT(FeatureNetwork):
    """Maps normalised square images to the class token after the final layer norm."""

    width: int
    depth: int
    heads: int
    patch: int
    norm_patches: bool = True
    dtype: DTypeLike = jnp.float32

    @property
    def blocks(self) -> int:
        return self.depth

    @property
    def smallest_image(self) -> int:
        return self.patch

    @nn.compact
    def __call__(
        self, x: jax.Array, train: bool = False, *, start: int = 0, stop: int | None = None
    ) -> jax.Array:
        """See `FeatureNetwork`. Batch norm always uses its running statistics."""
        x = x.astype(self.dtype)
        if start == 0:
            x = self._stem(x)
        for block in range(self.depth)[start:stop]:
            x = Block(self.heads, self.dtype, name=f"blocks_{block}")(x)
        return (self._pool(x) if stop is None else x).astype(jnp.float32)

    @nn.nowrap
    def _stem(self, x: jax.Array) -> jax.Array:
        halvings = self.patch.bit_length() - 1
        for i in range(halvings):
            conv = Conv(self.width >> (halvings - 1 - i), 3, stride=2, name=f"stem_conv{i}")
            x = BatchNorm(name=f"stem_bn{i}")(conv(gelu(x) if i else x))
        positions = jnp.asarray(_fourier_positions(x.shape[1]))
        return x + Dense(self.width, self.dtype, name="pos_embed")(positions)

    @nn.nowrap
    def _pool(self, x: jax.Array) -> jax.Array:
        token = self.param("cls_token", nn.initializers.normal(0.02), (self.width,))
        token = jnp.broadcast_to(token, (len(x), 1, self.width))
        x = jnp.concatenate([token, x.reshape(len(x), -1, self.width)], axis=1)
        for block in range(2):
            x = ClassBlock(
                self.heads, self.norm_patches, self.dtype, name=f"cls_attn_blocks_{block}"
            )(x)
        return nn.LayerNorm(name="norm")(x[:, 0])


def _fourier_positions(grid: int) -> np.ndarray:
    """(grid, grid, 64): sines and cosines of the row at 16 wavelengths, then of the column."""
    angles = np.outer(np.linspace(0, 2 * np.pi, grid + 1)[1:], 1e4 ** -(np.arange(16) / 16))
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(grid, 32)
    return np.concatenate(np.broadcast_arrays(waves[:, None], waves[None]), -1, dtype=np.float32)
