"""Feature files: one .npz or .safetensors, a folder of them, or the same arrays in memory."""

import dataclasses
import functools
import math
import zipfile
from collections.abc import Callable, Container, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import check_width
from data_pipelines.io.images import ArrayImages
from data_pipelines.options import COLUMN_FLAGS, DataOptions
from data_pipelines.readers.arrays import ArrayFeatures, array_names, open_array
from data_pipelines.readers.in_memory import InMemory
from data_pipelines.rows import (
    Labels,
    Rows,
    Where,
    encode_groups,
    encode_labels,
    encode_split,
    encode_tasks,
    natural_key,
    split_in_name,
)
from data_pipelines.stream import SPLITS, Dataset, Features, Images
from data_pipelines.tables.times import parse_times

SHARD_BYTES = 256 << 20
_BLOCK_BYTES = 16 << 20
_SHARD_PATTERN = "shard-*.npz"
_ARRAYS = {
    "features": ("features", "embeddings", "x", "images"),
    "labels": ("labels", "label", "targets", "y"),
    "timestamps": ("timestamps", "timestamp"),
    "split": ("split", "splits"),
    "group": ("group", "groups"),
    "task": ("task", "tasks", "domain", "domains"),
    "position": ("position",),
}
_FLAGS = {
    "labels": "label_column",
    "timestamps": "time_column",
    **{role: f"{role}_column" for role in ("split", "group", "task")},
}


def shards_in(folder: Path) -> list[Path]:
    """Return the .npz files in `folder`, in order."""
    return sorted(folder.glob("[!.]*.npz"), key=natural_key)


def read(paths: list[Path], options: DataOptions, labelled: bool = True) -> Rows:
    """Read the files at `paths` as one table, end to end."""
    names = [_find_arrays(array_names(path), path, options, labelled) for path in paths]
    for path, found in zip(paths, names, strict=True):
        if found.keys() != names[0].keys():
            raise InputError(
                f"{path}: holds {', '.join(found)}, but {paths[0].name} holds "
                f"{', '.join(names[0])}. Give every shard the same arrays."
            )
    features = ArrayFeatures(
        [
            (str(path), functools.partial(open_array, path, found["features"]))
            for path, found in zip(paths, names, strict=True)
        ]
    )
    layout = "feature file" if len(paths) == 1 else f"{len(paths)} feature shards"
    if not labelled:
        return Rows(features, Labels.unknown(len(features)), layout)

    def column(role: str) -> np.ndarray | pa.ChunkedArray:
        parts = [
            as_column(open_array(path, found[role]), rows, f"{path}, array {found[role]!r}")
            for path, found, rows in zip(paths, names, features.lengths, strict=True)
        ]
        return join_columns(parts, f"{paths[0].parent}, arrays {role!r}")

    rows = _labelled_rows(features, layout, names[0], column, features.where, options)
    splits = [split_in_name(path.name) for path in paths]
    if rows.split is not None or not options.reads_split or not all(splits) or len({*splits}) < 2:
        return rows
    notes = list(rows.notes)
    codes = encode_split(pa.chunked_array([splits]), lambda part: str(paths[part]), options, notes)
    return dataclasses.replace(rows, split=np.repeat(codes, features.lengths), notes=tuple(notes))


def from_memory(source: InMemory, options: DataOptions) -> Rows:
    """Read arrays named as a feature file's are. The inputs may be uint8 pictures instead."""
    names = _find_arrays(source.arrays, str(source), options, labelled=True)

    def array(role: str) -> np.ndarray:
        try:
            values = np.asarray(source.arrays[names[role]])
            if values.dtype == object:  # as pandas gives text, and columns of mixed types
                is_text = all(isinstance(value, str) for value in values.flat)
                values = values.astype(str if is_text else np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{source}: the {role} are not one array ({error}). Give numbers or text alone, "
                "with nothing missing, and rows of one shape."
            ) from None
        return values

    values = array("features")
    inputs: Features | Images | None = None
    if values.dtype == np.uint8 and values.ndim > 2 and values.shape[3:] in ((), (3,)):
        inputs = ArrayImages(values, "arrays")
    elif values.ndim != 2:
        raise InputError(
            f"{source}: the inputs are {values.dtype} of shape {values.shape}. Give features of "
            "shape (rows, width), or uint8 pictures of shape (rows, height, width[, 3])."
        )
    check_width(math.prod(values.shape[1:]), source)

    def column(role: str) -> np.ndarray | pa.ChunkedArray:
        place = f"{source}, {names[role]!r}"
        return join_columns([as_column(array(role), len(values), place)], place)

    def where(row: int) -> str:
        return f"{source}, row {row} (counted from 0)"

    if inputs is None:
        header = list(getattr(source.arrays[names["features"]], "columns", ()))  # of a DataFrame
        is_named = all(isinstance(name, str) for name in header)
        inputs = ArrayFeatures.of(values, str(source), header if is_named else ())
    return _labelled_rows(inputs, str(source), names, column, where, options)


def _labelled_rows(
    inputs: Features | Images,
    layout: str,
    has: Container[str],
    column: Callable[[str], np.ndarray | pa.ChunkedArray],
    where: Where,
    options: DataOptions,
) -> Rows:
    notes: list[str] = []
    timestamps = split = groups = order = tasks = None
    if "timestamps" in has and options.time_column != "none":
        timestamps = parse_times(column("timestamps"), where, options, notes)
    if "split" in has and options.reads_split and options.split_column != "none":
        split = encode_split(column("split"), where, options, notes)
    if "group" in has and options.group_column != "none":
        groups = encode_groups(column("group"), split, where)
    if "task" in has and options.task_column != "none":
        try:
            tasks = encode_tasks(column("task"), timestamps, where)
        except InputError:  # it may be one word about the whole file
            if options.task_column:
                raise
    if "position" in has:
        order = np.argsort(np.asarray(column("position")), kind="stable")
    labels = encode_labels(column("labels"), where)
    return Rows(
        inputs,
        labels,
        layout,
        timestamps,
        split,
        groups,
        order,
        "by position",
        tuple(notes),
        tasks=tasks,
        flags=COLUMN_FLAGS,
    )


