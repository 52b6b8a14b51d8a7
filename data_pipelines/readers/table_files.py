"""From one file or several to one table: lists, one-hot labels, shards, and a file a split."""

import contextlib
import dataclasses
import itertools
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.io.images import is_image
from data_pipelines.options import DataOptions
from data_pipelines.readers import json_files, label_files
from data_pipelines.rows import SPLIT_NAMES, TRAIN, natural_key, split_in_name
from data_pipelines.tables import columns, numbers
from data_pipelines.tables.text import Table, open_text

_LIST_SUFFIXES = (".txt", ".lst", ".list", "")
_LISTED = r"(?P<path>\S[^\t]*?\.[A-Za-z][A-Za-z0-9]{1,3})"
_LIST_LINES = (
    re.compile(_LISTED + r"(?:\s+(?P<label>\S.*))?"),
    re.compile(r"(?P<label>\d+)\s+" + _LISTED),
)


def manifests_in(folder: Path, options: DataOptions) -> list[Path]:
    """Return the table at the top of `folder` that lists paths and labels, or its parts."""
    found = []
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in (".csv", ".tsv", ".parquet") and path.is_file():
            with contextlib.suppress(InputError):
                if columns.header_has(path, options, ("path", "label")):
                    found.append(path)
    if len(found) > 1 and {path.suffix for path in found} == {".parquet"}:
        return sorted(found, key=natural_key)
    if len(found) > 1 and not _one_for_each_split(folder, found):
        raise InputError(
            f"{folder}: holds several manifests: {columns.list_names([p.name for p in found])}. "
            "Name one, or read the subfolders as classes with --path_column=none."
        )
    return found


def split_manifests_in(folder: Path, files: list[str], options: DataOptions) -> list[Path]:
    """Return the one manifest of any kind among the `files` of `folder`, or one for each split."""
    found = []
    for name in files if options.path_column != "none" and not options.class_level else ():
        *home, file = name.split("/")
        is_table = file.lower().endswith((".csv", ".tsv", ".jsonl", ".parquet", ".coco.json"))
        is_list = file.lower().endswith(".txt") and split_in_name(file)
        if (is_table or is_list) and (not home or (len(home) == 1 and split_in_name(home[0]))):
            with contextlib.suppress(InputError):
                table = label_files.from_one_hot(_read_one(folder / name, options), options)
                if len(columns.find_roles(table, options, ["path", "label"])) == 2:
                    found.append(folder / name)
    return found if len(found) == 1 or _one_for_each_split(folder, found) else []


def _one_for_each_split(folder: Path, paths: list[Path]) -> bool:
    codes = [SPLIT_NAMES.get(split_of(folder, path)) for path in paths]
    return TRAIN in codes and None not in codes and len(set(codes)) == len(codes)


def split_of(source: Path, path: Path) -> str:
    """Return the split that the file at `path` in `source`, or a folder above it, is named for."""
    return next(filter(None, map(split_in_name, path.relative_to(source).parts)), "")


def read(source: Path, paths: list[Path], options: DataOptions, labelled: bool) -> Table:
    """Read the files at `paths`, which are `source` or lie in it, as one table."""
    tables = [_read_one(path, options) for path in paths]
    if labelled:
        tables = [label_files.with_labels(table, options) for table in tables]
    if not options.image_root and source not in paths:
        tables = [_with_paths_from(source, table, options) for table in tables]
    is_alone = len(paths) == 1 and source in (paths[0], paths[0].parent)
    return tables[0] if is_alone else join(source, tables)


