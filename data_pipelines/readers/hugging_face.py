"""Hugging Face datasets: by name, saved to disk, or as Parquet files with the images inside."""

import bisect
import dataclasses
import functools
import itertools
import json
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.io.archives import PackedImages, zip_members
from data_pipelines.io.images import EncodedImages, ImageFiles, file_stamp
from data_pipelines.options import DataOptions
from data_pipelines.readers import manifests, record_files, table_files
from data_pipelines.rows import Rows
from data_pipelines.tables import columns
from data_pipelines.tables.text import Table

_OPEN_SHARDS = 64


class _Shard(NamedTuple):
    table: Table  # all but the images
    stamp: str
    open: Callable[[], record_files.Reader]


def read_named(source: str, options: DataOptions, labelled: bool) -> Rows:
    """Read `source`, which is hf:NAME[:CONFIG]; `datasets` downloads it or finds it cached."""
    name, _, config = source.removeprefix("hf:").partition(":")
    library = _library()
    try:
        splits = library.load_dataset(name, config or None, cache_dir=options.data_dir or None)
    except Exception as error:  # it raises many kinds
        raise InputError(
            f"{source}: `datasets` cannot load it ({error.__cause__ or error}). Check the name, "
            "which is hf:OWNER/NAME or hf:OWNER/NAME:CONFIG; or download it, and name its folder."
        ) from None
    rows = _read_splits(Path(source), splits, options, labelled)
    return dataclasses.replace(rows, flags=(*rows.flags, "data_dir"))


def is_saved(folder: Path) -> bool:
    """Say whether `save_to_disk` wrote `folder`."""
    is_one = (folder / "state.json").exists() and any(folder.glob("*.arrow"))
    return is_one or (folder / "dataset_dict.json").exists()


def read_saved(folder: Path, options: DataOptions, labelled: bool) -> Rows:
    """Read what `save_to_disk` wrote to `folder`."""
    library = _library()
    try:
        saved = library.load_from_disk(str(folder))
    except Exception as error:  # it raises many kinds
        raise InputError(f"{folder}: `datasets` cannot open it ({error}). Save it again.") from None
    splits = saved if isinstance(saved, dict) else {"train": saved}
    return _read_splits(folder, splits, options, labelled)


def read_parquet(
    source: Path, paths: list[Path], options: DataOptions, labelled: bool
) -> Rows | None:
    """Read the files at `paths`, in `source`; or return None if they have no images inside."""
    if not all(map(columns.is_parquet, paths)):
        return None
    from pyarrow import parquet

    shards = []
    for path in paths:
        with columns.arrow_errors(path), parquet.ParquetFile(path) as file:
            schema = file.schema_arrow
            if not (image := _image_column(path, schema, options)):
                return None
            table = file.read([name for name in schema.names if name != image])
        opener = functools.partial(record_files.parquet_column, path, image)
        shards.append(_Shard(_table(path, table, schema), f"{file_stamp(path)}:{image}", opener))
    rows = _read_shards(source.parent if source in paths else source, shards, options, labelled)
    return dataclasses.replace(rows, layout="images in Parquet")


def _library() -> Any:
    try:
        import datasets
    except ImportError:
        raise InputError("Hugging Face datasets need an extra: pip install datasets") from None
    return datasets


def _read_splits(
    source: Path, splits: dict[str, Any], options: DataOptions, labelled: bool
) -> Rows:
    shards, has_images = [], False
    for name, split in splits.items():
        table, schema = split.data.table, split.features.arrow_schema
        image = _image_column(source, schema, options)
        has_images = bool(image)
        opener = functools.partial(_cells, table[image] if image else None)
        table = _table(source / name, table.drop_columns([image] if image else []), schema)
        stamps = [file_stamp(Path(file["filename"])) for file in split.cache_files]
        shards.append(_Shard(table, f"{':'.join(stamps)}:{name}:{image}", opener))
    rows = _read_shards(source, shards, options, labelled, has_images)
    return dataclasses.replace(rows, layout=f"Hugging Face {rows.layout}")


def _cells(column: pa.ChunkedArray) -> record_files.Reader:
    return lambda row: column[row].as_py()


