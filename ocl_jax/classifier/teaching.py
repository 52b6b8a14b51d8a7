"""Teaching: a new sample is scored and then learned, and a known one takes its new label."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ocl_jax.classifier.batches import Encoded
from ocl_jax.classifier.picture_store import PictureStore
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.store import Store
from ocl_jax.memory.log import SampleLog

_RECENT = 100


class Score(NamedTuple):
    """How often a new sample was predicted rightly, just before it was learned."""

    scored: int = 0
    hits: int = 0
    recent: tuple[bool, ...] = ()  # whether each of the last hundred was

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Score":
        """Return the score that `snapshot` keeps."""
        return cls(**snapshot.metadata.get("score", {}))

    @property
    def accuracy(self) -> float | None:
        """The share of hits; None before any sample."""
        return self.hits / self.scored if self.scored else None

    @property
    def recent_accuracy(self) -> float | None:
        """The same, over the recent samples."""
        return sum(self.recent) / len(self.recent) if self.recent else None

    def after(self, hits: list[bool]) -> "Score":
        """Return this score with more samples, each of `hits` saying whether one was right."""
        recent = (*self.recent, *hits[-_RECENT:])[-_RECENT:]
        return Score(self.scored + len(hits), self.hits + sum(hits), recent)


class Taught(NamedTuple):
    """For each sample, its id, and whether it was "new", "corrected" or "known"."""

    ids: np.ndarray
    outcomes: list[str]


def teach(store: Store, pictures: PictureStore, encoded: Encoded, labels: ArrayLike) -> Taught:
    """Teach all of the samples or, after any exception, none.

    Args:
        store: The memory.
        pictures: Its pictures.
        encoded: The samples. An input that comes several times is taught once, with its last label.
        labels: One for all, or one each.
    """
    with store.transaction() as before:
        vocabulary, codes = before.vocabulary.encode_for_each(labels, len(encoded.hashes))
        store.check_writable()

        # From here on, arrays have one row for each distinct input. `places` says where in
        # `encoded` each comes for the last time.
        places = last_of_each(encoded.hashes)
        ids = before.memory.find_copies(encoded.hashes[places])
        given = vocabulary.decode(codes[places])
        is_new = ids < 0
        outcomes = np.where(is_new, "new", "known").astype(object)

        known = np.flatnonzero(~is_new)
        is_corrected = correct(store, before, ids[known], given[known])
        outcomes[known[is_corrected]] = "corrected"

        if is_new.any():
            ids[is_new] = len(before.log) + np.arange(is_new.sum())
            _learn_new(store, before, encoded, places[is_new], given[is_new])
        if picture_at := encoded.picture_at:
            pictures.add(ids, lambda row: picture_at(int(places[row])), repair=True)

    row_of_input = _places_in(encoded.hashes[places], encoded.hashes)
    return Taught(ids[row_of_input], outcomes[row_of_input].tolist())


def note(store: Store, key: str, places: Sequence[Any]) -> None:
    """Remember `places`: the "sources" of its pictures, or the "caches" of its features."""
    with store.reading() as snapshot:
        noted = snapshot.metadata.get(key, [])
        if new := [place for place in places if place not in noted]:
            store.set_metadata(**{key: [*noted, *new]})


def last_of_each(hashes: np.ndarray) -> np.ndarray:
    """Return the places, in order, at which each of the `hashes` comes for the last time."""
    _, from_end = np.unique(hashes[::-1], return_index=True)
    return np.sort(len(hashes) - 1 - from_end)


def correct(store: Store, snapshot: Snapshot, ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give the samples `ids`, and their copies, these `labels`. Tell for which that is a change."""
    log = snapshot.log
    copies = with_copies(log, ids)
    original = _places_in(log.hashes[ids], log.hashes[copies])
    differs = snapshot.labels_of(copies) != labels[original]
    if differs.any():
        store.relabel(copies[differs], labels[original[differs]])
    return np.isin(np.arange(len(ids)), original[differs])


def _learn_new(
    store: Store, snapshot: Snapshot, encoded: Encoded, places: np.ndarray, labels: np.ndarray
) -> None:
    """Predict and then learn the samples at these `places` of `encoded`, and keep the score."""
    paths = [encoded.paths[place] for place in places] if encoded.paths else []
    predicted = store.predict_then_learn(
        encoded.embeddings[places], labels, encoded.hashes[places], paths, horizon=None
    )
    is_unseen = ~np.isin(encoded.hashes[places], encoded.adapted_on)
    score = Score.of(snapshot).after((predicted == labels)[is_unseen].tolist())
    store.set_metadata(score=score._asdict())
    if encoded.source and any(paths):
        note(store, "sources", [encoded.source])


def with_copies(log: SampleLog, ids: np.ndarray) -> np.ndarray:
    """Return `ids` and their living copies. A run stores an input each time that it comes."""
    repeated = ids[log.records["copies"][ids] > 0]
    if not len(repeated):
        return ids
    return np.union1d(ids, np.flatnonzero(np.isin(log.hashes, log.hashes[repeated]) & log.alive))


def _places_in(distinct: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return where each of the `values` stands among the `distinct` ones."""
    order = np.argsort(distinct)
    return order[distinct.searchsorted(values, sorter=order)]
