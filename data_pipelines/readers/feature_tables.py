"""Which columns of a table are its features, and their values."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import check_width
from data_pipelines.diagnostics import column_warnings, leaks
from data_pipelines.options import DataOptions
from data_pipelines.readers.arrays import ArrayFeatures
from data_pipelines.rows import Labels, first, natural_key
from data_pipelines.tables import cells, columns, numbers
from data_pipelines.tables.text import Table


def read(
    table: Table,
    taken: set[int],
    labels: Labels,
    options: DataOptions,
    notes: list[str],
    warnings: list[str],
) -> tuple[ArrayFeatures, list[int]]:
    """Return the features of `table`, and the columns that they have used up.

    Args:
        table: Has a row for each sample.
        taken: The columns that have another part.
        labels: Each row's class. A column that restates them is left out.
        options: May name the features.
        notes: Is added to, as is the next.
        warnings: Why the features may be the wrong ones.
    """
    taken = taken | set(columns.ignored_columns(table, options))
    flags = ("label_column", "time_column", "split_column", "group_column", "task_column")
    named = {columns.plain(getattr(options, flag)) for flag in flags} - {""}
    free = [
        index
        for index, (name, column) in enumerate(zip(table.header, table.columns, strict=True))
        if index not in taken and columns.plain(name) not in named and not columns.is_empty(column)
    ]
    chosen = _named(table, options) if options.feature_columns else _numeric(table, free, options)
    values, names = _values(table, chosen, options), [table.header[index] for index in chosen]
    if not options.feature_columns:
        others = sorted(set(free) - set(chosen))
        warnings += column_warnings.of_features(table, chosen, others, values.shape[1], options)
        if values.shape[1] == len(names) and not options.keeps("answers"):
            values, names = _without_answers(values, names, labels, notes)
    notes.append(f"Features: {columns.list_names(names, most=8)}.")
    return ArrayFeatures.of(values, str(table.path), names), chosen


def _without_answers(
    values: np.ndarray, names: list[str], labels: Labels, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    rows = leaks.sample(labels.indices, len(names))
    answers = leaks.answer_columns(values[rows], labels.indices[rows], names, labels.classes)
    if not answers:
        return values, names
    notes.append(
        "Columns left out, as they give the label away (--keep=answers takes them): "
        f"{columns.list_names([names[column] for column in answers])}."
    )
    return np.delete(values, answers, axis=1), np.delete(names, answers).tolist()


def _named(table: Table, options: DataOptions) -> list[int]:
    exact = {name: index for index, name in enumerate(table.header)}
    plain = {columns.plain(name) for name in table.header}
    names = columns.split_names(options.feature_columns)
    if missing := [n for n in names if n not in exact and columns.plain(n) not in plain]:
        raise InputError(
            f"{table.path}: lacks the features {columns.list_names(missing)}; its columns are "
            f"{columns.list_names(table.header)}. Rename them, or list the right ones in order "
            "with --feature_columns."
        )
    if len(exact) < len(table.header):
        exact = {}  # so that a name which stands twice is refused
    return [
        exact[name] if name in exact else columns.column_named(table, name, "--feature_columns")
        for name in names
    ]


def _numeric(table: Table, free: list[int], options: DataOptions) -> list[int]:
    """Return the columns of numbers, or else the one with a vector in each cell."""
    free = [index for index in free if _may_be_feature(table, index, options)]
    vectors = [index for index in free if cells.vector_length(table.columns[index])]
    chosen = [i for i in free if i not in vectors and cells.holds_numbers(table.columns[i])]
    if not chosen and len(vectors) != 1:
        remedy = "Name the image paths with --path_column."
        raise InputError(
            f"{table.path}: has neither a path column nor numeric features; its columns are "
            f"{columns.list_names(table.header)}. "
            + ("Choose among the vectors with --feature_columns." if vectors else remedy)
        )
    series = {re.sub(r"\d+$", "#", columns.plain(table.header[index])) for index in chosen}
    if len(series) == 1:  # f0, f1, ... say where they belong, wherever they stand
        chosen.sort(key=lambda index: natural_key(columns.plain(table.header[index])))
    return chosen or vectors


def _may_be_feature(table: Table, index: int, options: DataOptions) -> bool:
    name = table.header[index]
    if columns.role_of(name) == "time":  # which is not the order, or it would be taken
        return options.rules >= 3 and column_warnings.may_be_measured(table, index)
    column = table.columns[index]
    if cells.is_missing(column[: cells.SAMPLE_ROWS]).all() and cells.is_missing(column).all():
        return False
    return not columns.is_id(name) and columns.role_of(name) in ("", "task")


def _values(table: Table, chosen: list[int], options: DataOptions) -> np.ndarray:
    texts = {
        index: table.columns[index].cast(pa.string()).fill_null("")
        for index in chosen
        if columns.is_text(table.columns[index]) and not cells.vector_length(table.columns[index])
    }
    mark = numbers.decimal_mark(list(texts.values()), options.decimal, table.where)
    blocks = []
    for index in chosen:
        column = table.columns[index]
        with np.errstate(over="ignore"):
            values = (
                numbers.parse_numbers(texts[index], mark)
                if index in texts
                else _typed(table, index)
            )
            blocks.append(values.astype(np.float32).reshape(len(table), -1))
        is_bad = np.asarray(~np.isfinite(blocks[-1]).all(axis=1))
        if is_bad.any() and blocks[-1].shape[1] == 1:  # gaps stay, for `load` to fill
            is_bad[is_bad] = ~cells.is_missing(column.filter(is_bad))
        if is_bad.any():
            row = first(is_bad)
            cell = str(column[row].as_py())
            cause = "was cut short by '...'" if "..." in cell else "is not a finite number"
            raise InputError(
                f"{table.where(row)}: {cell[:40]!r} in the column {table.header[index]!r} {cause}. "
                "Correct it, remove the row, or leave the column out with --ignore_columns."
            )
    check_width(sum(block.shape[1] for block in blocks), table.path)
    return np.concatenate(blocks, axis=1)


def _typed(table: Table, index: int) -> np.ndarray:
    """Return the values of a column of numbers, or of vectors as lists or as text."""
    column = table.columns[index]
    if is_written := columns.is_text(column):
        text = pc.replace_substring_regex(column.cast(pa.large_string()), cells.AROUND_NUMBERS, " ")
        column = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text))
    elif not cells.holds_numbers(column):
        raise InputError(
            f"{table.path}: the column {table.header[index]!r} holds {column.type}, not numbers. "
            "Leave it out of --feature_columns."
        )
    if pa.types.is_nested(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        if (uneven := lengths != lengths[0]).any():
            raise InputError(
                f"{table.where(first(uneven))}: has {lengths[first(uneven)]} features, but the "
                f"first row has {lengths[0]}. Use one width throughout."
            )
        column = pc.list_flatten(column)
    if is_written:
        return numbers.parse_numbers(column, ".")
    return column.cast(pa.float32(), safe=False).to_numpy()
