"""Applying a source to a classifier: what has changed there, and nothing that undoes a decision."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import logging

from ocl_jax.classifier import readings, teaching
from ocl_jax.classifier.batches import Encoded
from ocl_jax.classifier.picture_store import PictureStore
from ocl_jax.classifier.readings import Readings
from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.store import Store
from ocl_jax.learners.knn.vocabulary import Label


class Import:
    """One reading of a source, which is applied a batch at a time.

    Args:
        store: The memory that takes it.
        pictures: Its pictures.
        source: As in `Readings`.
        hashes: Of the source's samples, each once.
        labels: Theirs there, as objects.
        overwrite: Let the source win over every decision.
        is_fresh: Which of them the source has itself been taught since it was last read.

    Attributes:
        is_wanted: Which of the samples are to be learned.
        counts: Of the samples so far: "new", "corrected", "known", or "standing" if a decision has
            kept them from following the source.
    """

    def __init__(
        self,
        store: Store,
        pictures: PictureStore,
        source: int,
        hashes: np.ndarray,
        labels: np.ndarray,
        overwrite: bool,
        is_fresh: np.ndarray | bool = False,
    ) -> None:
        self._store, self._pictures, self._source = store, pictures, source
        self._hashes, self._labels, self._overwrite = hashes, labels, overwrite
        self.counts = collections.Counter[str]()
        with store.reading() as snapshot:
            snapshot.vocabulary.encode(labels, len(labels))  # which refuses the wrong type
            ids = snapshot.memory.find_copies(hashes)
            was_forgotten = np.isin(hashes, Readings.of(snapshot).forgotten(snapshot))
            self._names = (
                {} if overwrite else _renamings(snapshot, source, labels, ids, was_forgotten)
            )
            self.is_wanted = (ids < 0) & (~was_forgotten | is_fresh | overwrite)
            if self.is_wanted.any():
                _warn_of_lost_marks(snapshot, source)

    def apply(
        self,
        places: np.ndarray,
        encode: Callable[[np.ndarray], Encoded],
        picture_at: Callable[[int], Any] | None,
    ) -> None:
        """Apply the samples at these `places` of the source: all of them, or none.

        Args:
            places: Among `hashes`.
            encode: Gives the samples at some of them.
            picture_at: Gives the picture at one, to keep for a sample that has none yet.
        """
        store, read = self._store, self._labels[places]
        given = np.array([self._names.get(label, label) for label in read], object)
        with store.transaction() as before:
            record = Readings.of(before)
            ids = before.memory.find_copies(self._hashes[places])
            outcomes = np.full(len(places), "standing", object)

            known = np.flatnonzero(ids >= 0)
            outcomes[known[before.labels_of(ids[known]) == read[known]]] = "known"
            news = known[
                record.is_news(before, self._source, ids[known], read[known]) | self._overwrite
            ]
            outcomes[news[teaching.correct(store, before, ids[news], given[news])]] = "corrected"
            if picture_at:
                self._pictures.add(
                    ids[known], lambda row: picture_at(int(places[known[row]])), self._overwrite
                )

            new = np.flatnonzero((ids < 0) & self.is_wanted[places])
            if len(new):
                ids[new] = teaching.teach(
                    store, self._pictures, encode(places[new]), given[new]
                ).ids
                outcomes[new] = "new"

            updated = record.after(self._source, ids[ids >= 0], read[ids >= 0])
            if updated is not record:
                store.set_metadata(**updated.to_metadata())
        self.counts.update(outcomes)

    def finish(self) -> None:
        """Note the source's classes, last, so that a resumed reading follows the same renamings."""
        with self._store.transaction() as snapshot:
            record = Readings.of(snapshot)
            if (updated := record.with_classes(self._source, self._labels)) is not record:
                self._store.set_metadata(**updated.to_metadata())


def _renamings(
    snapshot: Snapshot, source: int, labels: np.ndarray, ids: np.ndarray, was_forgotten: np.ndarray
) -> dict[Label, Label]:
    """Return the present names of those of a source's classes that were renamed or merged.

    Args:
        snapshot: Of the memory.
        source: As in `Readings`.
        labels: Of the source's samples.
        ids: Theirs in the memory, or -1.
        was_forgotten: Whether each ever was.
    """
    record = Readings.of(snapshot)
    if source == readings.MIGRATION:  # whose labels already follow its own renamings
        record = record._replace(renamed=(), names_inherited=np.empty(0, np.int64))
    # A name counts only if it was read before. Any other is a new class, whatever was so called.
    in_source, familiar = set(labels), set(labels[(ids >= 0) | was_forgotten])
    names_read = record.names_read()
    names = {
        old: new
        for old, new in record.present_names(snapshot).items()
        if old in familiar or (old in in_source and readings.digest(old) in names_read)
    }
    # Another class may have taken the old name. The source's known samples show which it means.
    there_and_here = set(zip(labels[ids >= 0], snapshot.labels_of(ids[ids >= 0]), strict=True))
    for old, new in snapshot.vocabulary.successors.items():
        if (old, new) in there_and_here and (old, old) not in there_and_here:
            names[old] = new
    for old, new in names.items():
        logging.info("The class %r is now called %r, so any new samples of it go there.", old, new)
    return names


def _warn_of_lost_marks(snapshot: Snapshot, source: int) -> None:
    unmarked = np.count_nonzero(snapshot.log.hashes[snapshot.log.erased] == 0)
    if unmarked and source not in Readings.of(snapshot).rows[:, 1]:
        logging.warning(
            "%d erased samples left no mark to know them by. If the source still has them, they "
            "are learned again.",
            unmarked,
        )
