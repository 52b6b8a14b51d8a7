"""Delimited text to columns of strings: encoding, delimiter, header, blank and ragged rows."""

import bisect
import contextlib
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from data_pipelines.base.errors import InputError
from data_pipelines.base.limits import MAX_FIELD_BYTES, check_width
from data_pipelines.io.images import is_image
from data_pipelines.rows import first
from data_pipelines.tables.numbers import looks_numeric

NO_HEADER = "The table has no header, so its columns are called f0, f1 and so on."
_DELIMITERS = ",;\t|"
_BLOCK_BYTES = 16 << 20  # also the longest row
_HEAD_LINES = 100  # the header is looked for among these
_UTF8 = ("ascii", "utf-8", "utf-8-sig")
_ENCODINGS = (*_UTF8, "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_GARBLED = r"Ã[\x{a1}-\x{bf}…„–œ˜†]"  # noqa: RUF001  (an accent of UTF-8, read as Windows-1252)


@dataclasses.dataclass(frozen=True)
class Table:
    """A table's header and cells."""

    path: Path
    header: list[str]
    columns: list[pa.ChunkedArray]
    row_numbers: np.ndarray  # as a spreadsheet shows them
    notes: tuple[str, ...] = ()
    parts: tuple[tuple[int, Path], ...] = ()  # of joined files, each one's first row and path

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def home(self) -> Path:
        """The folder that its paths start from."""
        return self.path if self.path.is_dir() else self.path.parent

    def where(self, row: int) -> str:
        """Name `row` for a message."""
        part = bisect.bisect_right(self.parts, row, key=lambda part: part[0]) - 1
        return f"{self.parts[part][1] if self.parts else self.path}, row {self.row_numbers[row]}"


@contextlib.contextmanager
def open_text(path: Path, encoding: str = "") -> Iterator[io.TextIOWrapper]:
    """Open the text file at `path`, which may be compressed, in `encoding` or else in its own."""
    import chardet

    if not encoding:
        with pa.input_stream(path) as raw:  # past the first, a block of plain ASCII tells nothing
            blocks = iter(lambda: raw.read(1 << 20), b"")
            data = b"".join([next(blocks, b""), *itertools.filterfalse(bytes.isascii, blocks)])
        found = chardet.detect(
            data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False
        )
        del data
        if not (encoding := found["encoding"] or ""):
            raise InputError(
                f"{path}: is not a text table, nor another format that is read. "
                "Give a CSV, Parquet or .npz file or a folder; save a spreadsheet as CSV."
            )
    try:
        file = io.TextIOWrapper(pa.input_stream(path), encoding, newline="")
    except LookupError:
        raise InputError(f"--encoding={encoding} is not known. Try utf-8 or cp1250.") from None
    try:
        with file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{path}: is not {encoding} text ({error}). Save it as UTF-8, or set --encoding."
        ) from None


def read_text(path: Path, score_header: Callable[[list[str]], int], encoding: str = "") -> Table:
    """Read a table. `score_header` counts the cells of a line that are names of known columns."""
    with open_text(path, encoding) as file:
        head = _head(file)
        skipped, delimiter, header = _find_header(head, score_header, path)
        if is_bare := not score_header(header) and _is_data(header, head[skipped:], delimiter):
            skipped, header = skipped - 1, [f"f{number}" for number in range(len(header))]
        check_width(max(1, len(header) - 8), path)  # some columns are not features
        columns, numbers, comments = _parse(path, file.encoding, skipped, delimiter, len(header))
    above = [
        n for n, line in enumerate(head[: skipped - 1 + is_bare], 1) if line.strip(",;\t\r\n ")
    ]
    notes = _left_out("above the header", above) + _left_out("as comments", comments)
    notes += [NO_HEADER] * is_bare
    if is_windows := not encoding and file.encoding == "cp1252":
        notes.append("The table is not UTF-8 and was read as Windows-1252; see --encoding.")
    table = Table(path, [name.strip() for name in header], columns, numbers, tuple(notes))
    for column in columns:
        _check_cells(table, column, delimiter)
        if is_windows and pc.any(garbled := pc.match_substring_regex(column, _GARBLED)).as_py():
            raise InputError(
                f"{table.where(first(garbled))}: this row is UTF-8, but others are not. "
                "Save the whole table in one encoding, or set --encoding."
            )
    return _tidy(table)


