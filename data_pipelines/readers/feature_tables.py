"""Which columns of a table are its features, their values, and signs that they are not."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import check_width
from data_pipelines.io.images import is_image
from data_pipelines.options import DataOptions
from data_pipelines.readers import image_paths
from data_pipelines.readers.arrays import ArrayFeatures
from data_pipelines.rows import first, natural_key
from data_pipelines.tables import columns, numbers
from data_pipelines.tables.text import Table

MANY_FEATURES = 16  # more numeric columns than a manifest is likely to have as extras
_SAMPLE_ROWS = 1000
# What Python, NumPy, PyTorch and databases print around and between the numbers of a vector.
_AROUND_NUMBERS = r"(dtype|device|shape|grad_fn)=.*|np\.\w+|array|tensor|[\[\](){},;|\s]"
_CONFIRM = "or confirm the features with --feature_columns."


def read(
    table: Table, taken: set[int], options: DataOptions, notes: list[str], warnings: list[str]
) -> ArrayFeatures:
    """Return the features of `table`, which are not `taken`; add to `notes` and `warnings`."""
    if numbers.looks_numeric(pa.chunked_array([table.header])).all() and table.header != [
        str(number)
        for number in range(len(table.header))  # as pandas names columns
    ]:
        raise InputError(f"{table.path}: has no header. Add a first row that names the columns.")
    taken = taken | set(columns.ignored_columns(table, options))
    flags = ("label_column", "time_column", "split_column", "group_column", "task_column")
    named = {columns.plain(getattr(options, flag)) for flag in flags} - {""}
    free = [
        index
        for index, (name, column) in enumerate(zip(table.header, table.columns, strict=True))
        if index not in taken and columns.plain(name) not in named and not is_empty(column)
    ]
    chosen = _named(table, options) if options.feature_columns else _numeric(table, free)
    names = [table.header[index] for index in chosen]
    notes.append(f"Features: {columns.list_names(names, most=8)}.")
    if others := sorted(set(free) - set(chosen)):
        shown = columns.list_names([table.header[index] for index in others])
        notes.append(f"Columns that are not features: {shown}.")
    values = _values(table, chosen, options)
    if not options.feature_columns:
        warnings += _warnings(table, chosen, others, values.shape[1], options)
    return ArrayFeatures.of(values, str(table.path), names)


def is_empty(column: pa.ChunkedArray) -> bool:
    """Say whether no cell of `column` has a value."""
    if columns.is_text(column):
        return not pc.any(pc.not_equal(column.cast(pa.string()), "")).as_py()
    return column.null_count == len(column)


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


def _numeric(table: Table, free: list[int]) -> list[int]:
    """Return the columns of numbers, or else the one with a vector in each cell."""
    free = [index for index in free if _may_be_feature(table.header[index])]
    vectors = [index for index in free if _vector_length(table.columns[index])]
    chosen = [i for i in free if i not in vectors and _holds_numbers(table.columns[i])]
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


def _may_be_feature(name: str) -> bool:
    return not columns.is_id(name) and columns.role_of(name) in ("", "task")


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    """Say whether a column is meant as numbers, even if some of its cells are not."""
    if columns.is_text(column):
        sample = column[:_SAMPLE_ROWS].cast(pa.string()).fill_null("")
        missing = numbers.matches(sample, r"(?i)^(|nan|na|n/a|null|none|-|\?|-?inf|#.*)$")
        numeric = numbers.looks_numeric(sample)
        return bool(numeric.sum() * 2 >= (~missing).sum())
    kind = getattr(column.type, "value_type", column.type)
    return (
        pa.types.is_integer(kind)
        or pa.types.is_floating(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_boolean(kind)
    )


def _vector_length(column: pa.ChunkedArray) -> int:
    """Return how many numbers the first cell of a column of text lists, or 0 if it is no list."""
    cell = next(filter(None, column[:10].to_pylist()), "") if columns.is_text(column) else ""
    words = re.sub(_AROUND_NUMBERS, " ", cell).split()
    if not all(re.fullmatch(r"[-+]?([\d.]+([eE][-+]?\d+)?|nan|inf)", word) for word in words):
        return 0
    in_brackets = cell.endswith(("]", ")", "}")) and len(words) > 1
    has_fractions = len(words) > 2 and sum("." in word for word in words) > 1
    return len(words) if in_brackets or has_fractions or len(words) >= 8 else 0


def _values(table: Table, chosen: list[int], options: DataOptions) -> np.ndarray:
    texts = {
        index: table.columns[index].cast(pa.string()).fill_null("")
        for index in chosen
        if columns.is_text(table.columns[index]) and not _vector_length(table.columns[index])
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
        if not np.isfinite(blocks[-1]).all():
            row = first(~np.isfinite(blocks[-1]).all(axis=1))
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
        text = pc.replace_substring_regex(column.cast(pa.large_string()), _AROUND_NUMBERS, " ")
        column = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text))
    elif not _holds_numbers(column):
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


def _warnings(
    table: Table, chosen: list[int], others: list[int], width: int, options: DataOptions
) -> list[str]:
    """Say if the `chosen` columns look like mere metadata of what the `others` hold."""
    header = table.header
    if len(chosen) == 1 and width > 1:  # a column of vectors is no metadata
        return []
    features = columns.list_names([header[index] for index in chosen], most=4)
    start = f"{table.path}: the only features would be {features}, but"
    texts = [index for index in others if not _holds_numbers(table.columns[index])]
    texts = [index for index in texts if columns.role_of(header[index]) in ("", "path")]
    for index in others:
        length = _vector_length(table.columns[index])
        is_named = index in texts and re.search(
            "embed|vector|feature", columns.plain(header[index])
        )
        if length > width or (width < MANY_FEATURES and (length or is_named)):
            return [
                f"{start} the column {header[index]!r} seems to hold a vector in each cell. "
                f"Use it with --feature_columns={header[index]}, or leave it out with "
                f"--ignore_columns={header[index]}."
            ]
    if width >= MANY_FEATURES or options.path_column == "none":
        return []
    if (images := _column_of_images(table, [*others, *chosen])) is not None:
        return [
            f"{start} the column {header[images]!r} seems to name images. Read them with "
            f"--path_column={header[images]} (and --image_root, if they are elsewhere), {_CONFIRM}"
        ]
    words = [index for index in texts if not columns.is_id(header[index])]
    hints = [i for i in texts if re.search("image|img|photo|file", columns.plain(header[i]))]
    if len(words) > width or (hints and len(texts) >= width) or (texts and width == 1):
        return [
            f"{start} the rest is text: {columns.list_names([header[i] for i in texts])}. If one "
            f"names images, use --path_column={header[(hints or texts)[0]]}; else encode the text "
            f"as numbers, {_CONFIRM}"
        ]
    return []


def _column_of_images(table: Table, candidates: list[int]) -> int | None:
    """Return a column whose values end as image files do, or are the names of images nearby."""
    samples = {}
    for index in candidates:
        column = table.columns[index][:_SAMPLE_ROWS]
        if columns.is_text(column) or pa.types.is_integer(column.type):
            text = column.cast(pa.string()).fill_null("")
            values = pc.unique(text).to_pylist()
            are_distinct = len(values) > max(4, 0.9 * len(text))
            if are_distinct and not numbers.matches(text, r"[.,]\d+$").any():
                samples[index] = [re.split(r"[/\\]", value)[-1] for value in values]
    for index, names in samples.items():
        if all(map(is_image, names)):
            return index
    on_disk = image_paths.images_by_name(image_paths.home_of(table), 0) if samples else {}
    return next(
        (i for i, names in samples.items() if 2 * sum(n in on_disk for n in names) > len(names)),
        None,
    )
