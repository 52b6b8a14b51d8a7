"""Labels in a file of their own, as `y.csv` lies beside `X.csv` and `a.labels` beside `a.data`."""

import dataclasses
import re
from pathlib import Path

import pyarrow as pa

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.tables import columns
from data_pipelines.tables.text import Table, open_text

_FEATURES = re.compile(r"(?i)(?<![a-z])(features?|embeddings?|inputs?|data|x)(?![a-z])")
_LABELS = ("labels", "label", "y", "Y", "targets", "target", "class", "classes")


def beside(path: Path) -> Path | None:
    """Return the file that is named as `path` is, but for labels."""
    for word in reversed(list(_FEATURES.finditer(path.name))):
        for other in _LABELS:
            found = path.with_name(path.name[: word.start()] + other + path.name[word.end() :])
            if found.is_file():
                return found
    return None


def joined(table: Table, path: Path, options: DataOptions) -> Table:
    """Return `table` with the labels in the file at `path`, row by row."""
    with open_text(path, options.encoding) as file:
        lines = [line for line in (each.strip("\ufeff \t\r\n") for each in file) if line]
    if lines and not re.search(r'[,;\t"]', lines[0]):  # one column, which may have no header
        is_odd = lines[0] not in lines[1:] or lines[0] == table.header[0] == "0"  # as in pandas
        has_header = columns.role_of(lines[0]) == "label" or (is_odd and len(lines) > len(table))
        labels = pa.chunked_array([lines[has_header:]], pa.string())
        keys = []
    else:
        other = columns.read_table(path, options)
        labels = other.columns[columns.find_roles(other, options, ["label"]).get("label", -1)]
        named = zip(other.header, other.columns, strict=True)
        keys = [(name, column) for name, column in named if columns.is_id(name)]
    own = dict(zip(table.header, table.columns, strict=True))
    if len(labels) != len(table) or any(not own.get(name, ids).equals(ids) for name, ids in keys):
        raise InputError(
            f"{path}: its {len(labels):,} labels do not match the {len(table):,} rows of "
            f"{table.path.name} in number or by id. Give one for each row, in the same order."
        )
    return dataclasses.replace(
        table,
        header=[*table.header, options.label_column or "label"],
        columns=[*table.columns, labels],
        notes=(*table.notes, f"The labels are those in {path.name}."),
    )
