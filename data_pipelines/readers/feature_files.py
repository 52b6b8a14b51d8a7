"""Files of features or of pictures: one .npz or .safetensors, a folder of them, or arrays."""

import collections
import dataclasses
import functools
import json
import math
import zipfile
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import check_width
from data_pipelines.diagnostics import accounting
from data_pipelines.io.images import ArrayImages
from data_pipelines.options import COLUMN_FLAGS, DataOptions
from data_pipelines.readers.arrays import ArrayFeatures, array_names, open_array, place_of_row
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
from data_pipelines.stream import Dataset, Features, Images, Origin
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
    parts = [(path, *part) for path in paths for part in _by_split(path)]
    paths, splits, arrays = map(list, zip(*parts, strict=True))
    names = [_find_arrays(*pair, options, labelled) for pair in zip(arrays, paths, strict=True)]
    for path, found in zip(paths, names, strict=True):
        if found.keys() != names[0].keys():
            raise InputError(
                f"{path}: holds {', '.join(found)}, but {paths[0].name} holds "
                f"{', '.join(names[0])}. Give every shard the same arrays."
            )
    inputs, lengths = _inputs(paths, [found["features"] for found in names])
    kind = "feature" if isinstance(inputs, Features) else "picture"
    layout = f"{kind} file" if len({*paths}) == 1 else f"{len({*paths})} {kind} shards"
    if not labelled:
        return Rows(inputs, Labels.unknown(sum(lengths)), layout)

    def column(role: str) -> np.ndarray | pa.ChunkedArray:
        parts = [
            as_column(open_array(path, found[role]), rows, f"{path}, array {found[role]!r}")
            for path, found, rows in zip(paths, names, lengths, strict=True)
        ]
        return join_columns(parts, f"{paths[0].parent}, arrays {role!r}")

    places = [
        f"{path}, {split}" if paths.count(path) > 1 else path
        for path, split in zip(paths, splits, strict=True)
    ]
    where = functools.partial(place_of_row, places, lengths)
    rows = _labelled_rows(inputs, layout, names[0], column, where, options)
    rows = accounting.with_arrays(rows, set(arrays[0].values()) - set(names[0].values()))
    if rows.split is not None or not options.reads_split or len({*splits}) < 2:
        return rows
    if "" in splits:
        raise InputError(
            f"{paths[splits.index('')]}: its name gives no split, and those beside it do. "
            "Rename or move it, or stream them all with --split=none."
        )
    notes = list(rows.notes)
    codes = encode_split(pa.chunked_array([splits]), lambda part: str(paths[part]), options, notes)
    return dataclasses.replace(rows, split=np.repeat(codes, lengths), notes=tuple(notes))


def _by_split(path: Path) -> list[tuple[str, dict[str, str]]]:
    """Return each split in a file, or "", with its arrays' real names by their plain ones.

    Keras names arrays `x_train` and `y_test`, and MedMNIST `train_images` and `val_labels`.
    """
    names, found = array_names(path), collections.defaultdict[str, dict[str, str]](dict)
    for name in names:
        split = split_in_name(name)
        found[split][name.lower().replace(split, "").strip("_")] = name
    if "" in found or not found:
        return [(split_in_name(path.name), {name.lower(): name for name in names})]
    return list(found.items())


def _inputs(paths: list[Path], names: list[str]) -> tuple[Features | Images, list[int]]:
    """Return the arrays of these `names`, one in each of `paths`, joined; and their lengths."""
    openers = [functools.partial(open_array, *pair) for pair in zip(paths, names, strict=True)]
    if (first := openers[0]()).ndim > 2:
        parts = [first, *(opener() for opener in openers[1:])]
        return _pictures(parts, paths), [len(part) for part in parts]
    features = ArrayFeatures(list(zip(map(str, paths), openers, strict=True)))
    origins = [_origin(path) for path in paths]
    features.origin = origins[0] if all(each == origins[0] for each in origins) else None
    return features, features.lengths


def _pictures(parts: Sequence[np.ndarray], sources: Sequence[object]) -> Images:
    for pixels, source in zip(parts, sources, strict=True):
        is_shaped = pixels.ndim == 3 or pixels.shape[3:] in ((1,), (3,))
        if pixels.dtype != np.uint8 or not is_shaped or pixels.shape[1:] != parts[0].shape[1:]:
            raise InputError(
                f"{source}: the inputs are {pixels.dtype} of shape {pixels.shape}. Give features "
                "of shape (rows, width), or uint8 pictures, all (rows, height, width[, 3])."
            )
    pixels = np.concatenate(parts) if len(parts) > 1 else parts[0]
    return ArrayImages(pixels[..., 0] if pixels.shape[3:] == (1,) else pixels, "arrays")


def _origin(path: Path) -> Origin | None:
    """Return what `write` has noted of the backbone. Another program's comment says nothing."""
    try:
        with zipfile.ZipFile(path) as archive:
            return Origin(**json.loads(archive.comment))
    except (zipfile.BadZipFile, ValueError, TypeError):
        return None


def from_memory(source: InMemory, options: DataOptions) -> Rows:
    """Read arrays named as a feature file's are."""
    names = _find_arrays({name.lower(): name for name in source.arrays}, source, options, True)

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
    pictures = None if values.ndim == 2 else _pictures([values], [source])
    check_width(math.prod(values.shape[1:]), source)

    def column(role: str) -> np.ndarray | pa.ChunkedArray:
        place = f"{source}, {names[role]!r}"
        return join_columns([as_column(array(role), len(values), place)], place)

    where = functools.partial(place_of_row, [source], [len(values)])
    header = list(getattr(source.arrays[names["features"]], "columns", ()))  # of a DataFrame
    is_named = all(isinstance(name, str) for name in header)
    inputs = pictures or ArrayFeatures.of(values, str(source), header if is_named else ())
    rows = _labelled_rows(inputs, str(source), names, column, where, options)
    return accounting.with_arrays(rows, set(source.arrays) - set(names.values()))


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
    present: Mapping[str, str], path: object, options: DataOptions, labelled: bool
) -> dict[str, str]:
    """Return the array for each role, among those `present` by their names in lower case."""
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
    stream = np.concatenate(list(dataset.splits.values())).astype(np.int64)
    position = np.argsort(stream)
    rows = stream[position]
    lengths = [len(each) for each in dataset.splits.values()]
    split = np.repeat(np.arange(len(lengths), dtype=np.int8), lengths)[position]
    needs_position = not all(_in_time_order(dataset, each) for each in dataset.splits.values())
    classes = np.array(dataset.classes)

    def write_part(target: Path, part: slice) -> None:
        columns = {"labels": classes[dataset.labels[rows[part]]]}
        columns["split"] = np.array(list(dataset.splits))[split[part]]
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
        if features.origin:  # not as an array, so that every array has a row for each sample
            archive.comment = json.dumps(dataclasses.asdict(features.origin)).encode()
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
