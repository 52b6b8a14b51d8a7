"""What the cells of a column are meant as: numbers, vectors, or gaps."""

import re

import numpy as np
import pyarrow as pa

from data_pipelines.tables import columns, numbers

SAMPLE_ROWS = 1000
# What Python, NumPy, PyTorch and databases print around and between the numbers of a vector.
AROUND_NUMBERS = r"(dtype|device|shape|grad_fn)=.*|np\.\w+|array|tensor|[\[\](){},;|\s]"


def is_missing(column: pa.ChunkedArray) -> np.ndarray:
    """Return whether each cell of `column` is empty, or says that it has no value."""
    if not (columns.is_text(column) or pa.types.is_primitive(column.type)):
        return np.zeros(len(column), bool)
    text = column.cast(pa.string()).fill_null("")
    return numbers.matches(text, r"(?i)^(|-?nan|<?na>?|#?n/a|null|none|-|\?)$")


def holds_numbers(column: pa.ChunkedArray) -> bool:
    """Say whether a column is meant as numbers, even if some of its cells are not."""
    if columns.is_text(column):
        sample = column[:SAMPLE_ROWS].cast(pa.string()).fill_null("")
        missing = is_missing(sample) | numbers.matches(sample, r"(?i)^(-?inf|#.*)$")
        numeric = numbers.looks_numeric(sample)
        return bool(numeric.sum() * 2 >= (~missing).sum())
    kind = getattr(column.type, "value_type", column.type)
    return (
        pa.types.is_integer(kind)
        or pa.types.is_floating(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_boolean(kind)
    )


def vector_length(column: pa.ChunkedArray) -> int:
    """Return how many numbers the first cell of a column of text lists, or 0 if it is no list."""
    cell = next(filter(None, column[:10].to_pylist()), "") if columns.is_text(column) else ""
    words = re.sub(AROUND_NUMBERS, " ", cell).split()
    if not all(re.fullmatch(r"[-+]?([\d.]+([eE][-+]?\d+)?|nan|inf)", word) for word in words):
        return 0
    in_brackets = cell.endswith(("]", ")", "}")) and len(words) > 1
    has_fractions = len(words) > 2 and sum("." in word for word in words) > 1
    return len(words) if in_brackets or has_fractions or len(words) >= 8 else 0
