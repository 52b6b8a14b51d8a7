"""Tables with a row for each sample: image manifests, and tables of features."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.diagnostics import accounting, column_warnings
from data_pipelines.options import TABLE_FLAGS, DataOptions
from data_pipelines.readers import feature_tables, image_paths
from data_pipelines.rows import (
    Labels,
    Rows,
    could_be_tasks,
    encode_groups,
    encode_labels,
    encode_split,
    encode_tasks,
    first,
)
from data_pipelines.stream import Features, Images
from data_pipelines.tables import columns, numbers
from data_pipelines.tables.text import NO_HEADER, Table
from data_pipelines.tables.times import from_spreadsheet_days, parse_times

_TIME_OF_DAY = r"^\d{1,2}[:.]\d\d([:.]\d\d([.,]\d+)?)?([^-/.:\d].*|-\d\d:?\d\d)?$"
_SUMMARIES = ("total", "totals", "grandtotal", "sum", "mean", "average")


def read(table: Table, options: DataOptions, labelled: bool, images: Images | None = None) -> Rows:
    """Read `table`, with its labels if `labelled`: as image paths, as features, or of `images`."""
    notes, warnings = list(table.notes), list[str]()
    roles = _find_roles(table, options, labelled, images is None, notes)
    labels = Labels.unknown(len(table))
    if labelled:
        labels = encode_labels(_labels(table, roles["label"]), table.where)
    inputs: Features | Images
    flags: tuple[str, ...]
    used = [*roles.values()]
    if images:
        inputs, layout, flags = images, "images", TABLE_FLAGS
    elif "path" in roles:
        _check_one_line(table, table.columns[roles["path"]])
        inputs = image_paths.read(table, roles["path"], options, notes)
        layout, flags = "image manifest", (*TABLE_FLAGS, "image_root")
        has_lists = any(pa.types.is_nested(column.type) for column in table.columns)
        if has_lists or len(table.header) - len(roles) >= column_warnings.MANY_FEATURES:
            notes.append("To read the other columns as features instead, use --path_column=none.")
    else:
        # Only the flag stops a numeric column of tasks from being a feature too.
        taken = {index for role, index in roles.items() if role != "task"}
        inputs, chosen = feature_tables.read(table, taken, labels, options, notes, warnings)
        layout, flags, used = "feature table", (*TABLE_FLAGS, "feature_columns"), used + chosen
        if "task" in roles and (name := table.header[roles["task"]]) in inputs.columns:
            notes.append(f"{name!r} is a feature too, unless you name it with --task_column.")

    timestamps = split = groups = tasks = None
    if "time" in roles:
        times = _times(table, roles["time"], options, used)
        timestamps = parse_times(times, table.where, options, notes)
        if isinstance(inputs, Features):
            warnings += column_warnings.of_order(table, roles["time"], timestamps, options)
    if "split" in roles:
        split = encode_split(table.columns[roles["split"]], table.where, options, notes)
    if "group" in roles:
        groups = encode_groups(table.columns[roles["group"]], split, table.where)
    if "task" in roles:
        tasks = encode_tasks(table.columns[roles["task"]], timestamps, table.where)
    return Rows(
        inputs,
        labels,
        layout,
        timestamps,
        split,
        groups,
        notes=(*notes, *accounting.of_columns(table, used, options)),
        row_numbers=table.row_numbers,
        tasks=tasks,
        flags=flags,
        warnings=tuple(warnings),
    )


def _find_roles(
    table: Table, options: DataOptions, labelled: bool, may_have_paths: bool, notes: list[str]
) -> dict[str, int]:
    wanted = ["path"] * (may_have_paths and not options.feature_columns)
    if labelled:
        wanted += ["label", "time", "group", "task"] + ["split"] * options.reads_split
    roles = columns.find_roles(table, options, wanted)
    if labelled and "label" not in roles and NO_HEADER in table.notes:
        raise InputError(
            f"{table.path}: has no header, and no file of labels beside it. Add a first row that "
            "names the columns, or name the label's by its place, as in --label_column=f0."
        )
    if labelled and "label" not in roles:
        raise InputError(
            f"{table.path}: has no label column; its columns are "
            f"{columns.list_names(table.header)}. Name it with --label_column"
            + (", or add a header such as: path,label" if may_have_paths else ".")
        )
    for role in ("time", "split", "group"):
        if role in roles and columns.is_empty(table.columns[roles[role]]):
            del roles[role]
    if "task" in roles and not (
        options.task_column or could_be_tasks(table.columns[roles["task"]])
    ):
        del roles["task"]
    for role, index in roles.items():
        if pa.types.is_nested(table.columns[index].type):
            raise InputError(
                f"{table.path}: the column {table.header[index]!r} holds "
                f"{table.columns[index].type}, not one plain value a row. "
                f"Choose another with --{role}_column."
            )
    used = [f"{r} is {table.header[i]!r}" for r, i in roles.items() if _is_news(r, table.header[i])]
    if used:
        notes.append(f"Columns: {', '.join(used)}.")
    return roles


def _is_news(role: str, name: str) -> bool:
    return columns.plain(name) != role.replace("time", "timestamp")


def _labels(table: Table, index: int) -> np.ndarray | pa.ChunkedArray:
    column = table.columns[index]
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        values = column.to_numpy()
        # Fractions go on as text, so that `checks` can tell measurements from classes.
        return column if np.isfinite(values).all() and (values % 1).any() else values
    _check_one_line(table, column)
    last = str(column[-1].as_py()) if len(column) else ""
    if columns.plain(last) in _SUMMARIES and pc.index(column, last).as_py() == len(column) - 1:
        raise InputError(
            f"{table.where(len(table) - 1)}: {last!r} looks like a summary of the rows above. "
            "Remove the row, or move it up if it is a sample."
        )
    return column


def _check_one_line(table: Table, column: pa.ChunkedArray) -> None:
    """An unclosed quotation mark swallows the rows below it; never let that pass as a value."""
    if not columns.is_text(column):
        return
    text = column.cast(pa.string()).fill_null("")
    data = (bytes(chunk.buffers()[2] or b"") for chunk in text.chunks)
    has_breaks = any(b"\n" in block or b"\r" in block for block in data)  # a quick first look
    if has_breaks and (broken := numbers.matches(text, r"\S\s*[\r\n]\s*\S")).any():
        raise InputError(
            f"{table.where(first(broken))}: a path or label runs over several lines. "
            "Look for a quotation mark that is never closed."
        )


def _times(table: Table, index: int, options: DataOptions, used: list[int]) -> pa.ChunkedArray:
    """Return the time column, joined with any column of the time of day, which is then `used`."""
    column, names = table.columns[index], [columns.plain(name) for name in table.header]
    if "date" in names[index] and columns.is_text(column):
        column = from_spreadsheet_days(column)
    if names[index] == "date" and "time" in names:
        clock = table.columns[names.index("time")].cast(pa.string()).fill_null("")
        if numbers.matches(clock, _TIME_OF_DAY).any():
            used.append(names.index("time"))
            joined = pc.binary_join_element_wise(column.cast(pa.string()), clock, " ")
            return pc.utf8_trim_whitespace(joined)
        if not options.time_column and not columns.is_empty(clock):
            raise InputError(
                f"{table.path}: has a date column, and a time column that is not a time of day. "
                "Choose one with --time_column."
            )
    return column
