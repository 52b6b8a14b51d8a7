"""Finding labels that are probably wrong, by leaving each sample out.

    weight of a class = sum of exp(-5 * distance / reach) over its samples among the nearest
    doubt = rival / (rival + own)

A distance is 1 - similarity, and `reach` is that of the 16th neighbour. `own` is the weight of the
sample's class, and `rival` that of the heaviest other class.
"""

from typing import NamedTuple

import numpy as np

from ocl_jax.classifier.predictions import samples_of
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.vocabulary import Label

MIN_DOUBT = 0.9  # of those that are listed, by default
_NEIGHBOURS = 128
_NEAR = 16
_SHARPNESS = 5
_PIECE = 128  # samples between chances for another thread to use the memory


class Suspect(NamedTuple):
    """A sample, the label that its neighbours suggest, and the doubt in its own, from 0 to 1."""

    id: int
    label: Label
    suggestion: Label
    doubt: float
    path: str


def find_suspects(store: Store, min_doubt: float, newest: int = 0) -> list[Suspect]:
    """Return the samples of `store` from `min_doubt` up, the most doubtful first.

    Only the `newest` are judged, unless that is 0. Nor is the only sample of a class, since
    nothing could speak for it.
    """

    with store.reading() as snapshot:
        # The first two samples give the scaler no spread, so their vectors say little.
        first_id = 2 if snapshot.loop.options.scale else 0
        ids = snapshot.log.living(first_id)
        if newest:
            ids = ids[-newest:]
        ids = ids[snapshot.class_sizes()[snapshot.log.labels[ids]] > 1]
    suspects = []
    for start in range(0, len(ids), _PIECE):
        with store.reading() as snapshot:
            suspects += _judge(snapshot, ids[start : start + _PIECE], min_doubt)
    return sorted(suspects, key=lambda suspect: -suspect.doubt)


def _judge(snapshot: Snapshot, ids: np.ndarray, min_doubt: float) -> list[Suspect]:
    log = snapshot.log
    ids = ids[log.alive[ids]]  # another thread may have forgotten some
    if not len(ids):
        return []
    vectors = log.take_vectors(ids).astype(np.float32)
    k = min(_NEIGHBOURS, len(snapshot.memory))
    found = snapshot.memory.search_others(ids, vectors, k, np.full(len(ids), len(log)))

    # All of these are (ids, neighbours).
    is_present = found.ids >= 0
    distances = np.where(is_present, 1 - found.similarities.astype(np.float64), 0)
    reach = distances[:, : _NEAR + 1].max(axis=1, keepdims=True).clip(min=1e-3)
    weights = is_present * np.exp(-_SHARPNESS * distances / reach)
    labels = log.labels_of(found.ids)
    is_own = labels == log.labels[ids, None]
    class_weights = np.einsum("njk,nk->nj", labels[:, :, None] == labels[:, None], weights)
    rivals = np.where(is_own, 0, class_weights)

    # A sample of its own class may lie just beyond the last neighbour.
    own = np.maximum((weights * is_own).sum(axis=1), weights[:, -1])
    rival = rivals.max(axis=1)
    doubts = rival / np.maximum(rival + own, 1e-300)
    suggested = labels[np.arange(len(ids)), rivals.argmax(axis=1)]
    listed = (rival > 0) & (doubts >= min_doubt)
    return [
        Suspect(sample.id, sample.label, suggestion, doubt, sample.path)
        for sample, suggestion, doubt in zip(
            samples_of(snapshot, ids[listed]),
            snapshot.vocabulary.decode(suggested[listed]).tolist(),
            doubts[listed].tolist(),
            strict=True,
        )
    ]
