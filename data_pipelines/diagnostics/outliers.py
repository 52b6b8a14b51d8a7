"""Outliers: rows of features that lie absurdly far from the rest, as a sensor's error code does."""

import dataclasses
from typing import Self

import numpy as np

OUTLIER_FACTOR = 100  # times the usual distance from the centre
MAX_FEATURE_BYTES_CHECKED = 1 << 30
_BLOCK_BYTES = 1 << 20
SAMPLE_ROWS = 255


@dataclasses.dataclass(frozen=True)
class UsualRows:
    """Where rows lie, by medians, which a few outliers cannot move."""

    centre: np.ndarray  # (width,)
    spread: np.ndarray  # (width,); each column's usual distance from the centre
    distance: float  # a whole row's

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        """Measure a sample of `rows`, which is (n, width)."""
        sample = rows[evenly_spaced(len(rows), SAMPLE_ROWS)].astype(np.float64)
        centre = np.median(sample, axis=0)
        offsets = np.abs(sample - centre)
        spread, distance = np.median(offsets, axis=0), np.median(np.linalg.norm(offsets, axis=1))
        # Where most rows are equal, nothing says how far is far.
        return cls(centre, np.where(spread > 0, spread, np.inf), float(distance) or np.inf)

    def outliers(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each of `rows` is far away, as a whole or in most of its columns."""
        offsets = np.abs(rows - self.centre)
        as_a_whole = np.einsum("ij,ij->i", offsets, offsets) > (OUTLIER_FACTOR * self.distance) ** 2
        far_columns = np.count_nonzero(offsets > OUTLIER_FACTOR * self.spread, axis=1)
        return as_a_whole | (2 * far_columns > len(self.centre))


def checked_blocks(total: int, width: int) -> list[np.ndarray]:
    """Return row numbers in blocks: all `total`, or an even sample if they are too many to read."""
    rows = evenly_spaced(total, max(1, MAX_FEATURE_BYTES_CHECKED // (4 * width)))
    step = max(1, _BLOCK_BYTES // (4 * width))
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def evenly_spaced(total: int, most: int) -> np.ndarray:
    """Return up to `most` row numbers, spread over `total` rows."""
    return np.arange(total) if total <= most else np.linspace(0, total - 1, most).astype(np.int64)


def without_outliers(rows: np.ndarray, usual: UsualRows) -> np.ndarray:
    """Return the `rows` that are no outliers; or all of them, if every one is."""
    is_outlier = usual.outliers(rows)
    return rows if is_outlier.all() else rows[~is_outlier]
