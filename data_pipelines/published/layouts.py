"""Recognising a published dataset by the names of its files."""

from pathlib import Path

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.published import (
    acm_features,
    cifar,
    clear,
    cloc,
    hdf5,
    landmarks,
    tab_separated,
)
from data_pipelines.rows import Rows

_READERS = (
    hdf5.read,
    cloc.read,
    tab_separated.read,
    clear.read,
    landmarks.read,
    acm_features.read,
    cifar.read,
)


def read(folder: Path, options: DataOptions) -> Rows | None:
    """Return the rows of the dataset in `folder`, or None if it is in no known layout."""
    for reader in _READERS:
        if rows := reader(folder, options):
            return rows
    inside = [
        folder / name for name in ("CGLM", "CLOC") if (folder / name / "order_files").is_dir()
    ]
    if len(inside) > 1:
        raise InputError(f"{folder}: holds two datasets. Name {inside[0]} or {inside[1]}.")
    return read(inside[0], options) if inside else None
