"""The append-only log of samples: the truth from which every index is derived."""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ocl_jax.distributed import interrupts
from ocl_jax.storage.columns import Column
from ocl_jax.storage.files import DamagedError
from ocl_jax.storage.plain import State

# "copies" counts the living samples that had the same hash when this one came.
RECORD = np.dtype([("hash", "<u8"), ("label", "<i4"), ("copies", "<u4"), ("checksum", "<u4")])
_COPIES_IN_FULL = 8
_CHUNK = 65_536


class LogPosition(NamedTuple):
    """A moment in a log's history. Rows never change, so this says all that the log held then."""

    length: int
    forgotten: np.ndarray  # ids, in the order of forgetting
    erased: int  # how many of the first forgotten are erased
    relabelled: np.ndarray  # (n, 2): an id and its new label, in the order of relabelling

    @classmethod
    def of(cls, state: State | None) -> "LogPosition":
        """Return the position in a log's stored `state`; for None, that of an empty log."""
        if not state:
            return cls(0, np.empty(0, np.int64), 0, np.empty((0, 2), np.int64))
        return cls(*(state[field] for field in cls._fields))

    def continues(self, earlier: "LogPosition") -> bool:
        """Tell whether a log at `earlier` could have come to this position."""
        return (
            self.length >= earlier.length
            and np.array_equal(self.forgotten[: len(earlier.forgotten)], earlier.forgotten)
            and np.array_equal(self.relabelled[: len(earlier.relabelled)], earlier.relabelled)
        )


def log_files(dim: int) -> dict[str, DTypeLike]:
    """Return the name of each of a log's files, and the type of its rows."""
    return {"vectors.bin": ("<f2", (dim,)), "records.bin": RECORD}


