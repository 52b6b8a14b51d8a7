"""Choosing the stored samples from which Hybrid learns its blend for test data."""

import numpy as np

from ocl_jax.learners.knn import near_copies
from ocl_jax.learners.knn.hybrid.discriminant import Discriminant
from ocl_jax.learners.knn.hybrid.ridge import Ridge
from ocl_jax.learners.knn.ranker import History, Queries
from ocl_jax.memory.hashes import earlier_equals

_SMALLEST_CLASS = 4
_MOST_OF_MEDIAN = 2  # no class gives more examples than this times the median class's size


def left_out_queries(
    model: Ridge | Discriminant, history: History, count: int, k: int, breadth: int
) -> tuple[np.ndarray, Queries]:
    """Return the ids of up to `count` samples, and each as a query with its k nearest others."""
    log, kept = history.log, model.kept
    labels = log.labels[kept.ids]
    sizes = np.bincount(labels)
    if isinstance(model, Ridge):
        # Leaving a sample out cripples a tiny class, and hides nothing if it has a copy.
        _, places, copies = np.unique(log.hashes[kept.ids], return_inverse=True, return_counts=True)
        kept = kept[(sizes[labels] >= _SMALLEST_CLASS) & (copies[places] == 1)]
    kept = kept[np.random.default_rng([history.options.seed, len(log)]).permutation(len(kept.ids))]
    if len(kept.ids):  # or the blend would learn to favour the largest class
        most = _MOST_OF_MEDIAN * np.median(sizes[sizes > 0])
        kept = kept[earlier_equals(log.labels[kept.ids]) < most][:count]

    vectors, visible = history.vectors(kept.inputs), np.full(len(kept.ids), len(log))
    others = history.memory.search_others(kept.ids, vectors, k + 1, visible, breadth)
    others = others.without_gaps().part(slice(None), k)
    # The models leave out one sample at a time, so they would know it by its near copy.
    is_alone = 1 - others.similarities[:, 0] >= near_copies.radius(history.memory, model.kept.ids)
    found = others.part(is_alone, k)
    return kept.ids[is_alone], Queries(vectors[is_alone], visible[is_alone], found)
