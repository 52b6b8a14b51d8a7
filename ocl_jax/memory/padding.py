"""Jitted code is compiled once for each shape, so its inputs are padded to a few lengths."""

import numpy as np


def padded(rows: np.ndarray, length: int) -> np.ndarray:
    """Return a copy of `rows`, with rows of zeros up to `length`."""
    return np.concatenate([rows, np.zeros((length - len(rows), *rows.shape[1:]), rows.dtype)])


def power_of_four(count: int) -> int:
    """Return the smallest that is `count` or more."""
    return 4 ** (((count - 1).bit_length() + 1) // 2)
