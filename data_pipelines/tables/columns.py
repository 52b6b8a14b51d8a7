"""Which column of a table plays which part, and columns as sequences."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.tables.text import Table, read_header, read_text, without_apostrophes

# For each part, names in falling order of certainty. Two matches of one rank are ambiguous.
_NAMES = {
    "path": (
        "path",
        "filepath imagepath imgpath relativepath",
        "file filename imagefile imagename imagefilename",
        "image img photo picture",
    ),
    "label": ("label", "labels class classname category target labelname", "classid species"),
    "time": (
        "timestamp",
        "timestamps datetime datetimeoriginal datetaken takenat capturedat capturetime unixtime",
        "date",
        "time",
    ),
    "split": ("split", "subset partition"),
    "group": ("group", "groupid burst burstid"),
    "task": ("task", "taskid", "domain", "domainid"),
}
_IDS = r"|unnamed\d+|indexlevel\d+|row|id|index|idx|(row|sample|image)(id|index|idx|no|number)"
_RANKS = {
    name: (role, rank)
    for role, ranks in _NAMES.items()
    for rank, names in enumerate(ranks)
    for name in names.split()
}


def plain(name: str) -> str:
    """Reduce a column's name to what matters: no case, spaces, punctuation or unit in brackets."""
    return re.sub(r"\s*[(\[].*[)\]]\s*$|[\W_]", "", name[:200].casefold())


def read_table(path: Path, options: DataOptions, also_known: Sequence[str] = ()) -> Table:
    """Read a Parquet file, JSON lines or delimited text."""
    if is_parquet(path) or path.suffix.lower() == ".jsonl":
        from pyarrow import json, parquet

        with arrow_errors(path):
            table = parquet.ParquetFile(path).read() if is_parquet(path) else json.read_json(path)
        return from_arrow(path, table)
    text = read_text(path, _header_scorer(options, also_known), options.encoding)
    return without_apostrophes(text) if options.apostrophes == "drop" else text


def header_has(path: Path, options: DataOptions, roles: Sequence[str]) -> bool:
    """Say whether a table has a column for each of `roles`."""
    from pyarrow import parquet

    if is_parquet(path):
        with arrow_errors(path):
            header = parquet.read_schema(path).names
    else:
        header = read_header(path, _header_scorer(options), options.encoding)
    names = set(map(plain, header))
    present = {_RANKS[name][0] for name in names if name in _RANKS}
    named = {role: getattr(options, f"{role}_column") for role in roles}
    return all(plain(name) in names if name else role in present for role, name in named.items())


def _header_scorer(
    options: DataOptions, also_known: Sequence[str] = ()
) -> Callable[[list[str]], int]:
    named = [getattr(options, f"{role}_column") for role in _NAMES]
    known = {*_RANKS, *map(plain, [*named, *also_known])} - {"", "none"}
    return lambda cells: len(known & set(map(plain, cells)))


def is_parquet(path: Path) -> bool:
    """Say whether the file at `path` begins as Parquet does."""
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


@contextlib.contextmanager
def arrow_errors(path: Path) -> Iterator[None]:
    """Turn Arrow's complaints about the file at `path` into an `InputError`."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: the file is damaged ({error}). Copy it again.") from None


def from_arrow(path: Path, table: pa.Table) -> Table:
    """Return Arrow's `table`, which messages call `path`."""
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return Table(path, table.column_names, columns, np.arange(1, len(table) + 1))


def find_roles(table: Table, options: DataOptions, roles: Sequence[str]) -> dict[str, int]:
    """Return the column of each of `roles` that the table has."""
    named = {role: getattr(options, f"{role}_column") for role in _NAMES}
    chosen = {
        role: column_named(table, name, f"--{role}_column")
        for role, name in named.items()
        if name not in ("", "none") and role in roles
    }
    taken = {*chosen.values(), *ignored_columns(table, options)}
    matches = [
        (*_RANKS[name], index)
        for index, name in enumerate(map(plain, table.header))
        if name in _RANKS and index not in taken
    ]
    for role in roles:
        ranked = sorted((rank, index) for match, rank, index in matches if match == role)
        if named[role] or not ranked:
            continue
        best = [index for rank, index in ranked if rank == ranked[0][0]]
        if not all(table.columns[index].equals(table.columns[best[0]]) for index in best[1:]):
            raise InputError(
                f"{table.path}: the columns {list_names([table.header[i] for i in best])} could "
                f"each be the {role}. Choose one with --{role}_column, or rename the others."
            )
        chosen[role] = best[0]
    return chosen


def role_of(name: str) -> str:
    """Return the part that a column of this `name` plays, or ""."""
    return _RANKS.get(plain(name), ("",))[0]


def is_id(name: str) -> bool:
    """Say whether a column of this `name` numbers the rows."""
    return bool(re.fullmatch(_IDS, plain(name)))


def is_text(column: pa.ChunkedArray) -> bool:
    """Say whether `column` holds strings."""
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def is_empty(column: pa.ChunkedArray) -> bool:
    """Say whether no cell of `column` has a value."""
    if is_text(column):
        return not pc.any(pc.not_equal(column.cast(pa.string()), "")).as_py()
    return column.null_count == len(column)


def split_names(flag: str) -> list[str]:
    """Return the names that the value of a `flag` lists with commas."""
    return next(csv.reader([flag], skipinitialspace=True))


def ignored_columns(table: Table, options: DataOptions) -> list[int]:
    """Return the columns of `table` that `options` leave out."""
    names = split_names(options.ignore_columns)
    return [column_named(table, name, "--ignore_columns") for name in names]


def column_named(table: Table, name: str, wanted_by: str) -> int:
    """Return the column `name` of `table`, which the flag `wanted_by` asked for."""
    found = [i for i, other in enumerate(table.header) if other == name] or [
        i for i, other in enumerate(table.header) if plain(other) == plain(name)
    ]
    if len(found) != 1:
        raise InputError(
            f"{table.path}: {wanted_by} needs one column named {name!r}, and there are "
            f"{len(found)}. The columns are {list_names(table.header)}."
        )
    return found[0]


def list_names(names: Sequence[str], most: int = 12) -> str:
    """List the first `most` of `names`, for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


class Texts(Sequence[str]):
    """An Arrow column as a sequence, without a Python object for each row."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, row: Any) -> Any:
        return self._column[row].as_py()

    def __iter__(self) -> Iterator[str]:
        for chunk in self._column.chunks:
            yield from chunk.to_pylist()