def _read_shards(
    source: Path, shards: list[_Shard], options: DataOptions, labelled: bool, images: bool = True
) -> Rows:
    notes = []
    if len(shards) > 1 and labelled:
        has_splits = any(table_files.split_of(source, shard.table.path) for shard in shards)
        unused = [
            shard
            for shard in shards
            if _lacks_labels(shard.table, options)
            or (has_splits and not table_files.split_of(source, shard.table.path))
        ]
        if 0 < len(unused) < len(shards):
            shards = [shard for shard in shards if not any(shard is other for other in unused)]
            notes.append(
                f"Rows left out, as their labels are withheld or their split is not known: "
                f"{sum(len(shard.table) for shard in unused):,}, in {unused[0].table.path.name}."
            )
    table = table_files.join(source, [shard.table for shard in shards])
    where = shards[0].table.path if len(shards) == 1 else source
    table = dataclasses.replace(table, path=where, notes=(*table.notes, *notes))
    return manifests.read(table, options, labelled, _Images(source, shards) if images else None)


def _lacks_labels(table: Table, options: DataOptions) -> bool:
    index = columns.find_roles(table, options, ["label"]).get("label")
    if index is None:
        return True
    column = table.columns[index]
    is_negative = pa.types.is_integer(column.type) and pc.all(pc.less(column, 0)).as_py()
    return bool(is_negative) or column.null_count == len(column)


def _image_column(source: Path, schema: pa.Schema, options: DataOptions) -> str:
    """Return the name of the column whose cells are image files, or ""."""
    if options.path_column == "none" or options.feature_columns:
        return ""
    found = [field.name for field in schema if _holds_files(field)]
    if options.path_column:
        return next((name for name in found if name == options.path_column), "")
    has_vectors = any(
        pa.types.is_floating(getattr(f.type, "value_type", pa.null())) for f in schema
    )
    usual = [name for name in found if columns.role_of(name) == "path"]
    likely = [name for name in found if re.search("image|img|jpe?g|png|pixel|bytes", name.lower())]
    found = usual or ([] if has_vectors else likely)
    if len(found) > 1:
        raise InputError(
            f"{source}: has images in {columns.list_names(found)}. Choose with --path_column."
        )
    return found[0] if found else ""


def _holds_files(field: pa.Field) -> bool:
    if pa.types.is_struct(field.type):
        return field.type.get_field_index("bytes") >= 0
    return pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)


def _table(path: Path, table: pa.Table, schema: pa.Schema) -> Table:
    """Put the names of the classes, which `schema` may have, in place of their numbers."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        labels = {key: each["names"] for key, each in features.items() if "names" in each}
    except (KeyError, ValueError, TypeError):
        labels = {}
    for key, names in labels.items():
        is_numbered = key in table.column_names and pa.types.is_integer(table[key].type)
        if is_numbered and names != [str(number) for number in range(len(names))]:
            codes = pc.index_in(table[key], pa.array(range(len(names))))  # -1 becomes null
            index = table.column_names.index(key)
            table = table.set_column(index, key, pa.array(names).take(codes))
    if len(labels) == 1 and "label" not in map(columns.role_of, table.column_names):
        table = table.append_column("label", table[next(iter(labels))])
    return columns.from_arrow(path, table)


class _Images(EncodedImages):
    """Cells that hold a file's bytes, or a struct of its `bytes` and its `path`."""

    def __init__(self, source: Path, shards: list[_Shard]) -> None:
        self._source, self._shards = source, shards
        self._starts = list(itertools.accumulate((len(s.table) for s in shards), initial=0))
        self._reader = functools.lru_cache(_OPEN_SHARDS)(lambda shard: shards[shard].open())
        self._members = functools.lru_cache(_OPEN_SHARDS)(lambda path: dict(zip_members(path)))
        self._lock = threading.Lock()

    def _locate(self, row: int) -> tuple[int, int]:
        shard = bisect.bisect_right(self._starts, row) - 1
        return shard, int(row) - self._starts[shard]

    def names(self, rows: np.ndarray) -> list[str]:
        return [
            f"{self._shards[shard].table.path.relative_to(self._source)}/{offset}"
            for shard, offset in map(self._locate, np.asarray(rows).tolist())
        ]

    def read(self, row: int) -> bytes:
        shard, offset = self._locate(row)
        try:
            with self._lock:
                cell = self._reader(shard)(offset)
        except (pa.ArrowException, OSError) as error:
            name = self.names(np.array([row]))[0]
            raise BrokenImageError(f"{name}: the file is damaged ({error})") from None
        if isinstance(cell, dict) and not cell["bytes"] and cell.get("path"):
            if packed := re.fullmatch(r"zip://(.+)::(.+)", cell["path"]):
                return PackedImages([packed[1]], self._members(Path(packed[2]))).read(0)
            return ImageFiles([cell["path"]], self._source).read(0)
        return (cell["bytes"] if isinstance(cell, dict) else cell) or b""

    def stamp(self, row: int) -> str:
        shard, offset = self._locate(row)
        return f"{self._shards[shard].stamp}:{offset}"
