"""Files of binary records, read at any place: ArrayRecord, TFRecord and a column of Parquet."""

import bisect
import functools
import itertools
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from data_pipelines.base.errors import InputError

_TFRECORD_HEADER = struct.Struct("<Q4x")  # the length, and its checksum
_TFRECORD_FOOTER = 4

Reader = Callable[[int], Any]  # from a record's number in its file to the record


def require_array_record() -> Any:
    """Return ArrayRecord's reader class, or say how to get it."""
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError:
        raise InputError(
            "This needs ArrayRecord, which TFDS installs only on Linux: pip install array-record"
        ) from None
    return ArrayRecordReader


def array_record(path: Path) -> Reader:
    """Open the ArrayRecord file at `path`."""
    reader = require_array_record()(str(path), "readahead_buffer_size:0,max_parallelism:0")
    return lambda number: reader.read([number])[0]


def tfrecord(path: Path) -> Reader:
    """Open the TFRecord file at `path`. Its own library is TensorFlow, which is never needed."""
    status = path.stat()
    places = _tfrecord_places(path, status.st_size, status.st_mtime_ns)

    def read(number: int) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), *places[number])

    return read


@functools.cache  # a shuffled stream comes back to each file many times
def _tfrecord_places(path: Path, size: int, changed: int) -> list[tuple[int, int]]:
    """Return the length and the offset of each whole record."""
    places, start = [], _TFRECORD_HEADER.size
    with open(path, "rb", buffering=0) as file:
        while start <= size:
            header = os.pread(file.fileno(), _TFRECORD_HEADER.size, start - _TFRECORD_HEADER.size)
            (length,) = _TFRECORD_HEADER.unpack(header)
            if start + length <= size:
                places.append((length, start))
            start += length + _TFRECORD_FOOTER + _TFRECORD_HEADER.size
    return places


def parquet_column(path: Path, column: str = "data") -> Reader:
    """Open one `column` of the Parquet file at `path`. Only its latest row groups stay in RAM."""
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
    starts = list(itertools.accumulate(sizes, initial=0))

    def read(number: int) -> Any:
        group = bisect.bisect_right(starts, number) - 1
        return _row_group(file, group, column)[number - starts[group]].as_py()

    return read


@functools.lru_cache(16)
def _row_group(file: Any, group: int, column: str) -> Any:
    return file.read_row_group(group, [column], use_threads=False)[column]


READERS: dict[str, Callable[[Path], Reader]] = {
    "array_record": array_record,
    "tfrecord": tfrecord,
    "parquet": parquet_column,
}
