"""Which of a folder's files and a table's columns are not used, and whether that is plausible."""

import dataclasses
import posixpath
from collections.abc import Collection, Mapping
from pathlib import Path

from data_pipelines.io.images import is_image
from data_pipelines.options import DataOptions
from data_pipelines.rows import SPLIT_NAMES, TRAIN, Rows, split_in_name
from data_pipelines.tables import columns
from data_pipelines.tables.text import Table
from data_pipelines.trees import printable

MOST_ILLUSTRATIONS = 4  # so few pictures may only illustrate a dataset that is packed beside them


def with_files(
    rows: Rows,
    source: Path,
    unused: list[str],
    remedy: str,
    used_pictures: Collection[str],
    explained: Mapping[str, list[str]] | None = None,
) -> Rows:
    """Return `rows` with a note of each kind of file that they leave out, and any doubt.

    Args:
        rows: What was read.
        source: The folder or archive.
        unused: Its files that nothing has read or explained.
        remedy: The choices that settle a doubt; empty if a flag has settled it.
        used_pictures: Its image files that are rows.
        explained: Those that are left out for a known reason, under that reason.
    """
    pictures = [name for name in unused if is_image(name)]
    kinds = {
        **(explained or {}),
        "are pictures without a label in this reading": pictures,
        "are not pictures, and this reading does not use them": [
            name for name in unused if not is_image(name)
        ],
    }
    notes = [
        f"Files left out, as they {reason}: {len(names):,}, such as {printable(names[0])}."
        for reason, names in kinds.items()
        if names
    ]
    warnings = []
    is_most = len(pictures) > (len(used_pictures) or MOST_ILLUSTRATIONS)
    if remedy and (missed := pictures if is_most else _of_training(pictures, used_pictures)):
        warnings.append(
            f"{source}: read as {rows.layout}, it leaves {len(missed):,} pictures unused, such as "
            f"{printable(missed[0])}. {remedy}"
        )
    return dataclasses.replace(
        rows, notes=(*rows.notes, *notes), warnings=(*rows.warnings, *warnings)
    )


def _of_training(unused: list[str], used: Collection[str]) -> list[str]:
    """Return the `unused` pictures in folders named for training, if none that is `used` is."""

    def training_folders(names: Collection[str]) -> set[str]:
        return {
            folder
            for folder in {posixpath.dirname(name) for name in names}
            if TRAIN in (SPLIT_NAMES.get(split_in_name(part)) for part in folder.split("/")[:2])
        }

    if not (folders := training_folders(unused)) or training_folders(used):
        return []
    return [name for name in unused if posixpath.dirname(name) in folders]


def with_arrays(rows: Rows, unused: Collection[str]) -> Rows:
    """Return `rows` with a note of any `unused` arrays."""
    note = (
        f"Arrays left out, as their names give them no part: {columns.list_names(sorted(unused))}."
    )
    return dataclasses.replace(rows, notes=(*rows.notes, note)) if unused else rows


def of_columns(table: Table, used: Collection[int], options: DataOptions) -> list[str]:
    """Return a note for each reason why columns of `table` are not among the `used`."""
    ignored = columns.ignored_columns(table, options)
    is_of_features = bool(options.feature_columns)

    def reason(index: int) -> str:
        name, column = table.header[index], table.columns[index]
        if index in ignored or is_of_features:
            return "were not asked for"
        if columns.is_empty(column):
            return "are empty"
        if columns.is_id(name):
            return "number the rows"
        if role := columns.role_of(name):
            return f"are named as a {role} is, but do not serve as one"
        return "have no part in this reading"

    names: dict[str, list[str]] = {}
    for index in sorted(set(range(len(table.header))) - set(used)):
        names.setdefault(reason(index), []).append(table.header[index])
    return [f"Columns left out, as they {why}: {columns.list_names(names[why])}." for why in names]
