"""Convolution and pooling with PyTorch's padding, lowered to what each platform runs fastest.

XLA's CPU convolution is fast on large feature maps, slow on small ones, and very slow in its
gradients. Those cases are written here as matrix products of shifted slices.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

Pair = tuple[jax.Array, jax.Array]

_SMALL_MAP = 7  # up to this side, a product of patches beats XLA's CPU convolution
_CHUNK_PIXELS = 2048  # the shifted copies of this many pixels stay in the cache


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """Convolve (n, h, w, in) with an odd (size, size, in / groups, out), padded by size // 2."""
    if kernel.shape[2] != x.shape[3]:  # grouped
        return _native(x, kernel, stride)
    has_few_patches = len(kernel) == 1 or (stride > 1 and x.shape[3] > 3) or x.shape[1] <= 2
    on_cpu = _by_patches if has_few_patches else _on_cpu  # with few, its own gradient is fastest
    return lax.platform_dependent(
        x,
        kernel,
        cpu=lambda x, kernel: on_cpu(x, kernel, stride),
        default=lambda x, kernel: _native(x, kernel, stride),
    )


def max_pool(x: jax.Array) -> jax.Array:
    """Return the maxima of 3x3 windows at stride 2, padded by one.

    The gradient of XLA's own pooling is very slow on a CPU. On a GPU that must repeat exactly, it
    sorts an index for every output.
    """
    for axis in (1, 2):
        x = functools.reduce(jnp.maximum, _shifts(x, axis, 3, 2, fill=-jnp.inf))
    return x


def _native(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[3] // kernel.shape[2],
    )


def _by_patches(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    size = len(kernel)
    windows = [w for rows in _shifts(x, 1, size, stride) for w in _shifts(rows, 2, size, stride)]
    y = _rows(jnp.concatenate(windows, -1)) @ _rows(kernel)
    return y.reshape(*windows[0].shape[:3], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _on_cpu(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return (_by_patches if x.shape[1] <= _SMALL_MAP else _native)(x, kernel, stride)


def _on_cpu_forward(x: jax.Array, kernel: jax.Array, stride: int) -> tuple[jax.Array, Pair]:
    return _on_cpu(x, kernel, stride), (x, kernel)


def _on_cpu_backward(stride: int, saved: Pair, dy: jax.Array) -> Pair:
    x, kernel = saved
    if stride > 1 or x.shape[1] <= _SMALL_MAP:
        (dx,) = jax.linear_transpose(lambda x: _by_patches(x, kernel, stride), x)(dy)
    else:
        dx = _native(dy, kernel[::-1, ::-1].swapaxes(2, 3), 1)

    def add_chunk(total: jax.Array, chunk: Pair) -> tuple[jax.Array, None]:
        return total + _kernel_gradient(*chunk, len(kernel), stride), None

    fitting = max(1, _CHUNK_PIXELS // (dy.shape[1] * dy.shape[2]))
    images = next(n for n in range(fitting, 0, -1) if len(x) % n == 0)
    chunks = x.reshape(-1, images, *x.shape[1:]), dy.reshape(-1, images, *dy.shape[1:])
    dkernel, _ = lax.scan(add_chunk, jnp.zeros(kernel.shape, jnp.float32), chunks)
    return dx, dkernel.astype(kernel.dtype)


_on_cpu.defvjp(_on_cpu_forward, _on_cpu_backward)


def _kernel_gradient(x: jax.Array, dy: jax.Array, size: int, stride: int) -> jax.Array:
    inputs = x.shape[-1]
    if stride > 1:
        return (_gathered_patches(x, size, stride).T @ _rows(dy)).reshape(size, size, inputs, -1)
    # Shifting x by rows and dy by columns copies 2 * size maps, where patches copy size**2.
    by_row = jnp.concatenate(_shifts(x, 1, size, 1), -1)
    by_column = jnp.concatenate(_shifts(dy, 2, size, 1)[::-1], -1)
    return (_rows(by_row).T @ _rows(by_column)).reshape(size, inputs, size, -1).swapaxes(1, 2)


def _gathered_patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    """One patch a row. With few channels, copying whole window rows beats shifting slices."""
    _, height, width, channels = x.shape
    padded = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    corners = jnp.mgrid[:height:stride, : width * channels : stride * channels].reshape(2, -1).T

    def patches(image: jax.Array) -> jax.Array:
        lines = image.reshape(len(image), -1)
        return jax.vmap(lambda at: lax.dynamic_slice(lines, at, (size, size * channels)))(corners)

    return jax.vmap(patches)(padded).reshape(-1, size * size * channels)


def _shifts(x: jax.Array, axis: int, size: int, stride: int, fill: float = 0) -> list[jax.Array]:
    """What each of a window's `size` taps sees as it slides along one axis."""
    padding = [(size // 2, size // 2, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    padded = lax.pad(x, jnp.asarray(fill, x.dtype), padding)
    return [lax.slice_in_dim(padded, i, i + x.shape[axis], stride, axis) for i in range(size)]


def _rows(x: jax.Array) -> jax.Array:
    return x.reshape(-1, x.shape[-1])
