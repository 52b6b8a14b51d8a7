"""What a classifier says of a picture, and of the samples that it holds."""

import dataclasses

import numpy as np

from ocl_jax.learners.knn.novelty import NEW
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.vocabulary import Label


@dataclasses.dataclass(frozen=True)
class Sample:
    """A sample that a classifier holds.

    Args:
        id: What `learn` returned for it, and `relabel` and `forget` take.
        label: Its label.
        path: Its file; "" if it came without one.
    """

    id: int
    label: Label
    path: str


@dataclasses.dataclass(frozen=True)
class Neighbour:
    """A stored sample that is near a picture.

    Args:
        id: What `learn` returned for it, and `relabel` and `forget` take.
        label: Its label.
        similarity: The cosine between it and the picture, from -1 to 1.
        path: Its file; "" if it came without one.
    """

    id: int
    label: Label
    similarity: float
    path: str


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What a classifier makes of one picture.

    Args:
        label: The likeliest known class, also of a new thing. None if the memory is empty.
        confidence: The chance that the label is right, allowing that it may be of no known class.
        neighbours: The nearest stored samples, nearest first.
        novelty: From 0 to 1. Up to about 5% of the pictures of known things are above 0.95.
        is_new: Whether it is probably of no known class, which is a novelty above 0.95.
        taught: The sample that is this very picture, if it has been taught.
    """

    label: Label | None
    confidence: float
    neighbours: tuple[Neighbour, ...]
    novelty: float = 0.0
    is_new: bool = False
    taught: Sample | None = None


def explain(
    snapshot: Snapshot,
    embeddings: np.ndarray,
    hashes: np.ndarray,
    shown: int,
    unrelated: np.ndarray | None = None,
) -> list[Prediction]:
    """Return a prediction for each input, as `BlockLoop.explain` does."""
    found = snapshot.loop.explain(snapshot.state, embeddings, hashes, shown, unrelated)
    codes, confidences, novelties, nearest = found
    taught = samples_or_none(snapshot, snapshot.memory.find_copies(hashes))
    predictions = []
    for row, code in enumerate(codes.tolist()):
        label = snapshot.vocabulary.names[code] if code >= 0 else None
        neighbours = _neighbours(snapshot, nearest.ids[row], nearest.similarities[row])
        confidence, novelty = float(confidences[row]), float(novelties[row])
        is_new = novelty > NEW
        predictions.append(Prediction(label, confidence, neighbours, novelty, is_new, taught[row]))
    return predictions


def living_ids(snapshot: Snapshot, label: Label | None) -> np.ndarray:
    """Return the ids of the living samples: all, or those that have the `label`."""
    log = snapshot.log
    if label is None:
        return log.living(0)
    return np.flatnonzero(log.alive & (log.labels == snapshot.vocabulary.codes.get(label, -1)))


def samples_of(snapshot: Snapshot, ids: np.ndarray) -> list[Sample]:
    """Return the samples that have these `ids`."""
    pairs = zip(ids.tolist(), snapshot.labels_of(ids).tolist(), strict=True)
    return [Sample(sample, label, snapshot.paths[sample]) for sample, label in pairs]


def samples_or_none(snapshot: Snapshot, ids: np.ndarray) -> list[Sample | None]:
    """Return the same, with None for the id -1 and for a forgotten sample."""
    asked = ids[ids >= 0]
    found = {each.id: each for each in samples_of(snapshot, asked[snapshot.log.alive[asked]])}
    return [found.get(sample) for sample in ids.tolist()]


def _neighbours(
    snapshot: Snapshot, ids: np.ndarray, similarities: np.ndarray
) -> tuple[Neighbour, ...]:
    pairs = zip(samples_of(snapshot, ids), similarities.tolist(), strict=True)
    return tuple(
        Neighbour(near.id, near.label, similarity, near.path) for near, similarity in pairs
    )
