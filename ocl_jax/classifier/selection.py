"""Choosing the unlabelled samples that are most worth labelling.

    worth(i) = sum over j near i of (1 - confidence_j) * max(0, similarity(i, j) - cover_j)

`cover_j` is j's similarity to the nearest sample that is taught or already picked. So the picks
stand for many doubtful samples, and are unlike each other. This is greedy facility location.
"""

import heapq
from collections.abc import Sequence

import numpy as np

from ocl_jax.classifier.predictions import Prediction
from ocl_jax.learners.knn.acm import ACM
from ocl_jax.learners.knn.store import Store

_NEIGHBOURS = 16


def worth_labelling(
    store: Store, embeddings: np.ndarray, predictions: Sequence[Prediction], count: int
) -> list[int]:
    """Return the places of up to `count` samples, the most worthwhile first.

    Args:
        store: The memory that would learn them.
        embeddings: Of the unlabelled samples.
        predictions: What `store` makes of each.
        count: How many to pick.
    """
    options = store.options
    with store.reading() as snapshot:
        vectors = options.vectors(snapshot.state.scaler.scale(embeddings))
    pool = ACM(options.dim, k=1, scale=False, exact_match=False, metric=options.metric)
    pool.learn(vectors, np.zeros(len(vectors), int))
    near, similarities = pool.neighbours(vectors, _NEIGHBOURS)
    # A sample counts for itself only as for its nearest neighbour, or outliers would lead.
    similarities[:, 0] = similarities[:, min(1, len(vectors) - 1)]
    doubt = np.array([1 - each.confidence for each in predictions])
    cover = np.array(
        [each.neighbours[0].similarity if each.neighbours else 0 for each in predictions]
    )

    def worth(place: int) -> float:
        return doubt[near[place]] @ np.maximum(similarities[place] - cover[near[place]], 0)

    # A pick only lowers the others' worth, so one that still leads when updated is the best.
    waiting = sorted((-worth(place), place) for place in range(len(vectors)))
    picked: list[int] = []
    while waiting and len(picked) < count:
        _, place = heapq.heappop(waiting)
        updated = (-worth(place), place)
        if waiting and waiting[0] < updated:
            heapq.heappush(waiting, updated)
        else:
            picked.append(place)
            cover[near[place]] = np.maximum(cover[near[place]], similarities[place])
    return picked
