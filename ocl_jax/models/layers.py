"""Layers that behave as PyTorch's do, so that its weights and training recipes carry over."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from ocl_jax.models.convolution import convolve
from ocl_jax.models.products import product


class Dense(nn.Module):
    """A dense layer whose `product` is in `dtype`."""

    width: int
    dtype: DTypeLike
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.width))
        y = product(x.reshape(-1, x.shape[-1]), kernel, self.dtype).reshape(*x.shape[:-1], -1)
        return y + self.param("bias", nn.initializers.zeros, (self.width,)) if self.use_bias else y


class Conv(nn.Module):
    """A square convolution with symmetric padding, computed in the dtype of its input."""

    width: int
    size: int
    stride: int = 1
    groups: int = 1
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1] // self.groups, self.width)
        kernel = self.param(
            "kernel", nn.initializers.variance_scaling(2, "fan_out", "normal"), shape
        )
        y = convolve(x, kernel.astype(x.dtype), self.stride)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.width,)).astype(x.dtype)
        return y


class BatchNorm(nn.Module):
    """Batch normalisation whose running variance is unbiased, unlike Flax's.

    Training uses the batch's statistics, and records them if `batch_stats` is mutable.
    `mask`, one boolean a sample, keeps padding out of them.
    """

    train: bool = False
    new_weight: float = 0.1
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: jax.Array, mask: jax.Array | None = None) -> jax.Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = running_mean.value, running_var.value
        values = x.astype(jnp.float32)
        if self.train:
            mean, var, count = _moments(values, mask)
            if self.is_mutable_collection("batch_stats") and not self.is_initializing():
                unbiased = var * count / jnp.maximum(count - 1, 1)
                running_mean.value += self.new_weight * (mean - running_mean.value)
                running_var.value += self.new_weight * (unbiased - running_var.value)
        # One multiply-add, so that the backward pass needs no map but `x`.
        factor = scale * jax.lax.rsqrt(var + self.epsilon)
        return (values * factor + (bias - mean * factor)).astype(x.dtype)


def _moments(x: jax.Array, mask: jax.Array | None) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each channel's mean and variance, and how many values they are of."""
    x = x.reshape(len(x), -1, x.shape[-1])
    counted = jnp.ones(len(x)) if mask is None else mask.astype(jnp.float32)
    count = jnp.maximum(counted.sum() * x.shape[1], 1)
    mean, mean_square = ((counted[:, None] * y.sum(1)).sum(0) / count for y in (x, x * x))
    return mean, jnp.maximum(mean_square - mean * mean, 0), count


def gelu(x: jax.Array) -> jax.Array:
    """The exact GELU. Flax's uses `erfc`, which is much slower on a CPU."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def _swiglu(x: jax.Array) -> jax.Array:
    gate, value = jnp.split(x, 2, axis=-1)
    return nn.silu(gate) * value


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {  # by their names in transformers
    "gelu": gelu,
    "gelu_pytorch_tanh": nn.gelu,
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "swiglu": _swiglu,
}


class FeedForward(nn.Module):
    """A transformer's two dense layers, with one of `ACTIVATIONS` between them."""

    hidden_width: int
    dtype: DTypeLike
    activation: str = "gelu"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        halves = 2 if self.activation == "swiglu" else 1
        hidden = Dense(halves * self.hidden_width, self.dtype, name="fc1")(x)
        return Dense(x.shape[-1], self.dtype, name="fc2")(ACTIVATIONS[self.activation](hidden))


class LayerScale(nn.Module):
    """A learned factor for each channel."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return x * self.param("gamma", nn.initializers.ones, x.shape[-1:])
