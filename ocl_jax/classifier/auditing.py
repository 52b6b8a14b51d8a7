"""Finding wrong labels and weak classes, by leaving each sample out with its near copies.

    weight of a class = sum of exp(-5 * distance / reach) over its samples among the nearest
    doubt = rival / (rival + own)

A distance is 1 - similarity, and `reach` is that of the 16th neighbour. `own` is the weight of the
sample's class, and `rival` that of the heaviest other class.

A class's strength goes by each sample's nearest neighbour alone, since a sum of weights would count
against every small class.
"""

import collections
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ocl_jax.classifier.predictions import samples_of
from ocl_jax.learners.knn.near_copies import Bursts, LeftOut
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.vocabulary import Label

MIN_DOUBT = 0.9  # of those that are listed, by default
_CONFIRMED = "confirmed"  # in a snapshot's metadata: (n, 2) ids, each with the class it had
_NEIGHBOURS = 128
_NEAR = 16
_SHARPNESS = 5
_TAUGHT_TOGETHER = 8  # ids apart
_PIECE = 128  # samples between chances for another thread to use the memory


class Suspect(NamedTuple):
    """A sample, the label that its neighbours suggest, and the doubt in its own, from 0 to 1."""

    id: int
    label: Label
    suggestion: Label
    doubt: float
    path: str


class Strength(NamedTuple):
    """How the samples of a class fare when each is left out."""

    label: Label
    recall: float | None  # the share that is recognised; None if it has one sample or burst
    taken_for: Label | None  # the class that takes most of the others, if any


class Review(NamedTuple):
    """The samples whose labels are in doubt, the most doubtful first, and each class's strength."""

    suspects: list[Suspect]
    classes: list[Strength]


def review(store: Store, min_doubt: float, go_on: Callable[[], None] = lambda: None) -> Review:
    """Judge the samples of `store`. A suspect has a doubt of `min_doubt` or more.

    `go_on` is called now and then, and may raise to end the work.
    """
    suspects = []
    taken_for = collections.defaultdict[Label, collections.Counter[Label]](collections.Counter)
    for snapshot, bursts, ids in _pieces(store):
        go_on()
        left_out = bursts.leave_out(snapshot.memory, ids, _NEIGHBOURS)
        labels = snapshot.vocabulary.decode(left_out.labels).tolist()
        nearest = snapshot.vocabulary.decode(left_out.nearest.labels[:, 0]).tolist()
        for label, found, weight in zip(labels, nearest, left_out.weights.tolist(), strict=True):
            taken_for[label][found] += weight
        doubted = left_out.ids[_doubts(left_out)[0] >= min_doubt]
        if len(doubted := doubted[~is_confirmed(snapshot, doubted)]):
            suspects += _suspects(snapshot, bursts, doubted, min_doubt)
    with store.reading() as snapshot:
        labels = snapshot.vocabulary.decode(np.flatnonzero(snapshot.class_sizes())).tolist()
    classes = [_strength(label, taken_for[label]) for label in sorted(labels)]
    return Review(sorted(suspects, key=lambda suspect: -suspect.doubt), classes)


def confirm(store: Store, ids: np.ndarray, is_right: bool) -> None:
    """Note that a person has checked the labels of the samples `ids`, or take that back."""
    with store.transaction() as snapshot:
        pairs = _confirmed(snapshot)
        pairs = pairs[~np.isin(pairs[:, 0], ids)]
        if is_right:
            pairs = np.concatenate([pairs, np.column_stack([ids, snapshot.log.labels[ids]])])
        store.set_metadata(**{_CONFIRMED: pairs})


def confirmed_of_living(snapshot: Snapshot) -> dict[str, np.ndarray]:
    """Return the metadata to save, without the labels of forgotten samples."""
    pairs = _confirmed(snapshot)
    return {_CONFIRMED: pairs[snapshot.log.alive[pairs[:, 0]]]} if len(pairs) else {}


def _confirmed(snapshot: Snapshot) -> np.ndarray:
    return snapshot.metadata.get(_CONFIRMED, np.empty((0, 2), np.int64))


def is_confirmed(snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    """Tell for each of the samples `ids` whether a person has checked its present label."""
    confirmed, classes = _confirmed(snapshot).T
    return np.isin(ids, confirmed[snapshot.log.labels[confirmed] == classes])


def _suspects(snapshot: Snapshot, bursts: Bursts, ids: np.ndarray, least: float) -> list[Suspect]:
    """Judge the samples `ids` again. A near copy from another time is a second opinion."""
    left_out = bursts._replace(most_apart=_TAUGHT_TOGETHER).leave_out(
        snapshot.memory, ids, _NEIGHBOURS
    )
    doubts, rivals = _doubts(left_out)
    listed = (rivals >= 0) & (doubts >= least)
    suggestions = snapshot.vocabulary.decode(rivals[listed]).tolist()
    rows = zip(
        samples_of(snapshot, left_out.ids[listed]),
        suggestions,
        doubts[listed].tolist(),
        strict=True,
    )
    return [Suspect(each.id, each.label, rival, doubt, each.path) for each, rival, doubt in rows]


def _pieces(store: Store) -> Iterator[tuple[Snapshot, Bursts, np.ndarray]]:
    """Yield the samples some at a time, while no other thread changes the memory."""
    with store.reading() as snapshot:
        # The first two samples give the scaler no spread, so their vectors say little.
        ids = snapshot.log.living(2 if snapshot.loop.options.scale else 0)
        bursts = Bursts.of(snapshot.memory, len(snapshot.log))
    for start in range(0, len(ids), _PIECE):
        with store.reading() as snapshot:
            piece = ids[start : start + _PIECE]
            if len(piece := piece[snapshot.log.alive[piece]]):  # some may have been forgotten
                yield snapshot, bursts, piece


def _doubts(left_out: LeftOut) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's doubt, and its rival class; -1 if it has none."""
    ids, labels, distances = left_out.nearest  # each (samples, neighbours)
    is_present = ids >= 0
    reach = np.where(is_present, distances, 0)[:, : _NEAR + 1].max(axis=1, keepdims=True)
    weights = np.exp(-_SHARPNESS * distances / reach.clip(min=1e-3))
    is_own = labels == left_out.labels[:, None]
    class_weights = np.einsum("njk,nk->nj", labels[:, :, None] == labels[:, None], weights)
    rivals = np.where(is_own, 0, class_weights)

    # A sample of its own class may lie just beyond the last neighbour.
    least = np.where(is_present, weights, np.inf).min(axis=1)
    own, rival = np.maximum((weights * is_own).sum(axis=1), least), rivals.max(axis=1)
    suggested = np.where(rival > 0, labels[np.arange(len(ids)), rivals.argmax(axis=1)], -1)
    return rival / np.maximum(rival + own, 1e-300), suggested


def _strength(label: Label, taken_for: collections.Counter[Label]) -> Strength:
    if not taken_for:
        return Strength(label, None, None)
    rivals = (other for other, _ in taken_for.most_common() if other != label)
    return Strength(label, taken_for[label] / taken_for.total(), next(rivals, None))