def read_header(
    path: Path, score_header: Callable[[list[str]], int], encoding: str = ""
) -> list[str]:
    """Return the header of the table at `path`, as `score_header` picks it."""
    with open_text(path, encoding) as file:
        return _find_header(_head(file), score_header, path)[2]


def without_apostrophes(table: Table) -> Table:
    """Drop the apostrophe that keeps a spreadsheet from running a cell such as '-20C or '=x."""
    columns = [
        pc.replace_substring_regex(column, r"^'('*[-=+@])", r"\1")
        if pc.any(pc.starts_with(column, "'")).as_py()
        else column
        for column in table.columns
    ]
    return dataclasses.replace(table, columns=columns)


def _left_out(why: str, rows: list[int]) -> list[str]:
    return [f"Lines left out {why}: {len(rows):,}, from row {rows[0]}."] if rows else []


def _head(file: io.TextIOWrapper) -> list[str]:
    lines = io.StringIO(file.read(_BLOCK_BYTES).lstrip("\ufeff"), newline="")
    return list(itertools.islice(lines, _HEAD_LINES))


def _records(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each record's last line, and its cells."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # a very long cell, which is no header
        for cells in reader:
            yield reader.line_num, cells


def _find_header(
    head: list[str], score_header: Callable[[list[str]], int], path: Path
) -> tuple[int, str, list[str]]:
    """Return the header's line number, the delimiter and the names.

    The header is the first line that names most known columns and is as wide as the rows below.
    """
    candidates = []
    for delimiter in _DELIMITERS:
        if delimiter != "," and not any(delimiter in line for line in head):
            continue
        records = [(n, cells) for n, cells in _records(head, delimiter) if "".join(cells).strip()]
        widths = [sum(bool(cell.strip()) for cell in cells) for _, cells in records]
        below = sorted(widths[len(widths) // 2 :])
        usual = below[len(below) // 2] if below else 0
        for (number, cells), width in zip(records, widths, strict=True):
            score = score_header(cells[:64] + cells[64:][-64:])
            fits = width >= usual - 1 and (width > 1 or usual == 1)  # row numbers have no name
            rank = (bool(score) and fits, score, bool(score) and width >= usual, fits, usual)
            candidates.append((rank, (number, delimiter, cells)))
    if not candidates:
        raise InputError(f"{path}: is empty. It needs a header and at least one row.")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _is_data(row: list[str], below: list[str], delimiter: str) -> bool:
    """Say whether a first `row` is all numbers, but for words that recur in the lines `below`."""
    cells = " ".join(row).split()
    if cells == [str(number) for number in range(len(cells))]:  # as pandas names columns
        return False
    is_number = looks_numeric(pa.chunked_array([cells]))
    if 2 * is_number.sum() <= len(cells):
        return False
    later = {word for _, record in _records(below, delimiter) for word in " ".join(record).split()}
    words = set(np.array(cells)[~is_number]) - {"nan", "NaN", "NA", "?"}
    return later >= words


def _parse(
    path: Path, encoding: str, skip: int, delimiter: str, width: int
) -> tuple[list[pa.ChunkedArray], np.ndarray, list[int]]:
    """Return the columns, the number of each row, and the numbers of the comments."""
    ragged: dict[int, str] = {}

    def keep_for_later(row: arrow_csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    names = [str(index) for index in range(width)]
    try:
        with pa.input_stream(path) as file:
            table = arrow_csv.read_csv(
                file,
                arrow_csv.ReadOptions(
                    column_names=names,
                    skip_rows=skip,
                    encoding="utf-8" if encoding in _UTF8 else encoding,  # not recoded
                    block_size=_BLOCK_BYTES,
                    use_threads=False,  # or ragged rows come without their numbers
                ),
                arrow_csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=keep_for_later,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise InputError(
                f"{path}: a row is past the limit of {_BLOCK_BYTES:,} bytes. "
                "Look for a quotation mark that is never closed."
            ) from None
        if "Empty CSV" in str(error) or "Could not skip" in str(error):
            raise InputError(f"{path}: has no rows below its header. Add at least one.") from None
        raise InputError(f"{path}: is not a readable table ({error}). Save it as CSV.") from None

    numbers = np.arange(skip + 1, skip + 1 + len(table) + len(ragged))
    comments = [number for number, text in ragged.items() if _is_comment(text, delimiter)]
    ragged |= dict.fromkeys(comments, "")
    if ragged:
        cells = [_fit(text, delimiter, width, f"{path}, row {n}") for n, text in ragged.items()]
        mended = pa.table(list(map(list, zip(*cells, strict=True))), schema=table.schema)
        is_ragged = np.isin(numbers, list(ragged))
        place = np.argsort(np.argsort(is_ragged, kind="stable"))
        table = pa.concat_tables([table, mended]).take(place)
    return table.columns, numbers, comments


def _is_comment(text: str, delimiter: str) -> bool:
    """Tell a line such as `# exported today` from a short row such as `#3.jpg,b`."""
    cells = [cell.strip() for cell in text.split(delimiter)]
    is_row = len(cells) > 1 and (any(map(is_image, cells)) or re.fullmatch(r"#\S+", cells[0]))
    return cells[0].startswith(("#", "```")) and not is_row


def _fit(text: str, delimiter: str, width: int, where: str) -> list[str]:
    """Pad a short row, and drop a long row's empty cells at the end."""
    _, cells = next(_records([text], delimiter), (0, [text]))
    if any(cell.strip() for cell in cells[width:]):
        raise InputError(
            f"{where}: has {len(cells)} cells, but the header has {width}. Put quotation marks "
            f"around values that contain {delimiter!r}, or name every column."
        )
    return cells[:width] + [""] * (width - len(cells))


def _check_cells(table: Table, column: pa.ChunkedArray, delimiter: str) -> None:
    """Refuse a cell that is too long, or that has swallowed the rows below it."""
    remedy = "Look for a quotation mark that is never closed."
    if (pc.max(pc.binary_length(column)).as_py() or 0) > MAX_FIELD_BYTES:
        row = first(pc.greater(pc.binary_length(column), MAX_FIELD_BYTES))
        raise InputError(
            f"{table.where(row)}: a cell is past the limit of {MAX_FIELD_BYTES:,} bytes. {remedy}"
        )
    for row in np.flatnonzero(pc.match_substring(column, "\n").to_numpy()).tolist():
        lines = column[row].as_py().split("\n")[1:]
        whole_rows = sum(line.count(delimiter) == len(table.header) - 1 > 0 for line in lines)
        ends_the_file = row == len(table) - 1 and not lines[-1]
        if whole_rows >= (1 if ends_the_file else 2):
            raise InputError(f"{table.where(row)}: a cell holds the rows below it. {remedy}")


def _tidy(table: Table) -> Table:
    """Trim the cells, and drop blank rows and the repeated headers of files joined end to end."""
    columns = []
    blank, repeat = np.ones(len(table), bool), np.ones(len(table), bool)
    for name, column in zip(table.header, table.columns, strict=True):
        if pc.any(pc.starts_with(column, ' "')).as_py():  # Arrow sees no quotes after a space
            column = pc.replace_substring_regex(column, r'^ "(.*)" *$', r"\1")
        column = pc.utf8_trim(column, " \t\r\n\xa0\u202f\u3000\ufeff\u200b\x1a")
        columns.append(column)
        if blank.any():
            blank &= pc.equal(column, "").to_numpy()
        if repeat.any():
            repeat &= pc.equal(column, name).to_numpy()
    keep = ~(blank | repeat)
    if not keep.any():
        raise InputError(f"{table.path}: has no rows below its header. Add at least one.")
    if not keep.all():
        mask = pa.array(keep)
        columns = [column.filter(mask) for column in columns]
    notes = (*table.notes, *_left_out("as repeated headers", table.row_numbers[repeat].tolist()))
    return Table(table.path, table.header, columns, table.row_numbers[keep], notes)
