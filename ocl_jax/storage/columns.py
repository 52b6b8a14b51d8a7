"""Arrays that only grow, in RAM or in a file."""

import copy
import itertools
import mmap
import os
import tempfile
import zlib
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.typing import DTypeLike

from data_pipelines.base import atomic
from ocl_jax.distributed import hosts
from ocl_jax.storage import files

_ROWS_AT_ONCE = 65_536


class Column:
    """Rows of one type. With a `path` they live in that file and are read through a mapping.

    Opening changes nothing on disk. Bytes past `length` were never committed: appends go over them.
    Only `overwrite` changes a committed row, so a reader needs no lock.
    """

    def __init__(self, dtype: DTypeLike, path: Path | None = None, length: int = 0) -> None:
        self.path = path
        self._row = np.dtype(dtype)
        self._length = self._written = length
        self._buffer = self._scattered = np.empty(0, self._row)
        self._file: tuple[int, int] | None = None  # the device and inode that are mapped
        self._replacement: tuple[int, int] | None = None  # those that `compact` is putting in place
        self._scratch: IO[bytes] | None = None
        self.remap(length)
        if path and not hosts.is_writer():
            self._move_to_scratch()

    def __len__(self) -> int:
        return self._length

    @property
    def rows(self) -> np.ndarray:
        return self._buffer[: self._length]

    def take(self, ids: np.ndarray) -> np.ndarray:
        """Return scattered rows, without read-ahead, which thrashes a file larger than RAM."""
        return (self._scattered if self.path else self._buffer)[: self._length].take(ids, axis=0)

    def append(self, rows: np.ndarray) -> None:
        """Add `rows` at the end. They are durable after the next `sync`."""
        self._check_file()
        stop = self._length + len(rows)
        if stop > len(self._buffer):
            self._reserve(max(2 * stop, 1024))
        if not self.path:
            self._buffer[self._length : stop] = rows
        elif len(rows):
            self._write(self.path, self._length, rows)
            if stop < self._written:  # what was rewound must not be uploaded
                os.truncate(self.path, stop * self._row.itemsize)
            self._written = stop
        self._length = stop

    def rewind(self, length: int) -> None:
        """Keep only the first `length` rows. The next append writes over the others."""
        self._length = length

    def extended(self, length: int) -> Self:
        """Return this column with the rows that another writer has committed since."""
        longer = copy.copy(self)
        longer.remap(length)
        if self.path and not self.is_at(self.path):
            raise files.MovedError(self.path)
        return longer

    def remap(self, length: int) -> None:
        """Read this many rows from the file that is at `path` now."""
        if self.path and length:
            check_length(self.path, self._row, length)
            self._map(self.path, length)
        self.rewind(length)

    def overwrite(self, ids: np.ndarray, rows: np.ndarray | int) -> None:
        """Replace in place the rows with these ascending `ids`. Readers see that at once."""
        if not self.path:
            self._buffer[ids] = rows
            return
        self._check_file()
        rows = np.broadcast_to(rows, (len(ids), *self._row.shape))
        for run in _consecutive(ids):
            self._write(self.path, int(ids[run.start]), rows[run])

    def compact(self, kept: np.ndarray) -> None:
        """Write a new file with only the ascending rows `kept`. The others take no space."""
        if not self.path or not len(self):
            return
        self._check_file()
        with atomic.replacing(self.path) as partial:
            partial.touch()
            os.truncate(partial, self._length * self._row.itemsize)
            for run in _consecutive(kept):
                self._write(partial, int(kept[run.start]), self.rows[kept[run]])
            self._replacement = _identity(partial.stat())
        self._check_file()

    def trim(self) -> None:
        """Drop the uncommitted bytes that a killed writer may have left."""
        if self.path and self.path.exists():
            os.truncate(self.path, self._length * self._row.itemsize)

    def sync(self) -> None:
        """Make the rows durable, or raise if the file at `path` does not hold them."""
        self._check_file()
        if self.path and self._file and not self._scratch:
            atomic.sync(self.path)
            atomic.sync(self.path.parent)

    def is_at(self, path: Path) -> bool:
        """Tell whether the rows, if there are any, are read from this very file."""
        return not self._file or (path.exists() and _identity(path.stat()) == self._file)

    def _move_to_scratch(self) -> None:
        """Go on in a copy of this host's own. It has no name, so no kill can leave it behind."""
        self._scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.path = Path(f"/dev/fd/{self._scratch.fileno()}")
        if len(self):
            self._write(self.path, 0, self.rows)
        self.remap(self._length)

    def _check_file(self) -> None:
        if not (self.path and self._file):
            return
        if not self.is_at(self.path):
            if not self.path.exists() or _identity(self.path.stat()) != self._replacement:
                raise files.MovedError(self.path)
            self.remap(self._length)
        check_length(self.path, self._row, self._length)

    def _write(self, path: Path, start: int, rows: np.ndarray) -> None:
        # Not through the mapping, where a full disk would be a SIGBUS instead of an error.
        try:
            with path.open("r+b") as file:
                file.seek(start * self._row.itemsize)
                file.write(np.ascontiguousarray(rows, self._row.base).view(np.uint8).data)
        except OSError as error:
            error.filename = tempfile.gettempdir() if self._scratch else str(path)
            raise

    def _reserve(self, capacity: int) -> None:
        if not self.path:
            grown = np.empty(capacity, self._row)
            grown[: self._length] = self.rows
            self._buffer = grown
            return
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        # A mapping may outreach its file, but Python makes one only as long as the file is.
        os.truncate(self.path, capacity * self._row.itemsize)
        self._map(self.path, capacity)
        self.trim()

    def _map(self, path: Path, capacity: int) -> None:
        with path.open("rb") as file:
            size, identity = capacity * self._row.itemsize, _identity(os.fstat(file.fileno()))
            usual = mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ)
            scattered = mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ)
        scattered.madvise(mmap.MADV_RANDOM)
        views = np.frombuffer(usual, self._row), np.frombuffer(scattered, self._row)
        self._buffer, self._scattered, self._file = *views, identity