def join(source: Path, tables: list[Table]) -> Table:
    """Join `tables`, from files in `source`, by their columns' names.

    The files' names give the split, and folders such as `label=cat` give columns.
    """
    splits = [split_of(source, table.path) for table in tables]
    has_splits = len(set(splits) - {""}) > 1
    _check_one_dataset(source, [table.path for table in tables], splits, has_splits)
    parts = []
    for table, split in zip(tables, splits, strict=True):
        folders = table.path.relative_to(source).parts[:-1]
        added = dict(unquote(name).split("=", 1) for name in folders if "=" in name)
        if has_splits and "split" not in map(columns.role_of, table.header):
            added.setdefault("split", split)
        cells = {name: pa.repeat(value, len(table)) for name, value in added.items()}
        parts.append(pa.table(cells | dict(zip(table.header, table.columns, strict=True))))
        if odd := sorted(set(parts[0].column_names) ^ set(parts[-1].column_names)):
            raise InputError(
                f"{table.path}: only one of it and {tables[0].path.name} has "
                f"{columns.list_names(odd)}. Give every file the same columns, or name one file."
            )
    try:
        whole = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{source}: its files differ ({error}). Save them alike.") from None
    notes = {note: table.path.name for table in tables for note in table.notes}
    starts = itertools.accumulate(map(len, tables), initial=0)
    return Table(
        source,
        whole.column_names,
        whole.columns,
        np.concatenate([table.row_numbers for table in tables]),
        tuple(f"{name}: {note}" for note, name in notes.items()),
        tuple(zip(starts, (table.path for table in tables), strict=False)),
    )


def _check_one_dataset(source: Path, paths: list[Path], splits: list[str], divided: bool) -> None:
    """Shards are named alike, but for numbers and hashes; other files may be copies or variants."""
    patterns: dict[str, tuple[str, Path]] = {}
    for path, split in zip(paths, splits, strict=True):
        if divided and not split:
            raise InputError(f"{path}: is named for no split, as others are. Rename or move it.")
        name = re.sub(r"[^/]*=[^/]*/", "", path.relative_to(source).as_posix())
        pattern = re.sub(r"[0-9a-f]{8}[-0-9a-f]*|\d+", "0", name)
        other = patterns.setdefault(split if divided else "", (pattern, path))
        if other[0] != pattern:
            raise InputError(
                f"{source}: {other[1].relative_to(source)} and {path.relative_to(source)} may not "
                "be shards of one dataset. Name one file or subfolder, or number them alike."
            )


def _with_paths_from(source: Path, table: Table, options: DataOptions) -> Table:
    """Make the paths of a table in a subfolder of `source` start from `source`."""
    home = table.path.parent.relative_to(source).as_posix()
    index = columns.find_roles(table, options, ["path"]).get("path")
    if home == "." or index is None or not columns.is_text(table.columns[index]):
        return table
    cells = list(table.columns)
    cells[index] = pc.replace_substring_regex(
        cells[index].cast(pa.string()), r"^(\./)?([^/].*)$", home.replace("\\", r"\\") + r"/\2"
    )
    return dataclasses.replace(table, columns=cells)


def _read_one(path: Path, options: DataOptions) -> Table:
    if path.suffix.lower() == ".json":
        return json_files.read(path, options.encoding)
    if path.suffix.lower() in _LIST_SUFFIXES and not columns.is_parquet(path):
        with open_text(path, options.encoding) as file:
            lines = ((n, line.strip("\ufeff \t\r\n")) for n, line in enumerate(file, 1))
            rows = (row for row in lines if row[1])
            head = list(itertools.islice(rows, 1))
            for pattern in _LIST_LINES if head else ():
                match = pattern.fullmatch(head[0][1][:1000])
                if match and is_image(match["path"]) and not re.match(r"\d+\s", match["path"]):
                    return _read_list(path, pattern, [*head, *rows])
    wanted = columns.split_names(options.feature_columns)
    return columns.read_table(path, options, [name for name in wanted if name[:1].isalpha()])


def _read_list(path: Path, pattern: re.Pattern[str], lines: list[tuple[int, str]]) -> Table:
    """Read numbered `lines` of `path label`, which have no header."""
    paths, labels = [], []
    for number, line in lines:
        match = pattern.fullmatch(line[:1000])
        label = match["label"] or "" if match else ""
        if not match or len(line) > 1000 or re.search(r"\t|\s[-\d.]+\s+[-\d.]+$|^\d+\s+\d", label):
            raise InputError(
                f"{path}, row {number}: {line[:80]!r} is not one image's path and one label. "
                "Correct it, or save the list as CSV with a header such as: path,label"
            )
        paths.append(match["path"])
        labels.append(label)
    column = pa.chunked_array([labels])
    if numbers.matches(column, r"^(0|[1-9]\d{0,17})$").all():
        column = column.cast(pa.int64())
    cells = [pa.chunked_array([paths]), column][: 1 + any(labels)]
    return Table(path, ["path", "label"][: len(cells)], cells, np.array([n for n, _ in lines]))
