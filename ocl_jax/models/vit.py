"""The plain vision transformer (Dosovitskiy et al. 2021) and its DINOv2 form."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from ocl_jax.models.layers import Dense, FeedForward, LayerScale
from ocl_jax.models.network import FeatureNetwork
from ocl_jax.models.products import product

_NARROWEST_IN_BFLOAT16 = 192  # with narrower tokens, converting costs what the products save


class Attention(nn.Module):
    """Multi-head attention within each image, on matrices of (images * tokens, width)."""

    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, queries: jax.Array, context: jax.Array, images: int) -> jax.Array:
        width = context.shape[-1]
        head_width = width // self.heads

        def by_head(rows: jax.Array, name: str) -> jax.Array:
            """(images * heads, tokens, head_width): with a fourth axis, a CPU uses float32."""
            rows = Dense(width, self.dtype, name=name)(rows)
            rows = rows.reshape(images, -1, self.heads, head_width).swapaxes(1, 2)
            return rows.reshape(images * self.heads, -1, head_width)

        q, k, v = by_head(queries, "q"), by_head(context, "k"), by_head(context, "v")
        scores = product(q * head_width**-0.5, k, self.dtype, transposed=True)
        # The shift changes no result, so it needs no gradient.
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        mixed = product(weights, v, self.dtype) / weights.sum(-1, keepdims=True)
        mixed = mixed.reshape(images, self.heads, -1, head_width).swapaxes(1, 2)
        return Dense(width, self.dtype, name="proj")(mixed.reshape(-1, width))


class Block(nn.Module):
    """Attention, then a feed-forward layer, each on normalised input and added to it."""

    heads: int
    hidden_width: int
    layer_scale: bool
    activation: str
    epsilon: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, images: int, class_token_only: bool) -> jax.Array:
        def scaled(update: jax.Array, name: str) -> jax.Array:
            return LayerScale(name=name)(update) if self.layer_scale else update

        def wanted(rows: jax.Array) -> jax.Array:
            # On a strided slice here, JAX 0.10's compiler for GPUs aborts.
            return rows.reshape(images, -1, rows.shape[1])[:, 0] if class_token_only else rows

        context = nn.LayerNorm(self.epsilon, name="norm1")(x)
        attention = Attention(self.heads, self.dtype, name="attn")
        x = wanted(x) + scaled(attention(wanted(context), context, images), "ls1")
        feed_forward = FeedForward(self.hidden_width, self.dtype, self.activation, name="mlp")
        return x + scaled(feed_forward(nn.LayerNorm(self.epsilon, name="norm2")(x)), "ls2")


class ViT(FeatureNetwork):
    """Maps normalised square images to the class token after the final layer norm.

    Attributes:
        grid: the patches a side for which positions are stored; other grids interpolate them.
        registers: extra tokens that have no position.
        class_position: whether the stored positions begin with the class token's.
        activation: one of `layers.ACTIVATIONS`.
        antialias: when interpolating positions; timm does, and transformers mostly does not.
        dtype: of its products; see `product`.
    """

    token_width: int
    depth: int
    heads: int
    hidden_width: int
    patch: int
    grid: int
    registers: int = 0
    class_position: bool = True
    layer_scale: bool = False
    activation: str = "gelu"
    antialias: bool = False
    epsilon: float = 1e-6
    dtype: DTypeLike = jnp.float32

    images_per_cpu_batch: ClassVar[int] = 4
    pools_class_token: ClassVar[bool] = True  # then the last block skips all other tokens

    @property
    def width(self) -> int:
        """That of the features."""
        return self.token_width

    @property
    def blocks(self) -> int:
        return self.depth

    @property
    def smallest_image(self) -> int:
        return self.patch

    @property
    def gains_from_bfloat16(self) -> bool:
        return self.token_width >= _NARROWEST_IN_BFLOAT16

    @nn.nowrap
    def hidden_settings(self) -> list[object]:
        return [(self.heads, self.epsilon, self.antialias)]

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        train: bool = False,
        *,
        mask: jax.Array | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> jax.Array:
        """See `FeatureNetwork`. Between blocks the activations are (n, tokens, token_width)."""
        images = len(x)
        if start == 0:
            x = self.embed(x)
        # Tokens stay one matrix: XLA's CPU products are fastest in two dimensions.
        x = x.reshape(-1, self.token_width)
        for block in range(self.depth)[start:stop]:
            is_last = stop is None and block == self.depth - 1
            x = Block(
                self.heads,
                self.hidden_width,
                self.layer_scale,
                self.activation,
                self.epsilon,
                self.dtype,
                name=f"blocks_{block}",
            )(x, images, class_token_only=is_last and self.pools_class_token)
        if stop is not None:
            return x.reshape(images, -1, self.token_width).astype(jnp.float32)
        return self.pool(nn.LayerNorm(self.epsilon, name="norm")(x), images).astype(jnp.float32)

    @nn.nowrap
    def embed(self, images: jax.Array) -> jax.Array:
        """Return the (n, tokens, token_width) input of the first block."""
        return self.tokens(images)

    @nn.nowrap
    def pool(self, tokens: jax.Array, images: int) -> jax.Array:
        """Turn the normalised output tokens of so many `images` into one row of features each."""
        return tokens

    @nn.nowrap
    def tokens(self, images: jax.Array, use_bias: bool = True) -> jax.Array:
        """Return the class token, the registers and the patches of `images`, with positions."""
        prefix = self.learned("cls_token", 1)
        positions = self.learned("pos_embed", self.class_position + self.grid**2)
        if self.class_position:
            prefix, positions = prefix + positions[:1], positions[1:]
        if self.registers:
            prefix = jnp.concatenate([prefix, self.learned("reg_token", self.registers)])
        prefix = jnp.broadcast_to(prefix, (len(images), *prefix.shape))
        patches = self.patches(images, use_bias) + self.on_grid(positions, images)
        return jnp.concatenate([prefix, patches], axis=1)

    @nn.nowrap
    def patches(self, images: jax.Array, use_bias: bool = True) -> jax.Array:
        """Embed the whole patches of `images`, as (n, patches, width)."""
        n, grid, patch = len(images), images.shape[1] // self.patch, self.patch
        rows = images[:, : grid * patch, : grid * patch].reshape(n, grid, patch, grid, -1)
        rows = rows.swapaxes(2, 3).reshape(n * grid**2, -1)
        embedded = Dense(self.token_width, self.dtype, use_bias, name="patch_embed")(rows)
        return embedded.reshape(n, grid**2, -1)

    @nn.nowrap
    def on_grid(self, positions: jax.Array, images: jax.Array) -> jax.Array:
        """Interpolate the stored `positions` of patches to those of `images`."""
        grid = images.shape[1] // self.patch
        # PyTorch's bicubic kernel is Keys's (a = -0.5) when it antialiases, and else a = -0.75.
        return jax.image.resize(
            positions.reshape(self.grid, self.grid, -1),
            (grid, grid, self.token_width),
            "bicubic" if self.antialias else "bicubic-pytorch",
            self.antialias,
        ).reshape(grid**2, -1)

    @nn.nowrap
    def learned(self, name: str, rows: int) -> jax.Array:
        """Return the parameter `name`, which holds so many `rows` of tokens."""
        return self.param(name, nn.initializers.normal(0.02), (rows, self.token_width))
