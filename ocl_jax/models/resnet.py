"""Residual networks (He et al. 2016), for frozen inference and for training."""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from ocl_jax.models.convolution import max_pool
from ocl_jax.models.layers import BatchNorm, Conv
from ocl_jax.models.network import FeatureNetwork


class Block(nn.Module):
    """Two 3x3 convolutions, or a 1x1, 3x3, 1x1 bottleneck with the stride on the 3x3."""

    width: int
    inner_width: int
    stride: int
    bottleneck: bool
    groups: int
    pooled_shortcut: bool

    @nn.compact
    def __call__(
        self, x: jax.Array, train: bool, mask: jax.Array | None, gate: jax.Array | None
    ) -> jax.Array:
        # Width, size, stride and groups of each convolution.
        layers = [(self.inner_width, 3, self.stride, self.groups)]
        if self.bottleneck:
            layers = [(self.inner_width, 1, 1, 1), *layers, (self.width, 1, 1, 1)]
        else:
            layers = [*layers, (self.width, 3, 1, 1)]

        y = x
        for number, layer in enumerate(layers, 1):
            y = BatchNorm(train, name=f"bn{number}")(Conv(*layer, name=f"conv{number}")(y), mask)
            if number < len(layers):
                y = nn.relu(y) if gate is None else nn.relu(y) * gate.astype(y.dtype)

        if x.shape[-1] != self.width or self.stride > 1:
            stride = self.stride
            if self.pooled_shortcut and stride > 1:
                x, stride = nn.avg_pool(x, (2, 2), (2, 2), "SAME", count_include_pad=False), 1
            x = Conv(self.width, 1, stride, name="shortcut_conv")(x.astype(y.dtype))
            x = BatchNorm(train, name="shortcut_bn")(x, mask)
        return nn.relu(x + y)


class ResNet(FeatureNetwork):
    """A ResNet without its classifier; ResNet-18 by default.

    Attributes:
        stages: the blocks in each stage. Every stage after the first halves the feature map.
        widths: each stage's output channels.
        stem_widths: one convolution, or the three 3x3 of a deep stem.
        small_stem: one 3x3 convolution with no stride and no pooling, for images of about 32 px.
        inner_widths: the channels inside each block, where they are not the usual (pruning).
        groups: of the bottleneck's 3x3 convolution (ResNeXt).
        pooled_shortcut: shortcuts average instead of striding (ResNet-D).
        dtype: of the activations and products. Parameters and statistics stay float32.
    """

    stages: tuple[int, ...] = (2, 2, 2, 2)
    widths: tuple[int, ...] = (64, 128, 256, 512)
    bottleneck: bool = False
    stem_widths: tuple[int, ...] = (64,)
    small_stem: bool = False
    inner_widths: tuple[int, ...] | None = None
    groups: int = 1
    pooled_shortcut: bool = False
    dtype: DTypeLike = jnp.float32

    @property
    def width(self) -> int:
        return self.widths[-1]

    @property
    def blocks(self) -> int:
        return sum(self.stages)

    @property
    def gate_widths(self) -> tuple[int, ...]:
        """The channels inside each block."""
        return self.inner_widths or tuple(
            width // 4 if self.bottleneck else width for width, _ in self._widths_and_strides()
        )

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
        """Map normalised images (n, height, width, channels) to float32 features (n, width).

        Args:
            train: use batch statistics; apply with `mutable=["batch_stats"]` to record them.
            mask: (n,) booleans; false marks padding, which batch statistics leave out.
            gates: one vector a block, of `gate_widths`, that multiplies its inner channels.
            start: the first block to run. Above 0, `x` is the feature map of `stop=start`.
            stop: return the feature map that would enter this block, unpooled.
        """
        x = x.astype(self.dtype)
        if start == 0:
            x = self._stem(x, train, mask)
        layout = self._widths_and_strides()
        for block in range(self.blocks)[start:stop]:
            width, stride = layout[block]
            x = Block(
                width,
                self.gate_widths[block],
                stride,
                self.bottleneck,
                self.groups,
                self.pooled_shortcut,
                name=f"block_{block}",
            )(x, train, mask, None if gates is None else gates[block])
        x = x.astype(jnp.float32)
        return x.mean((1, 2)) if stop is None else x

    @nn.nowrap
    def _stem(self, x: jax.Array, train: bool, mask: jax.Array | None) -> jax.Array:
        size = 3 if self.small_stem or len(self.stem_widths) > 1 else 7
        for number, width in enumerate(self.stem_widths, 1):
            stride = 2 if number == 1 and not self.small_stem else 1
            x = Conv(width, size, stride, name=f"stem_conv{number}")(x)
            x = nn.relu(BatchNorm(train, name=f"stem_bn{number}")(x, mask))
        return x if self.small_stem else max_pool(x)

    @nn.nowrap
    def _widths_and_strides(self) -> list[tuple[int, int]]:
        return [
            (width, 2 if stage > 0 and block == 0 else 1)
            for stage, (blocks, width) in enumerate(zip(self.stages, self.widths, strict=True))
            for block in range(blocks)
        ]


ResNet18 = ResNet
ResNet50 = functools.partial(
    ResNet, stages=(3, 4, 6, 3), widths=(256, 512, 1024, 2048), bottleneck=True
)
# The 32-layer CIFAR network of the class-incremental papers; `stages=(1, 1, 1)` has 8 layers.
SmallResNet = functools.partial(
    ResNet, stages=(5, 5, 5), widths=(16, 32, 64), stem_widths=(16,), small_stem=True
)
