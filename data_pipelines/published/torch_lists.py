"""Lists saved by `torch.save`, read without PyTorch and without running anything in them."""

import contextlib
import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from data_pipelines.base.errors import InputError
from data_pipelines.io.torch_container import PlainUnpickler, open_torch_container

_CHUNK = 4 << 20
# What pickle puts around the strings of a flat list: memo entries, marks and appends.
_BETWEEN_STRINGS = re.compile(rb"(?:q.|r....|[(ea])*", re.DOTALL)
_STRING_HEADER = 5  # the opcode and four bytes of length, as for a memo entry


@contextlib.contextmanager
def _pickle_in(path: Path) -> Iterator[IO[bytes]]:
    """Open the saved object's pickle, in either of PyTorch's containers."""
    if not path.exists():
        raise InputError(f"{path}: is missing. Download it with the other files of its split.")
    try:
        with open_torch_container(path) as container:
            yield container.pickled
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(
            f"{path}: cannot be read as a plain list ({error}). Download it again; or, if you "
            "trust it and it holds a tensor, save it again with torch.save(values.tolist(), path)."
        ) from None


def _load_list(file: IO[bytes]) -> list[Any]:
    values = PlainUnpickler(file).load()
    if not isinstance(values, list):
        raise ValueError(f"it holds a {type(values).__name__}")
    return values


def read_numbers(path: Path) -> np.ndarray:
    """Read the list of numbers saved at `path`."""
    with _pickle_in(path) as file:
        values = _load_list(file)
        kind = np.float64 if values and isinstance(values[0], float) else np.int64
        numbers = np.fromiter(values, kind, len(values))
    if kind is np.int64 and len(numbers) and 0 <= numbers.min() <= numbers.max() < 2**31:
        return numbers.astype(np.int32)
    return numbers


def read_strings(path: Path) -> pa.ChunkedArray:
    """Read the list of strings saved at `path`."""
    with _pickle_in(path) as file:
        strings = _scan_strings(file)
    if strings is None:
        with _pickle_in(path) as file:
            strings = pa.chunked_array([_load_list(file)], pa.large_string())
            if strings.null_count:
                raise ValueError("some of its paths are missing")
    return strings


def _scan_strings(file: IO[bytes]) -> pa.ChunkedArray | None:
    """Read a flat list of short, distinct strings in chunks; return None for any other pickle.

    Unpickling keeps every string alive until the end, which takes over 4 GB for CLOC. This finds
    what looks like the start of a string, and proves each find by what lies before the next.
    """
    if file.read(3) != pickle.PROTO + b"\2" + pickle.EMPTY_LIST:
        return None
    chunks, data = [], b""
    while block := file.read(_CHUNK):
        data += block
        codes = np.frombuffer(data, np.uint8)
        heads = np.flatnonzero(codes[: 1 - _STRING_HEADER] == ord(pickle.BINUNICODE))
        heads = heads[(codes[heads + 2] | codes[heads + 3] | codes[heads + 4]) == 0]
        if not len(heads) or not _BETWEEN_STRINGS.fullmatch(data, 0, heads[0]):
            return None
        starts = heads[:-1] + _STRING_HEADER  # the last string may be cut, so it waits
        ends = starts + codes[heads[:-1] + 1]
        if (ends > heads[1:]).any():
            return None
        usual = (heads[1:] - ends == _STRING_HEADER) & (codes[ends] == ord(pickle.LONG_BINPUT))
        for end, head in zip(ends[~usual], heads[1:][~usual], strict=True):
            if not _BETWEEN_STRINGS.fullmatch(data, end, head):
                return None
        chunks.append(_slices(data, starts, ends))
        data = data[heads[-1] :]
    end = _STRING_HEADER + data[1] if data else 0
    rest = _BETWEEN_STRINGS.match(data, end)
    if not rest or data[rest.end() : rest.end() + 1] != pickle.STOP:
        return None
    return pa.chunked_array([*chunks, pa.array([data[_STRING_HEADER:end]], pa.string())])


def _slices(data: bytes, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    bounds = np.append(0, np.column_stack([starts, ends])).astype(np.int32)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    pieces = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)
    return pieces.take(np.arange(1, len(pieces), 2)).cast(pa.string())
