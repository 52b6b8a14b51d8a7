"""CSV and terminal output in which users' text stays text."""

import csv
import re
import types
from collections.abc import Iterable
from typing import TextIO

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_FORMULA = re.compile(r"'*[-=+@]|[\t\r]")  # after apostrophes too, since reading drops one


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write `rows` to `file`, each ending in a line feed.

    None is an empty cell. Text that a spreadsheet would run gets an apostrophe before it.
    """
    # csv quotes only the line breaks that its own terminator holds, so it is given both.
    lines = types.SimpleNamespace(write=lambda line: file.write(line.removesuffix("\r\n") + "\n"))
    if file.isatty():  # which would obey control characters
        rows = (
            [printable(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )
    csv.writer(lines, lineterminator="\r\n").writerows(map(_inert, row) for row in rows)


def printable(value: object) -> str:
    """Return `value` as text, with control characters replaced."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in str(value))


def _inert(cell: object) -> object:
    runs = isinstance(cell, str) and _FORMULA.match(cell)
    return f"'{cell}" if runs and not _NUMBER.fullmatch(str(cell)) else cell