class SampleLog:
    """Every sample's vector, label and hash. A sample's id is its row.

    A forgotten row stays in place, and is no longer `alive`. An erased one is also zeroed, but for
    its hash: that one-way mark keeps a repeated `learn` from bringing the sample back.

    Args:
        dim: The width of the vectors.
        folder: Holds the files. With None the rows are in RAM.
        state: What the method `state` returned. With None the log is empty.
    """

    def __init__(self, dim: int, folder: Path | None = None, state: State | None = None) -> None:
        self.dim = dim
        self.folder = folder
        position = LogPosition.of(state)
        holds_rows = state is not None and "vectors" in state  # as that of a log in RAM does
        on_disk = 0 if holds_rows else position.length
        self._vectors, self._records = (
            Column(row, folder and folder / name, on_disk) for name, row in log_files(dim).items()
        )
        if state and holds_rows:
            self._vectors.append(state["vectors"])
            self._records.append(state["records"].view(RECORD))
        self.rewind(position)
        self.verify(0)

    def __len__(self) -> int:
        return len(self._alive)

    @property
    def position(self) -> LogPosition:
        return LogPosition(len(self), self.forgotten, self._erased_count, self._relabelled)

    @property
    def forgotten(self) -> np.ndarray:
        return self._forgotten.rows

    @property
    def vectors(self) -> np.ndarray:
        return self._vectors.rows

    @property
    def records(self) -> np.ndarray:
        return self._records.rows

    @property
    def labels(self) -> np.ndarray:
        """The current class code of each sample. The records keep the one that it came with."""
        return self._labels.rows

    @property
    def hashes(self) -> np.ndarray:
        return self.records["hash"]

    @property
    def alive(self) -> np.ndarray:
        return self._alive.rows

    @property
    def erased(self) -> np.ndarray:
        return self.forgotten[: self._erased_count]

    @property
    def unerased(self) -> np.ndarray:
        """The forgotten ids whose rows are still whole."""
        return self.forgotten[self._erased_count :]

    def take_vectors(self, ids: np.ndarray) -> np.ndarray:
        """Return the vectors of scattered `ids`; see `Column.take`."""
        return self._vectors.take(ids)

    def labels_of(self, ids: np.ndarray) -> np.ndarray:
        """Return the class codes of `ids`. The id -1 gives -1, so that padding never votes."""
        return np.where(ids < 0, -1, self.labels[ids] if len(self) else -1)

    def living(self, start: int, stop: int | None = None) -> np.ndarray:
        """Return the ids from `start` up to `stop` that are not forgotten."""
        return start + np.flatnonzero(self.alive[start:stop])

    def worth_indexing(self, ids: np.ndarray) -> np.ndarray:
        """Return the `ids` for an approximate index: none erased, and few copies of one input.

        Thousands of copies would trap a search among themselves.
        """
        copies = self.records["copies"][ids]
        is_power_of_two = copies & (copies - 1) == 0
        ids = ids[(copies < _COPIES_IN_FULL) | is_power_of_two]
        if self._erased_count and not self.alive[ids].all():
            return ids[~np.isin(ids, self.erased)]
        return ids

    def append(
        self, vectors: np.ndarray, labels: np.ndarray, hashes: np.ndarray, copies: np.ndarray
    ) -> None:
        records = np.zeros(len(vectors), RECORD)
        records["hash"], records["label"], records["copies"] = hashes, labels, copies
        records["checksum"] = checksums(vectors, records)
        self.append_rows(vectors, records)

    def append_rows(self, vectors: np.ndarray, records: np.ndarray) -> None:
        self._vectors.append(vectors)
        self._records.append(records)
        self._labels.append(records["label"])
        self._alive.append(np.ones(len(vectors), bool))

    def forget(self, ids: np.ndarray) -> None:
        self.alive[ids] = False
        self._forgotten.append(ids)

    def relabel(self, pairs: np.ndarray) -> None:
        """Give samples other labels. `pairs` is (n, 2): an id and a label. The last one wins."""
        ids, last = np.unique(pairs[::-1, 0], return_index=True)
        self.labels[ids] = pairs[::-1, 1][last]
        self._relabelled: np.ndarray = np.concatenate([self._relabelled, pairs])

    def erase(self) -> None:
        """Erase the forgotten rows in place. No checkpoint may be left in which they live."""
        ids = np.sort(self.unerased)
        self._vectors.overwrite(ids, 0)
        self._records.overwrite(ids, _only_hashes(self.records[ids]))
        self._vectors.trim()
        self._records.trim()
        self.sync()
        self._erased_count: int = len(self.forgotten)

    def compact(self) -> None:
        """Win back the space that erased vectors take on disk."""
        self._vectors.compact(np.setdiff1d(np.arange(len(self)), self.erased))

    def rewind(self, position: LogPosition) -> None:
        """Go back to an earlier position, from any point within a change."""
        self._vectors.rewind(position.length)
        self._records.rewind(position.length)
        self._alive = Column(bool)
        self._labels = Column("i4")
        self._forgotten = Column("i8")
        self._relabelled = position.relabelled[:0]
        self._apply(position)

    def catch_up(self, position: LogPosition) -> None:
        """Take in what another writer has appended, forgotten and relabelled."""
        start = len(self)
        self._vectors = self._vectors.extended(position.length)
        self._records = self._records.extended(position.length)
        self._apply(position)
        self.verify(start)

    def continues(self, earlier: "SampleLog") -> bool:
        """Tell whether this log is the other one, or that with more events."""
        if not self.position.continues(earlier.position):
            return False
        return (
            (self.records[: len(earlier)] == earlier.records) | ~self.alive[: len(earlier)]
        ).all()

    def copy_to(self, copy: "SampleLog") -> None:
        """Give a log that this one continues the rows that it lacks, forgotten ones erased."""
        for start in range(len(copy), len(self), _CHUNK):
            rows = slice(start, start + _CHUNK)
            copy.append_rows(
                *erased_rows(self.vectors[rows], self.records[rows], ~self.alive[rows])
            )
        copy.sync()

    def is_in(self, folder: Path) -> bool:
        """Tell whether the rows are read from this folder's very files."""
        pairs = zip((self._vectors, self._records), log_files(self.dim), strict=True)
        return all(column.is_at(folder / name) for column, name in pairs)

    def move(self, folder: Path) -> None:
        """Follow a folder that was renamed."""
        self._vectors.path, self._records.path = (folder / name for name in log_files(self.dim))
        self.folder = folder

    def sync(self) -> None:
        self._vectors.sync()
        self._records.sync()

    def hashes_that_died_with(self, ids: np.ndarray) -> np.ndarray:
        """Return the hashes of the forgotten samples `ids`, but for those with a living copy."""
        hashes = self.hashes[ids]
        return np.setdiff1d(hashes[hashes != 0], self.hashes[self.alive])

    def state(self, with_rows: bool) -> State:
        """Return the log's position as plain data, and if asked the rows too."""
        rows = {"vectors": self.vectors, "records": self.records.view(np.uint8)}
        return self.position._asdict() | (rows if with_rows else {})

    def verify(self, start: int) -> None:
        """Raise `DamagedError` if a living row on disk, from `start` on, fails its checksum."""
        if not self.folder:
            return
        for first in range(start, len(self), _CHUNK):
            interrupts.stop_if_abandonable()
            rows = slice(first, first + _CHUNK)
            wrong = (
                checksums(self.vectors[rows], self.records[rows]) != self.records[rows]["checksum"]
            )
            if (bad := np.flatnonzero(wrong & self.alive[rows])).size:
                raise DamagedError(
                    self.folder / "vectors.bin",
                    f"sample {first + bad[0]} does not match its checksum in records.bin",
                )

    def _apply(self, position: LogPosition) -> None:
        """Bring what is kept in RAM up to a position whose rows are there."""
        self._erased_count = position.erased
        self._labels.append(self.records["label"][len(self) :])
        self._alive.append(np.ones(position.length - len(self), bool))
        self.forget(position.forgotten[len(self.forgotten) :])
        self.relabel(position.relabelled[len(self._relabelled) :])


def erased_rows(
    vectors: np.ndarray, records: np.ndarray, is_erased: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return copies of some rows of a log, with those that `is_erased` marks erased."""
    vectors, records = vectors.copy(), records.copy()
    vectors[is_erased] = 0
    records[is_erased] = _only_hashes(records[is_erased])
    return vectors, records


def _only_hashes(records: np.ndarray) -> np.ndarray:
    marks = np.zeros(len(records), RECORD)
    marks["hash"], marks["checksum"] = records["hash"], mark_checksums(records)
    return marks


def mark_checksums(records: np.ndarray) -> np.ndarray:
    """Return the checksum that each record has once it is erased: its hash, folded in half."""
    return (records["hash"] ^ records["hash"] >> np.uint64(32)).astype(np.uint32)


def checksums(vectors: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Return a CRC-32 for each sample, so that erasing one leaves the others valid."""
    fields = records.view(np.uint8).reshape(len(records), -1)[:, :-4]
    rows = np.concatenate([np.ascontiguousarray(vectors).view(np.uint8), fields], axis=1)
    return np.fromiter(map(zlib.crc32, rows), np.uint32, len(rows))
