"""Signs that the wrong columns of a table are taken for its features, or for its order."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.io.images import is_image
from data_pipelines.options import DataOptions
from data_pipelines.tables import cells, columns, numbers
from data_pipelines.tables.text import Table
from data_pipelines.trees import images_by_name

MANY_FEATURES = 16  # more numeric columns than a manifest is likely to have as extras
_CONFIRM = "or confirm the features with --feature_columns."
_LEAST_DATE = 1900_01_01  # as digits. In seconds since 1970, dates are larger still


def may_be_measured(table: Table, index: int) -> bool:
    """Say whether a column that is named for time may as well be a feature, as a duration is."""
    column = table.columns[index]
    if columns.plain(table.header[index]) not in ("time", "date") or not cells.holds_numbers(
        column
    ):
        return False
    text = pc.replace_substring(column[: cells.SAMPLE_ROWS].cast(pa.string()), ",", ".")
    return bool((numbers.parse_numbers(text.fill_null(""), ".") < _LEAST_DATE).mean() > 1 / 2)


def of_order(table: Table, index: int, timestamps: np.ndarray, options: DataOptions) -> list[str]:
    """Doubt the `timestamps` of a table of features, from column `index`, if they reorder it."""
    if options.time_column or options.rules < 3 or not may_be_measured(table, index):
        return []
    if timestamps.max() >= _LEAST_DATE or (np.diff(timestamps) >= 0).all():
        return []
    name = table.header[index]
    return [
        f"{table.path}: the column {name!r} holds no dates and does not rise, so it may be a time "
        "of day or a duration. Make it a feature and keep the order of the rows with "
        f"--time_column=none, or sort by it with --time_column={name}."
    ]


def of_features(
    table: Table, chosen: list[int], others: list[int], width: int, options: DataOptions
) -> list[str]:
    """Say if the `chosen` columns look like mere metadata of what the `others` hold."""
    header = table.header
    if len(chosen) == 1 and width > 1:  # a column of vectors is no metadata
        return []
    features = columns.list_names([header[index] for index in chosen], most=4)
    start = f"{table.path}: the only features would be {features}, but"
    texts = [index for index in others if not cells.holds_numbers(table.columns[index])]
    texts = [index for index in texts if columns.role_of(header[index]) in ("", "path")]
    for index in others:
        length = cells.vector_length(table.columns[index])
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
        column = table.columns[index][: cells.SAMPLE_ROWS]
        if columns.is_text(column) or pa.types.is_integer(column.type):
            text = column.cast(pa.string()).fill_null("")
            values = pc.unique(text).to_pylist()
            are_distinct = len(values) > max(4, 0.9 * len(text))
            if are_distinct and not numbers.matches(text, r"[.,]\d+$").any():
                samples[index] = [re.split(r"[/\\]", value)[-1] for value in values]
    for index, names in samples.items():
        if all(map(is_image, names)):
            return index
    on_disk = images_by_name(table.home, 0) if samples else {}
    return next(
        (i for i, names in samples.items() if 2 * sum(n in on_disk for n in names) > len(names)),
        None,
    )