def _find_arrays(
    arrays: Iterable[str], path: object, options: DataOptions, labelled: bool
) -> dict[str, str]:
    present = {name.lower(): name for name in arrays}
    found = {}
    for role, names in _ARRAYS.items():
        chosen = getattr(options, _FLAGS[role]).lower() if labelled and role in _FLAGS else ""
        if chosen in present:
            found[role] = present[chosen]
        elif chosen not in ("", "none", *names):
            raise InputError(
                f"{path}: --{_FLAGS[role]} needs an array named {chosen!r}, and there are only: "
                f"{', '.join(present.values())}."
            )
        elif name := next((present[name] for name in names if name in present), None):
            found[role] = name
        elif role == "features" or (role == "labels" and labelled):
            raise InputError(
                f"{path}: has no array named {role!r}, only: {', '.join(present.values())}. "
                "Name the arrays as in numpy.savez(path, features=..., labels=...)."
            )
    return found


def as_column(array: np.ndarray, rows: int, source: str) -> np.ndarray | pa.Array:
    """Check that there is one value a row; return numbers as they are and text as Arrow."""
    if array.shape not in ((rows,), (rows, 1)) or array.dtype.kind not in "biufUSM":
        raise InputError(
            f"{source}: has shape {array.shape} and type {array.dtype}, but there are {rows:,} "
            "rows of features. Give one number or text for each row."
        )
    array = array.reshape(rows).astype(array.dtype.newbyteorder("="))
    if array.dtype.kind not in "US":
        return array
    try:
        return pa.array(array).cast(pa.string())
    except (pa.ArrowInvalid, UnicodeError):
        raise InputError(f"{source}: the text is not UTF-8. Save it as str.") from None


def join_columns(parts: list[np.ndarray | pa.Array], source: str) -> np.ndarray | pa.ChunkedArray:
    """Join the `parts` that `as_column` gave; messages call them `source`."""
    parts = [part for part in parts if len(part)] or parts
    numeric = [isinstance(part, np.ndarray) for part in parts]
    if any(numeric) != all(numeric):
        raise InputError(f"{source}: some hold text and some numbers. Use one kind throughout.")
    if all(numeric):
        return np.concatenate(parts)
    return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])])


def write(path: Path, dataset: Dataset) -> None:
    """Write the rows that are in a split, in the order of their source. All or nothing.

    A path that does not end in .npz becomes a folder of shards.
    """
    features = dataset.inputs
    if not isinstance(features, Features):
        raise TypeError("Only a dataset of features can be written as a feature file.")
    path = Path(path)
    check_target(path)
    stream = np.concatenate([dataset.splits[name] for name in SPLITS]).astype(np.int64)
    position = np.argsort(stream)
    rows = stream[position]
    lengths = [len(dataset.splits[name]) for name in SPLITS]
    split = np.repeat(np.arange(len(SPLITS), dtype=np.int8), lengths)[position]
    needs_position = not all(_in_time_order(dataset, dataset.splits[name]) for name in SPLITS)
    classes = np.array(dataset.classes)

    def write_part(target: Path, part: slice) -> None:
        columns = {"labels": classes[dataset.labels[rows[part]]]}
        columns["split"] = np.array(SPLITS)[split[part]]
        if dataset.timestamps is not None:
            columns["timestamps"] = dataset.timestamps[rows[part]]
        if dataset.tasks is not None:
            columns["task"] = dataset.tasks[rows[part]]
        if needs_position:
            columns["position"] = position[part]
        _write_npz(target, features, rows[part], columns)

    try:
        with atomic.replacing(path, shared=True) as draft:
            if path.suffix.lower() == ".npz":
                write_part(draft, slice(None))
            else:
                draft.mkdir()
                step = max(1, SHARD_BYTES // (4 * features.width))
                for shard, start in enumerate(range(0, len(rows), step)):
                    name = _SHARD_PATTERN.replace("*", f"{shard:05}")
                    write_part(draft / name, slice(start, start + step))
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error}). Choose another place.") from None


def check_target(path: Path) -> None:
    """Refuse a path where `write` would destroy something other than an older feature file."""
    if path.suffix.lower() == ".npz":
        taken = path.is_dir()
    else:
        taken = path.exists() and (
            not path.is_dir() or not all(file.match(_SHARD_PATTERN) for file in path.iterdir())
        )
    if taken:
        raise InputError(f"{path}: exists and is not a feature file. Choose another name.")


def _in_time_order(dataset: Dataset, rows: np.ndarray) -> bool:
    later_row = rows[1:] > rows[:-1]
    if dataset.timestamps is None:
        return bool(later_row.all())
    gaps = np.diff(dataset.timestamps[rows])
    return bool(((gaps > 0) | ((gaps == 0) & later_row)).all())


def _write_npz(
    path: Path, features: Features, rows: np.ndarray, columns: dict[str, np.ndarray]
) -> None:
    """Like `np.savez`, but holds one block of features at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("features.npy", "w", force_zip64=True) as member:
            shape = (len(rows), int(features.width))
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            npy.write_array_header_1_0(member, header)
            step = max(1, _BLOCK_BYTES // (4 * features.width))
            for start in range(0, len(rows), step):
                block = features.read(rows[start : start + step])
                member.write(block.astype("<f4", copy=False).tobytes())
        for name, values in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, values, allow_pickle=False)
