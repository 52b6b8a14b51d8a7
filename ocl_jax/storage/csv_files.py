"""CSV in which users' text stays text."""

import csv
import re
import types
from collections.abc import Iterable
from typing import TextIO

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Write `rows` to `file`, each ending in a line feed.

    None is an empty cell. Text that a spreadsheet would run gets an apostrophe before it.
    """
    # csv quotes only the line breaks that its own terminator holds, so it is given both.
    lines = types.SimpleNamespace(write=lambda line: file.write(line.removesuffix("\r\n") + "\n"))
    csv.writer(lines, lineterminator="\r\n").writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    runs = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if runs and not _NUMBER.fullmatch(str(cell)) else cell
