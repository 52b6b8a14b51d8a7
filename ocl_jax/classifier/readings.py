"""What a classifier last read in each source, so that reading again applies only what changed.

A source is the data of `learn`, or the classifier that `migrate` reads. Whatever else makes a
sample differ from its source is a person's decision, or an eviction, and stands.
"""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ocl_jax.learners.knn.snapshot import Snapshot
from ocl_jax.learners.knn.vocabulary import Label
from ocl_jax.memory.hashes import hash_bytes
from ocl_jax.storage.plain import State

# Two sources that have no path. Any other is the `digest` of its path.
MIGRATION = 0
BY_HAND = 1  # a label that a sample came with, and that was then corrected, is no news elsewhere


class Readings(NamedTuple):
    """A classifier's record of its sources. It is part of the snapshot's metadata."""

    first_id: int  # earlier samples came before the record began, as a run's do
    # A sample, a source, and its label's digest there:
    rows: np.ndarray = np.empty((0, 3), np.int64)
    # A source, and the digest of a class that it had when it was last read to its end:
    classes: np.ndarray = np.empty((0, 2), np.int64)
    # From the classifier that this one was migrated from:
    marks: np.ndarray = np.empty(0, np.uint64)  # the hashes that it was made to forget
    renamed: Sequence[Sequence[Label]] = ()  # each former name of a class, and its name now
    names_inherited: np.ndarray = np.empty(0, np.int64)  # its `names_read`
    samples_migrated: int | None = None  # how many of its ids have been read; None if unknown
    forgettings_migrated: int = 0

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Readings":
        """Return the record in `snapshot`, or one that begins now."""
        return cls(**snapshot.metadata.get("readings", {"first_id": len(snapshot.log)}))

    def to_metadata(self) -> State:
        """Undo `of`."""
        return {"readings": self._asdict()}

    def forgotten(self, snapshot: Snapshot) -> np.ndarray:
        """Return the hashes that were ever forgotten or evicted. Some may be living again."""
        return np.append(snapshot.log.hashes[snapshot.log.forgotten], self.marks)

    def absent(self, snapshot: Snapshot) -> np.ndarray:
        """Return those of the `forgotten` hashes that are not living again."""
        hashes = self.forgotten(snapshot)
        return hashes[snapshot.memory.find_copies(hashes) < 0]

    def is_news(
        self, snapshot: Snapshot, source: int, ids: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """Tell for which of the samples `ids` it is news that the `source` has these `labels`."""
        last_read: dict[int, dict[int, int]] = collections.defaultdict(dict)
        for sample, where, label in self.rows[np.isin(self.rows[:, 0], ids)].tolist():
            last_read[sample][where] = label
        was_forgotten = np.isin(snapshot.log.hashes[ids], self.forgotten(snapshot))

        def is_news(sample: int, label: int, has_come_back: bool) -> bool:
            by_source = last_read[sample]
            if source in by_source:
                return by_source[source] != label
            # This source may be an earlier one that has moved, or one that is not on record.
            has_unknown_past = sample < self.first_id or has_come_back or MIGRATION in by_source
            return not has_unknown_past and label not in by_source.values()

        return np.array(list(map(is_news, ids.tolist(), digests(labels), was_forgotten)), bool)

    def after(self, source: int, ids: np.ndarray, labels: np.ndarray) -> "Readings":
        """Return the record once the `source` has been read, with these `labels` for `ids`."""
        read = dict(zip(ids.tolist(), digests(labels), strict=True))
        rows = self.rows.copy()
        for place in np.flatnonzero((rows[:, 1] == source) & np.isin(rows[:, 0], ids)):
            rows[place, 2] = read.pop(rows[place, 0])
        new = np.array([(sample, source, label) for sample, label in read.items()], np.int64)
        rows = np.concatenate([rows, new.reshape(-1, 3)])
        return self if np.array_equal(rows, self.rows) else self._replace(rows=rows)

    def with_classes(self, source: int, labels: np.ndarray) -> "Readings":
        """Return the record once the `source`, which has these `labels`, is read to its end."""
        own = np.array([(source, name) for name in digests(set(labels))], np.int64).reshape(-1, 2)
        classes = np.unique(
            np.concatenate([self.classes[self.classes[:, 0] != source], own]), axis=0
        )
        return self if np.array_equal(classes, self.classes) else self._replace(classes=classes)

    def names_read(self) -> np.ndarray:
        """Return the digests of the class names that the sources had when they were last read."""
        return np.unique(
            np.concatenate([self.rows[:, 2], self.classes[:, 1], self.names_inherited])
        )

    def of_living(self, snapshot: Snapshot) -> "Readings":
        """Return the record without what it says of forgotten samples."""
        is_living = snapshot.log.alive[self.rows[:, 0]]
        return self if is_living.all() else self._replace(rows=self.rows[is_living])

    def present_names(self, snapshot: Snapshot) -> dict[Label, Label]:
        """Return, for each name that a renaming or a merger has put out of use, its successor."""
        names, sizes = snapshot.vocabulary.names, snapshot.class_sizes()
        own = snapshot.vocabulary.successors
        in_use = {name for name, size in zip(names, sizes, strict=True) if size}
        inherited = {old: new if new in in_use else own.get(new, new) for old, new in self.renamed}
        return {
            old: new for old, new in (inherited | own).items() if old not in in_use and old != new
        }


def digest(text: object) -> int:
    """Return a positive int64 for a path or a label."""
    return hash_bytes(str(text).encode(errors="surrogateescape")) >> 1


def digests(labels: Iterable[Label]) -> list[int]:
    """Return the `digest` of each label."""
    return [digest(label) for label in labels]
