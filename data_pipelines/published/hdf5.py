"""The CLDatasets layout of CLOC and CGLM: order_files/*.hdf5, and data/ loose or zipped."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.published.parts import Part, join_parts
from data_pipelines.rows import Rows
from data_pipelines.stream import SPLITS

_BLOCK = 256


def read(folder: Path, options: DataOptions) -> Rows | None:
    """Read `folder`, or return None if it is not in this layout."""
    home = next((f for f in (folder / "order_files", folder) if any(f.glob("*_labels.hdf5"))), None)
    if home is None:
        return None
    parts = {}
    for split in SPLITS:
        labels, paths = home / f"{split}_labels.hdf5", home / f"{split}_image_paths.hdf5"
        if split == "train" or labels.exists() or paths.exists():
            parts[split] = Part(labels, _Paths(_open(paths, "SO")), _open(labels, "iuf")[:])
    roots = [folder / "data", folder, home.absolute().parent / "data"]
    return join_parts(parts, roots, "HDF5 order files", options)


def _open(path: Path, kinds: str) -> Any:
    import h5py

    if not path.exists():
        raise InputError(f"{path}: is missing. Download it with the other order files.")
    try:
        values = h5py.File(path, "r", locking=False).get("store_list")
    except OSError as error:
        raise InputError(
            f"{path}: is not a whole HDF5 file ({error}). Download it again."
        ) from None
    if (
        not isinstance(values, h5py.Dataset)
        or values.ndim != 1
        or (len(values) and values.dtype.kind not in kinds)
    ):
        what = "text" if "S" in kinds else "integers"
        raise InputError(
            f"{path}: has no 1-D dataset of {what} named store_list. Use the published order files."
        )
    return values


class _Paths(Sequence[str]):
    """Paths that stay on disk and are read a block at a time."""

    def __init__(self, values: Any) -> None:
        self._length = len(values)
        self._block = functools.lru_cache(64)(lambda n: values[n * _BLOCK : (n + 1) * _BLOCK])

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: Any) -> Any:
        return self._block(row // _BLOCK)[row % _BLOCK].decode(errors="replace")
