"""Dot products of queries with many stored rows."""

from typing import Any

import numpy as np

_FEW_QUERIES = range(2, 9)
_SLAB_PRODUCTS = 2**19  # multiplications in one call, which OpenBLAS counts as small


def dot_products(queries: Any, rows: Any) -> Any:
    """Return `queries @ rows.T`, of NumPy's arrays or JAX's.

    BLAS copies a large matrix before it multiplies. For a few queries, as in a server's batch, the
    copy costs more than the products. Small slabs of rows are multiplied where they lie.
    """
    if not isinstance(rows, np.ndarray) or len(queries) not in _FEW_QUERIES or not len(rows):
        return queries @ rows.T
    step = int(np.clip(_SLAB_PRODUCTS // queries.size, 1, 128))
    slabs = [queries @ rows[start : start + step].T for start in range(0, len(rows), step)]
    return np.concatenate(slabs, axis=1)
