"""NumPy and safetensors files, opened without pickling and memory-mapped where they allow it."""

import contextlib
import functools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import check_width
from data_pipelines.io.archives import zip_data_offset
from data_pipelines.rows import first
from data_pipelines.stream import Features

_OPEN_SHARDS = 128  # each map holds a file descriptor


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, MemoryError) as error:
        raise InputError(
            f"{path}: not a whole NumPy file ({error}). Copy it again, or save it with numpy.savez."
        ) from None


@contextlib.contextmanager
def _safetensors(path: Path) -> Iterator[Any]:
    import ml_dtypes  # noqa: F401  (it teaches NumPy bfloat16)
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: not a whole safetensors file of ordinary numbers ({error}). Save it again."
        ) from None


def array_names(path: Path) -> list[str]:
    """Return the names of the arrays in the .npz or .safetensors file at `path`."""
    if path.suffix.lower() == ".safetensors":
        with _safetensors(path) as file:
            return list(file.keys())
    with _reading(path), zipfile.ZipFile(path) as archive:
        return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]


def open_array(path: Path, name: str | None = None) -> np.ndarray:
    """Open a .npy file, or the array `name` of a .npz or .safetensors file."""
    if path.suffix.lower() == ".safetensors":
        with _safetensors(path) as tensors:
            array = tensors.get_tensor(name)
        check_width(math.prod(array.shape[1:]), path)
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    with _reading(path), open(path, "rb") as file:
        if name is None:
            return _map(file, str(path))
        with zipfile.ZipFile(path) as archive:
            member = archive.getinfo(f"{name}.npy")
            if member.compress_type != zipfile.ZIP_STORED:
                with archive.open(member) as packed:
                    _read_header(packed, f"{path}, array {name!r}")
                    packed.seek(0)
                    return npy.read_array(packed, allow_pickle=False)
        file.seek(zip_data_offset(file.fileno(), member.header_offset))
        return _map(file, f"{path}, array {name!r}")


def _read_header(file: IO[bytes], source: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"{source}: holds pickled Python objects, which are never loaded. "
            "Save it as numbers or text, for example with array.astype(str)."
        )
    if len(shape) > 1:
        check_width(math.prod(shape[1:]), source)
    return shape, fortran, dtype


def _map(file: IO[bytes], source: str) -> np.ndarray:
    shape, fortran, dtype = _read_header(file, source)
    if not math.prod(shape):
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C"))


def place_of_row(sources: Sequence[object], lengths: Sequence[int], row: int) -> str:
    """Name a `row` of arrays that lie end to end, from these `sources` and of these `lengths`."""
    part = int(np.searchsorted(np.cumsum(lengths), row, "right"))
    return f"{sources[part]}, row {row - sum(lengths[:part])} (counted from 0)"


class ArrayFeatures(Features):
    """The rows of several 2-D arrays, end to end. Each part is a name and a way to open it."""

    def __init__(self, parts: Sequence[tuple[str, Callable[[], np.ndarray]]]) -> None:
        self._names = [name for name, _ in parts]
        self._open = functools.lru_cache(_OPEN_SHARDS)(lambda part: parts[part][1]())
        self.lengths: list[int] = []
        for part, name in enumerate(self._names):
            array = self._open(part)
            if array.ndim != 2 or array.dtype.kind not in "biuf":
                raise InputError(
                    f"{name}: the features have shape {array.shape} and type {array.dtype}. "
                    "Save them as real numbers of shape (rows, width)."
                )
            if part and array.shape[1] != self.width:
                raise InputError(
                    f"{name}: the features are {array.shape[1]} wide, but those of "
                    f"{self._names[0]} are {self.width} wide. Use one width throughout."
                )
            self.width = array.shape[1]
            self.lengths.append(len(array))
        self._starts = np.cumsum([0, *self.lengths])

    @classmethod
    def of(cls, array: np.ndarray, name: str, columns: Sequence[str] = ()) -> "ArrayFeatures":
        """Return the rows of one `array`, which messages call `name`, and has these `columns`."""
        features = cls([(name, lambda: array)])
        if len(set(columns)) == len(columns):
            features.columns = tuple(columns)
        return features

    def fill_gaps(self, rows: np.ndarray, means: Sequence[float]) -> int:
        """Give each NaN of a table its column's mean over `rows`, or of `means`; count them."""
        values = self._open(0)
        if not means:
            known = np.ma.masked_invalid(values[rows].astype(np.float64))
            means = known.mean(axis=0).filled(0).tolist()
        self.means = tuple(means)
        is_gap = np.isnan(values)
        if count := int(is_gap.sum()):
            filled = np.where(is_gap, np.array(self.means, values.dtype), values)
            self._open = functools.cache(lambda part: filled)
        return count

    def __len__(self) -> int:
        return int(self._starts[-1])

    def where(self, row: int) -> str:
        return place_of_row(self._names, self.lengths, row)

    def read(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows, np.int64)
        with np.errstate(over="ignore"):  # reported below, with the row
            if len(self._names) == 1:
                block = self._open(0)[rows].astype(np.float32, order="C", copy=False)
            else:
                block = np.empty((len(rows), self.width), np.float32)
                parts = np.searchsorted(self._starts, rows, "right") - 1
                for part in np.unique(parts).tolist():
                    here = parts == part
                    block[here] = self._open(part)[rows[here] - self._starts[part]]
        if not np.isfinite(block).all():
            row = int(rows[first(~np.isfinite(block).all(axis=1))])
            raise InputError(
                f"{self.where(row)}: a feature is NaN, infinite or too large for float32. "
                "Correct or remove the row."
            )
        return block
