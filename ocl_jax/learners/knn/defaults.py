"""What `auto` comes to for the metric, the scaler and the embedder. Only the data decides."""

import numpy as np

from data_pipelines.diagnostics.outliers import UsualRows, evenly_spaced, without_outliers
from data_pipelines.stream import Features

NARROWEST_NETWORK = 128  # fewer features than this are taken for a table's columns
_WIDEST_EUCLIDEAN = 16
_SMALL_PRETRAIN_SPLIT = 4096
_ROWS_LOOKED_AT = 512
_FARTHEST_CENTRE = 5  # times the rows' own spread. Beyond it, all their cosines are nearly 1


def metric_for(columns: int) -> str:
    """Return the metric for so many features. With few, the cosine would lose a row's length."""
    return "euclidean" if columns <= _WIDEST_EUCLIDEAN else "cosine"


def needs_scaling(table: Features, rows: np.ndarray) -> bool:
    """Tell whether these `rows` of a `table` are measurements that need a common scale.

    Pixels and a network's features have one. The online scaler would only tie them to their order.
    """
    sample = table.read(rows[evenly_spaced(len(rows), _ROWS_LOOKED_AT)]).astype(np.float64)
    sample = without_outliers(sample, UsualRows.of(sample))
    spreads = sample.std(axis=0)
    if table.width <= _WIDEST_EUCLIDEAN or not spreads.any():
        return table.width < NARROWEST_NETWORK
    # A network has features that hardly ever fire, so only a table's smallest column counts.
    share, factor = (0, 10) if table.width < NARROWEST_NETWORK else (0.25, 100)
    has_faint_columns = spreads.max() > factor * np.quantile(spreads[spreads > 0], share)
    is_far = np.linalg.norm(sample.mean(axis=0)) > _FARTHEST_CENTRE * np.linalg.norm(spreads)
    return bool(has_faint_columns or is_far or has_mixed_units(spreads**2))


def has_mixed_units(variances: np.ndarray) -> bool:
    """Tell whether a few columns hold most of the `variances`."""
    shares, width = variances / (variances.sum() or 1), len(variances)
    return np.square(shares).sum() * (width / 2 if width < NARROWEST_NETWORK else 4) > 1


def embedder_for(pretrain_rows: int) -> str:
    """Return the kind of embedder for a network's features, given so many `pretrain_rows`.

    An MLP discards what its pretrain split does not show, so it needs a large split.
    """
    return "mlp" if pretrain_rows >= _SMALL_PRETRAIN_SPLIT else "stretch"
