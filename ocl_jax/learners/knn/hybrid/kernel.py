"""The algebra of kernel ridge regression, with the kernel exp(-|x - y|^2 / 2).

    fit(x) = w Y, with w = k(x) (K + ridge I)^-1 and one-hot labels Y

With K + ridge I = L L^T and W the inverse of L, w = (k(x) W^T) W. W is lower triangular, and its
first t rows are those of the first t samples alone. So a new sample adds a row and changes none,
and zeroing k(x) W^T from column t on gives exactly the fit on the samples before t.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ocl_jax.learners.scaler import Array, running_sums
from ocl_jax.memory.products import dot_products

_RIDGE = 0.01
_BAND = 256


class Band(NamedTuple):
    """Consecutive samples. Bands skip most of W's zeros, and later states share the full ones."""

    points: Array  # (n, dim)
    halves: Array  # (n,): half of each point's squared length
    rows: Array  # (n, samples up to the band's end) of W


def log_kernel(points: Array, bands: tuple[Band, ...]) -> Array:
    """Return -|x - y|^2 / 2 for (q, dim) points and every sample."""
    xp = points.__array_namespace__()
    parts = [dot_products(points, band.points) - band.halves for band in bands]
    return xp.concat(parts, axis=1) - (points * points).sum(axis=1, keepdims=True) / 2


def weights(kernel: Array, bands: tuple[Band, ...], seen: Array) -> Array:
    """Return w for (q, samples) values of the `kernel`, as of the first `seen` (q,) samples."""
    xp = kernel.__array_namespace__()
    is_seen = xp.arange(kernel.shape[1]) < seen[:, None]
    return _times_inverse(_whitened(kernel, bands) * is_seen, bands)


def own_weights(places: np.ndarray, bands: tuple[Band, ...]) -> np.ndarray:
    """Return w for the samples at `places`, each fitted on all the others."""
    is_own = places[:, None] == np.arange(bands[-1].rows.shape[1])
    precisions = _times_inverse(_whitened(is_own.astype(np.float64), bands), bands)
    return np.where(is_own, 0, -precisions / precisions[is_own][:, None])


def extended(bands: tuple[Band, ...], points: np.ndarray) -> tuple[Band, ...]:
    """Return the bands with more samples."""
    while len(points):
        count = bands[-1].rows.shape[1] if bands else 0
        in_last = len(bands[-1].points) % _BAND if bands else 0
        new, points = np.split(points, [_BAND - in_last])
        band = Band(new, np.square(new).sum(axis=1) / 2, None)
        kernel = exponential(log_kernel(new, (*bands, band)))
        known = _whitened(kernel, bands) if bands else kernel[:, :0]
        identity = np.eye(len(new))
        factor = np.linalg.cholesky(kernel[:, count:] + _RIDGE * identity - known @ known.T)
        rows = np.column_stack([-_times_inverse(known, bands) if bands else known, identity])
        band = band._replace(rows=solve_triangular(factor, rows, lower=True, check_finite=False))
        if in_last:
            last = bands[-1]._replace(rows=np.pad(bands[-1].rows, ((0, 0), (0, len(new)))))
            bands, band = bands[:-1], Band(*map(np.concatenate, zip(last, band, strict=True)))
        bands = (*bands, band)
    return bands


def without(bands: tuple[Band, ...], place: int) -> tuple[Band, ...]:
    """Return the bands without the sample at `place`, in the square of their size.

    The rows of W before it stay. From each later row, a share of those since is taken that makes
    its column 0. With c for that column, and sums over the rows k from `place` up to i - 1:

        row_i <- (row_i - c_i * sum(c_k row_k) / sum(c_k^2)) / sqrt(1 + c_i^2 / sum(c_k^2))
    """
    result = []
    total, squares = np.zeros(0), 0.0  # the two sums, at the end of the band before
    for band in bands:
        stop = band.rows.shape[1]
        if stop <= place:
            result.append(band)
            continue
        column = band.rows[:, place]
        sums = np.empty((len(column) + 1, stop))
        sums[0] = np.pad(total, (0, stop - len(total)))
        np.multiply(column[:, None], band.rows, out=sums[1:])
        running_sums(sums)
        all_squares = np.cumsum(np.append(squares, column**2))
        total, squares = sums[-1], all_squares[-1]

        # Up to `place` the sums are 0, and the rows stay.
        before = np.where(all_squares[:-1] > 0, all_squares[:-1], np.inf)
        rows = band.rows - (column / before)[:, None] * sums[:-1]
        rows /= np.sqrt(1 + column**2 / before)[:, None]
        band = band._replace(rows=np.delete(rows, place, axis=1))
        if (own := place - (stop - len(column))) >= 0:
            band = Band(*(np.delete(part, own, axis=0) for part in band))
        if len(band.points):
            result.append(band)
    return tuple(result)


def exponential(logs: Array) -> Array:
    """Return the kernel. Its floor spares the products denormal numbers, which are slow."""
    xp = logs.__array_namespace__()
    return xp.exp(xp.clip(logs, -40, 0))


def _whitened(kernel: Array, bands: tuple[Band, ...]) -> Array:
    """Return kernel W^T."""
    parts = [dot_products(kernel[:, : band.rows.shape[1]], band.rows) for band in bands]
    return kernel.__array_namespace__().concat(parts, axis=1)


def _times_inverse(whitened: Array, bands: tuple[Band, ...]) -> Array:
    """Return whitened W."""
    xp, total = whitened.__array_namespace__(), whitened[:, :0]
    for band in bands:
        start, stop = total.shape[1], band.rows.shape[1]
        part = whitened[:, start:stop] @ band.rows
        total = xp.concat([total + part[:, :start], part[:, start:]], axis=1)
    return total
