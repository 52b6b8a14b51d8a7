"""The image towers of CLIP (Radford et al. 2021) and SigLIP (Zhai et al. 2023)."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from ocl_jax.models.layers import Dense, FeedForward
from ocl_jax.models.vit import Attention, ViT


class CLIP(ViT):
    """A ViT that normalises its tokens first, and projects its class token last.

    Attributes:
        projection: the width of the space that it shares with text; 0 for no projection.
    """

    projection: int = 0

    @property
    def width(self) -> int:
        """That of the features."""
        return self.projection or self.token_width

    @nn.nowrap
    def hidden_settings(self) -> list[object]:
        return [*super().hidden_settings(), self.activation]

    @nn.nowrap
    def embed(self, images: jax.Array) -> jax.Array:
        return nn.LayerNorm(self.epsilon, name="norm_pre")(self.tokens(images, use_bias=False))

    @nn.nowrap
    def pool(self, tokens: jax.Array, images: int) -> jax.Array:
        if not self.projection:
            return tokens
        return Dense(self.projection, self.dtype, use_bias=False, name="projection")(tokens)


class SigLIP(ViT):
    """A ViT with no class token: a learned probe attends to its output tokens."""

    pools_class_token: ClassVar[bool] = False

    @nn.nowrap
    def hidden_settings(self) -> list[object]:
        return [*super().hidden_settings(), self.activation]

    @nn.nowrap
    def embed(self, images: jax.Array) -> jax.Array:
        positions = self.learned("pos_embed", self.grid**2)
        return self.patches(images) + self.on_grid(positions, images)

    @nn.nowrap
    def pool(self, tokens: jax.Array, images: int) -> jax.Array:
        probes = jnp.broadcast_to(self.learned("probe", 1), (images, self.token_width))
        x = Attention(self.heads, self.dtype, name="attn")(probes, tokens, images)
        feed_forward = FeedForward(self.hidden_width, self.dtype, self.activation, name="mlp")
        return x + feed_forward(nn.LayerNorm(self.epsilon, name="norm_pool")(x))
