"""Labels that are not one column of the table: one-hot columns, or a file of their own."""

import contextlib
import csv
import dataclasses
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.rows import first
from data_pipelines.tables import columns, numbers
from data_pipelines.tables.text import NO_HEADER, Table, open_text

_FEATURES = re.compile(r"(?i)(?<![a-z])(features?|embeddings?|inputs?|data|x)(?![a-z])")
_LABELS = ("labels", "label", "y", "Y", "targets", "target", "class", "classes")
_ONE, _ZERO = r"(?i)^(1([.,]0*)?|true)$", r"(?i)^(0([.,]0*)?|false)$"
_SAVED_BY_NUMPY = r"-?\d\.\d{18}e[-+]\d\d"


def with_labels(table: Table, options: DataOptions) -> Table:
    """Give a table that has no label column its one-hot labels, or those of a file beside it."""
    table = from_one_hot(table, options)
    if options.label_column:
        has_labels = columns.plain(options.label_column) in map(columns.plain, table.header)
    else:
        has_labels = "label" in map(columns.role_of, table.header)
    if has_labels or not (path := beside(table.path)):
        return table
    return _joined(
        table, _one_column(path, table, options) or columns.read_table(path, options), options
    )


def beside(path: Path) -> Path | None:
    """Return the file that is named as `path` is, but for labels: `y.csv` for `X.csv`."""
    names = [
        path.name[: word.start()] + other + path.name[word.end() :]
        for word in reversed(list(_FEATURES.finditer(path.name)))
        for other in _LABELS
    ]
    paths = map(path.with_name, [*names, f"{path.stem}_labels{path.suffix}"])
    return next(filter(Path.is_file, paths), None)


def _one_column(path: Path, table: Table, options: DataOptions) -> Table | None:
    """Read a file with a label a line, whose header shows only beside the rows of `table`."""
    if columns.is_parquet(path) or path.suffix.lower() == ".jsonl":
        return None
    with open_text(path, options.encoding) as file:
        lines = [line for line in (each.strip("\ufeff \t\r\n") for each in file) if line]
    if not lines or re.search(r"[,;\t]", re.sub('"[^"]*"', "", lines[0])):
        return None
    cells = [next(csv.reader([line]))[0] if line[0] == '"' else line for line in lines]
    if len(cells) > 1 and all(re.match(r"-?[\d.]+(e[-+]\d+)?\s", cell) for cell in cells):
        raise InputError(f"{path}: has several values a line. Keep the label alone, or use CSV.")
    is_odd = cells[0] not in cells[1:] or cells[0] == table.header[0] == "0"  # as in pandas
    has_header = columns.role_of(cells[0]) == "label" or (is_odd and len(cells) > len(table))
    name = cells.pop(0) if has_header else options.label_column or "label"
    if has_header and columns.is_id(name):
        raise InputError(f"{path}: has only the column {name!r}. Add one of labels.")
    if cells and re.fullmatch(_SAVED_BY_NUMPY, cells[0]):
        cells = [re.sub(_SAVED_BY_NUMPY, lambda n: f"{float(n[0]):.15g}", cell) for cell in cells]
    labels = pa.chunked_array([cells], pa.string())
    return Table(path, [name], [labels], 1 + has_header + np.arange(len(cells)))


def _joined(table: Table, other: Table, options: DataOptions) -> Table:
    """Join the labels in `other`: by a column that both tables have, or else row by row."""
    own_key, key = _shared_column(table, other)
    rest = [index for index in range(len(other.header)) if index != key]
    rest = [index for index in rest if not columns.is_id(other.header[index])] or rest
    header, cells = [other.header[i] for i in rest], [other.columns[i] for i in rest]
    chosen = DataOptions(label_column=options.label_column)
    found = from_one_hot(dataclasses.replace(other, header=header, columns=cells), chosen, True)
    index = columns.find_roles(found, chosen, ["label"]).get("label")
    if index is None and len(found.header) > 1:
        raise InputError(
            f"{other.path}: the labels could be {columns.list_names(header)}. Choose with "
            "--label_column."
        )
    labels, how = found.columns[index or 0], "row by row"
    kept = list(range(len(table.header)))
    if own_key is not None and key is not None:
        ours, theirs = (
            each.cast(pa.string()) for each in (table.columns[own_key], other.columns[key])
        )
        places, how = pc.index_in(ours, theirs.combine_chunks()), f"by {other.header[key]!r}"
        if not ours.equals(theirs):
            is_one_each = not places.null_count and len(pc.unique(theirs)) == len(theirs)
            labels = labels.take(places) if is_one_each else labels[:0]
        if not (columns.role_of(table.header[own_key]) or options.path_column):
            kept.remove(own_key)  # an id is no feature
    if len(labels) != len(table):
        raise InputError(
            f"{other.path}: its {len(other):,} labels do not match the {len(table):,} rows of "
            f"{table.path.name} {how}. Give one for each row."
        )
    note = f"The labels are {found.header[index or 0]!r} in {other.path.name}, matched {how}."
    return dataclasses.replace(
        table,
        header=[*(table.header[index] for index in kept), options.label_column or "label"],
        columns=[*(table.columns[index] for index in kept), labels],
        notes=(*table.notes, note),
    )


def _shared_column(table: Table, other: Table) -> tuple[int, int] | tuple[None, None]:
    """Return the places of a column that both tables name, or else of an id in each."""
    if len(other.header) < 2 or NO_HEADER in other.notes:
        return None, None
    pairs = [
        (index, place)
        for place, name in enumerate(map(columns.plain, other.header))
        for index, own in enumerate(map(columns.plain, table.header))
        if (name == own and not name.isdecimal()) or (columns.is_id(name) and columns.is_id(own))
    ]
    named = [pair for pair in pairs if other.header[pair[1]] and table.header[pair[0]]]
    return (named or pairs)[0] if pairs else (None, None)


def from_one_hot(table: Table, options: DataOptions, is_of_labels: bool = False) -> Table:
    """Give a manifest or a table of labels a label column, if it has one for each class."""
    roles = [columns.role_of(name) for name in table.header]
    has_paths = is_of_labels or "path" in roles or options.path_column
    if options.label_column or "label" in roles or options.path_column == "none" or not has_paths:
        return table
    left_out = {*columns.ignored_columns(table, options)}
    left_out |= {*columns.find_roles(table, options, ["path"]).values()}
    marks = {}
    for index, column in enumerate(table.columns):
        if index in left_out:
            continue
        with contextlib.suppress(pa.ArrowException):
            text = column.cast(pa.string()).fill_null("")
            if ((ones := numbers.matches(text, _ONE)) | numbers.matches(text, _ZERO)).all():
                marks[index] = ones
        if index not in marks and not roles[index] and not columns.is_id(table.header[index]):
            return table  # this column may be the label
    if len(marks) < 2 or options.feature_columns:
        return table
    hot, classes = np.column_stack(list(marks.values())), [table.header[i] for i in marks]
    if (uneven := hot.sum(axis=1) != 1).any():
        raise InputError(
            f"{table.where(first(uneven))}: the labels are one-hot, and this row has "
            f"{hot[first(uneven)].sum()} classes. Give each image one, or choose one column with "
            "--label_column."
        )
    kept = [index for index in range(len(table.header)) if index not in marks]
    return dataclasses.replace(
        table,
        header=[*(table.header[index] for index in kept), "label"],
        columns=[
            *(table.columns[index] for index in kept),
            pa.chunked_array([pa.array(classes).take(hot.argmax(axis=1))]),
        ],
        notes=(*table.notes, f"The labels are one-hot: {columns.list_names(classes)}."),
    )