class CheckedColumn(Column):
    """A column with a checksum, which `commit` hands to a checkpoint."""

    def __init__(
        self, dtype: DTypeLike, path: Path | None, committed: dict[str, Any] | None
    ) -> None:
        self._summed = (0, 0)  # a length, and the checksum of that many rows
        super().__init__(dtype, path, committed["length"] if committed else 0)
        if path and committed:
            self.verify(path, committed)

    def verify(self, path: Path, committed: dict[str, Any]) -> None:
        if self._checksum() != committed["checksum"]:
            raise files.DamagedError(path, "its checksum does not match")

    def rewind(self, length: int) -> None:
        if length < self._summed[0]:
            self._summed = (0, 0)
        super().rewind(length)

    def commit(self) -> dict[str, Any]:
        """Make the rows durable, and return their length and checksum."""
        self.sync()
        return {"length": len(self), "checksum": self._checksum()}

    def _checksum(self) -> int:
        length, checksum = self._summed
        self._summed = (len(self), zlib.crc32(self.rows[length:].view(np.uint8).data, checksum))
        return self._summed[1]


def rows_in(path: Path, dtype: DTypeLike) -> int:
    return path.stat().st_size // np.dtype(dtype).itemsize if path.is_file() else 0


def check_length(path: Path, dtype: DTypeLike, length: int) -> None:
    if (found := rows_in(path, dtype)) < length:
        cause = f"it is cut short at {found} of {length} rows" if path.exists() else "it is missing"
        raise files.DamagedError(path, cause)


def _consecutive(ids: np.ndarray) -> list[slice]:
    """Cut ascending `ids` into runs with no gap, each short enough to copy in RAM."""
    gaps = np.flatnonzero(np.diff(ids) > 1) + 1
    starts = np.union1d(gaps, np.arange(0, len(ids), _ROWS_AT_ONCE)).tolist()
    return [slice(*ends) for ends in itertools.pairwise([*starts, len(ids)])]


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
