"""Order files of lines `label TAB path TAB time`, without a header."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.published.parts import Part, join_parts
from data_pipelines.rows import Rows, first
from data_pipelines.stream import Split
from data_pipelines.tables.columns import Texts

_LAYOUT = "tab-separated order files"
_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d+ *\t[^\t]*[^\t\d.][^\t]*\t *-?[\d.]+([eE][-+]?\d+)?\s*")
_NAME = re.compile(r"(?:.*_)?(pretrain|hptune|train|test)\.txt")
_TYPES = {"label": pa.int32(), "path": pa.string(), "time": pa.float64()}


def is_order_file(path: Path) -> bool:
    """Return whether the file at `path` begins as an order file does."""
    with open(path, "rb") as file:
        return bool(_LINE.fullmatch(file.readline(4096)))


def read(folder: Path, options: DataOptions) -> Rows | None:
    """Read `folder`, or return None if it is not in this layout."""
    for home in (folder, folder / "order_files"):
        named = [path for path in sorted(home.glob("[!.]*.txt")) if _NAME.fullmatch(path.name)]
        if any(map(is_order_file, named)):
            parts = {split: read_part(path) for split, path in _by_split(named).items()}
            return join_parts(parts, _roots(folder), _LAYOUT, options)
    return None


def read_file(path: Path, options: DataOptions) -> Rows:
    """Read the order file at `path` as the train split."""
    return join_parts({"train": read_part(path)}, _roots(path.parent), _LAYOUT, options)


def _by_split(paths: list[Path]) -> dict[Split, Path]:
    found: dict[Split, Path] = {}
    for path in paths:
        ending = path.stem.rpartition("_")[2]
        split: Split = "train" if ending == "train" else "test" if ending == "test" else "pretrain"
        if split in found:
            raise InputError(
                f"{path.parent}: both {found[split].name} and {path.name} could be the {split} "
                "split. Keep each dataset's order files in a folder of their own."
            )
        found[split] = path
    return found


def _roots(folder: Path) -> list[Path]:
    below = ("", "data", "images", "dataset/images", "train")
    return [folder / name for name in below] + [folder.absolute().parent / "data"]


def read_part(
    path: Path, fields: Sequence[str] = ("label", "path", "time"), delimiter: str = "\t"
) -> Part:
    """Read the headerless table at `path`, whose columns are `fields`."""
    try:
        with arrow_csv.open_csv(
            path,
            arrow_csv.ReadOptions(column_names=fields, block_size=4 << 20, use_threads=False),
            arrow_csv.ParseOptions(delimiter=delimiter, quote_char=delimiter == "," and '"'),
            arrow_csv.ConvertOptions(column_types=_TYPES, include_columns=list(_TYPES)),
        ) as batches:
            table = batches.read_all()
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{path}: each line must hold {', '.join(fields)} ({str(error)[:200]}). "
            "Correct that line, or download the file again."
        ) from None
    labels, times, paths = table["label"].to_numpy(), table["time"].to_numpy(), table["path"]
    del table
    pa.default_memory_pool().release_unused()
    if not np.isfinite(times).all():
        raise InputError(
            f"{path}, row {first(~np.isfinite(times)) + 1}: the time is missing. Fill it in."
        )
    return Part(path, Texts(paths), labels, times)
