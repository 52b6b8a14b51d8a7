"""What `auto` comes to in a new run. docs/hybrid.md has the measurements behind both rules."""

WIDEST = 4096  # features: the metric takes the square of this in memory, and its cube in time
NARROWEST_NETWORK = 128  # fewer features than this are taken for a table's columns
_WIDEST_EUCLIDEAN = 16
_SMALL_PRETRAIN_SPLIT = 4096


def metric_for(columns: int) -> str:
    """Return the metric for a table of so many `columns`. With few, a row's length says much."""
    return "euclidean" if columns <= _WIDEST_EUCLIDEAN else "cosine"


def embedder_for(pretrain_rows: int, columns: int) -> str:
    """Return Hybrid's kind of embedder. An MLP discards what its `pretrain_rows` do not show.

    Args:
        pretrain_rows: The size of the split that it would be fitted on.
        columns: The width of a table; 0 for images. A narrow one's columns may each have their own
            unit, and the scaler cannot mend that once they are mixed.
    """
    if pretrain_rows >= _SMALL_PRETRAIN_SPLIT:
        return "mlp"
    return "none" if 0 < columns < NARROWEST_NETWORK else "stretch"
