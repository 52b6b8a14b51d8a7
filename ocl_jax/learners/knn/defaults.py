"""What `auto` comes to for the metric and for Hybrid's embedder."""

NARROWEST_NETWORK = 128  # fewer features than this are taken for a table's columns
_WIDEST_EUCLIDEAN = 16
_SMALL_PRETRAIN_SPLIT = 4096


def metric_for(columns: int) -> str:
    """Return the metric for so many features. With few, the cosine would lose a row's length."""
    return "euclidean" if columns <= _WIDEST_EUCLIDEAN else "cosine"


def embedder_for(pretrain_rows: int, columns: int) -> str:
    """Return Hybrid's kind of embedder.

    An MLP discards what its pretrain split does not show, so it needs a large split. A narrow table
    gets no embedder, because its columns may each have their own unit and must not be mixed.

    Args:
        pretrain_rows: The size of the split that it would be fitted on.
        columns: The width of a table; 0 for images.
    """
    if pretrain_rows >= _SMALL_PRETRAIN_SPLIT:
        return "mlp"
    return "none" if 0 < columns < NARROWEST_NETWORK else "stretch"
