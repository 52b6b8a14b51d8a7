"""Numbers in text, with a decimal point or a decimal comma."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipelines.base.errors import InputError
from data_pipelines.rows import Where, first

_SPACERS = r"[ '\x{a0}\x{202f}\x{2019}]"
_LOOKS_NUMERIC = rf"^[-+\x{{2212}}]?[.,]?\d([\d.,]|{_SPACERS}\d{{3}})*([eE][-+]?\d+)?$"
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def matches(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Return whether each cell of `column` holds the regular expression `pattern`."""
    return pc.match_substring_regex(column, pattern).to_numpy()


def looks_numeric(column: pa.ChunkedArray) -> np.ndarray:
    """Return whether each cell of `column` could be a number."""
    return matches(column, _LOOKS_NUMERIC)


def _grouped(mark: str) -> str:
    """The pattern of a number that uses `mark` between thousands."""
    other = "," if mark == "." else "."
    return rf"^[^\d.,]?[1-9]\d{{0,2}}([{mark}]\d\d)*([{mark}]\d{{3}})+([{other}]\d*)?$"


def decimal_mark(columns: Sequence[pa.ChunkedArray], choice: str, where: Where) -> str:
    """Settle the decimal mark from all the columns together."""
    if choice:
        return "," if choice == "comma" else "."
    with_commas = [c for c in columns if pc.any(pc.match_substring(c, ",")).as_py()]
    if not with_commas:
        return "."
    for mark, candidates in ((",", with_commas), (".", columns)):
        for column in candidates:
            has_mark = pc.match_substring(column, mark).to_numpy()
            if (has_mark & looks_numeric(column) & ~matches(column, _grouped(mark))).any():
                return mark
    for column in with_commas:
        if (unclear := matches(column, r"^[^,]*\d,\d{3}$") & looks_numeric(column)).any():
            row = first(unclear)
            raise InputError(
                f"{where(row)}: the comma in {column[row].as_py()!r} could mark decimals or "
                "thousands. Say which with --decimal=comma or --decimal=point."
            )
    return "."


def parse_numbers(column: pa.ChunkedArray, mark: str) -> np.ndarray:
    """Return float64, with NaN for cells that are not numbers."""
    if mark == ".":
        try:
            return column.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            pass
    thousands = "," if mark == "." else "."
    text = pc.replace_substring_regex(column, rf"(\d){_SPACERS}(\d{{3}})", r"\1\2")
    text = pc.replace_substring_regex(text, rf"(\d){_SPACERS}(\d{{3}})", r"\1\2")
    text = pc.replace_substring(text, "\u2212", "-")
    grouped = pc.match_substring_regex(text, _grouped(thousands))
    text = pc.if_else(grouped, pc.replace_substring(text, thousands, ""), text)
    text = pc.replace_substring(text, mark, ".")
    text = pc.if_else(pc.match_substring_regex(text, _PLAIN), text, "nan")
    return text.cast(pa.float64()).to_numpy()
