"""What `auto` comes to for the metric, the scaler and the embedder. Only the data decides."""

import numpy as np

from data_pipelines.diagnostics.outliers import UsualRows, evenly_spaced, without_outliers
from data_pipelines.stream import Features

NARROWEST_NETWORK = 128  # fewer features than this are taken for a table's columns
_WIDEST_EUCLIDEAN = 16
_SMALL_PRETRAIN_SPLIT = 4096
_ROWS_LOOKED_AT = 512
# Columns whose spreads differ by more than this have different units. Measured on photos, a
# transformer's features differ by about 2, and a ResNet's, which are never negative, by up to 11.
_NARROW_RATIO, _SIGNED_RATIO, _RECTIFIED_RATIO = 2, 5, 20
_MOST_GROWTH = 4  # of a column's spread, after the split that its scale would be taken from
_FARTHEST_CENTRE = 5  # times the rows' own spread. Beyond it, all their cosines are nearly 1


def metric_for(columns: int) -> str:
    """Return the metric for so many features. With few, the cosine would lose a row's length."""
    return "euclidean" if columns <= _WIDEST_EUCLIDEAN else "cosine"


def needs_scaling(table: Features, rows: np.ndarray) -> bool:
    """Tell whether these `rows` of a `table` are measurements that need a common scale.

    Pixels and a network's features have one. The online scaler would only tie them to their order.
    """
    if table.origin:
        return False
    sample = _sample(table, rows)
    spreads = sample.std(axis=0)
    if table.width <= _WIDEST_EUCLIDEAN or not spreads.any():
        return table.width < NARROWEST_NETWORK
    is_far = np.linalg.norm(sample.mean(axis=0)) > _FARTHEST_CENTRE * np.linalg.norm(spreads)
    return bool(is_far or _has_faint_columns(sample, spreads) or has_mixed_units(spreads**2))


def _has_faint_columns(sample: np.ndarray, spreads: np.ndarray) -> bool:
    varying = spreads[spreads > 0]
    if len(spreads) < NARROWEST_NETWORK:
        return varying.max() > _NARROW_RATIO * varying.min()
    # Pixels at the edge and features that hardly ever fire are faint, but not by their unit.
    is_busy = (sample != np.median(sample, axis=0)).mean(axis=0) > 0.5
    low, high = np.quantile(spreads[is_busy], [0.02, 0.98]) if is_busy.any() else (0, 0)
    ratio = _SIGNED_RATIO if sample.min() < 0 else _RECTIFIED_RATIO
    return high > ratio * low or varying.max() > 100 * np.quantile(varying, 0.25)


def outgrows(table: Features, pretrain: np.ndarray, train: np.ndarray) -> bool:
    """Tell whether a column of `table` that is idle in the `pretrain` rows wakes in `train`."""
    before, after = (_sample(table, rows).std(axis=0) for rows in (pretrain, train))
    return bool((after > _MOST_GROWTH * before).any())


def _sample(table: Features, rows: np.ndarray) -> np.ndarray:
    """Read some usual `rows`, the same ones whatever their order."""
    chosen = np.sort(rows)[evenly_spaced(len(rows), _ROWS_LOOKED_AT)]
    sample = table.read(chosen).astype(np.float64)
    return without_outliers(sample, UsualRows.of(sample))


def has_mixed_units(variances: np.ndarray) -> bool:
    """Tell whether a few columns hold most of the `variances`."""
    shares, width = variances / (variances.sum() or 1), len(variances)
    return np.square(shares).sum() * (width / 2 if width < NARROWEST_NETWORK else 4) > 1


def embedder_for(pretrain_rows: int) -> str:
    """Return the kind of embedder for a network's features, given so many `pretrain_rows`.

    An MLP discards what its pretrain split does not show, so it needs a large split.
    """
    return "mlp" if pretrain_rows >= _SMALL_PRETRAIN_SPLIT else "stretch"
