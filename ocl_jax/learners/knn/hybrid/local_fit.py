"""A query as a weighted mean of its neighbours (Roweis and Saul 2000).

    weights = argmin |sum_i w_i (neighbour_i - query)|^2 + ridge |w|^2, with sum_i w_i = 1

The weights vote for the neighbours' classes. The ridge is a share of the neighbours' own squared
distance, so tight and loose data fit alike.
"""

from ocl_jax.learners.scaler import Array

_RIDGE = 0.1


def local_fit(queries: Array, neighbours: Array, present: Array) -> Array:
    """Return the (q, k) weights. It takes NumPy's arrays or JAX's.

    Args:
        queries: (q, dim).
        neighbours: (q, k, dim).
        present: (q, k), false for padding.
    """
    xp = queries.__array_namespace__()
    gaps = neighbours - queries[:, None]
    ones = present.astype(gaps.dtype)
    identity = xp.eye(gaps.shape[1], dtype=gaps.dtype)
    gram = (gaps @ gaps.mT) * ones[:, :, None] * ones[:, None, :]
    usual = xp.linalg.trace(gram) / xp.maximum(ones.sum(axis=1), 1)
    ridge = (_RIDGE * usual + 1e-12)[:, None, None] * identity
    weights = xp.linalg.solve(gram + ridge, ones[..., None])[..., 0]
    return weights * (1 / xp.maximum(weights.sum(axis=1, keepdims=True), 1e-30))
