"""A column of times to Unix seconds. What is ambiguous is settled by the column, or refused."""

import contextlib
import datetime
import re
import warnings
import zoneinfo
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.rows import Where, distinct, first
from data_pipelines.tables.numbers import decimal_mark, looks_numeric, matches, parse_numbers

FIRST_LIKELY_DATE = 631_152_000  # 1990; smaller numbers count from some other origin

_DATE_AND_CLOCK = (
    r"^(?P<date>\d{1,4}[-/.:] ?\d{1,2}[-/.:] ?\d{1,4})\.?(?:[Tt ,_]+(?P<clock>\d\d?[:.-]\d\d.*))?$"
)
_CLOCK_SPELLINGS = (  # to what Arrow, or else dateutil, takes
    (r"^(\d+)[.-](\d\d)", r"\1:\2"),
    (r"^(\d+:\d\d)[.-](\d\d)($|[^:\d])", r"\1:\2\3"),
    (r"^\d:", r"0\0"),
    (r",(\d)", r".\1"),
    (r" ([-+Z])|([AP])\.(M)\.?", r"\1\2\3"),
    (r"^((?:1[3-9]|2\d):[\d:.]+).?PM", r"\1"),
)
_DATE_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_EPOCH = datetime.datetime(1970, 1, 1)
_UNITS = ((1e17, 1e9, "nanoseconds"), (1e14, 1e6, "microseconds"), (1e11, 1e3, "milliseconds"))
_SPREADSHEET_1970 = 25_569
_MONTH = re.compile("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_FILLERS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))
_NO_TIMES = "or keep the order of the rows with --time_column=none"


def parse_times(
    values: np.ndarray | pa.ChunkedArray, where: Where, options: DataOptions, notes: list[str]
) -> np.ndarray:
    """Return float64 Unix seconds, and add to `notes` how the column was read."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        values = values.astype("datetime64[us]")
    column = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return _from_numbers(column.to_numpy().astype(np.float64), where, options, notes)
    if pa.types.is_timestamp(column.type) and column.type.tz:
        column = column.cast(pa.timestamp(column.type.unit, "UTC"))
    text = column.cast(pa.string()).fill_null("")
    if (empty := pc.equal(text, "").to_numpy()).any():
        raise InputError(f"{where(first(empty))}: the time is empty. Fill it in, {_NO_TIMES}.")
    if not looks_numeric(text[:1])[0] or matches(text[:1], _DATE_AND_CLOCK)[0]:
        return _from_text(text, where, options, notes)
    if (rounded := matches(text, r"^\d([.,]\d{1,5})?E\+(09|1\d)$")).any():
        _refuse(text, rounded, where, "was rounded by a spreadsheet. Export it with all digits")
    numbers = parse_numbers(text, decimal_mark([text], options.decimal, where))
    if np.isnan(numbers).any():
        _refuse(text, np.isnan(numbers), where, "is not a number like the first. Use one form")
    return _from_numbers(numbers, where, options, notes)


def from_spreadsheet_days(dates: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spell out a column of dates that a spreadsheet saved as day numbers, such as 45322.5."""
    pattern = r"^[2-6]\d{4}([.,]\d+)?$"  # 1954 to 2091
    dates = dates.fill_null("")
    if not (matches(dates[:1], pattern).all() and matches(dates, pattern).all()):
        return dates
    days = parse_numbers(pc.replace_substring(dates, ",", "."), ".") - _SPREADSHEET_1970
    moments = np.rint(days * 86400).astype("datetime64[s]")
    return pa.chunked_array([np.datetime_as_string(moments, "s" if (days % 1).any() else "D")])


def _refuse(text: pa.ChunkedArray, bad: np.ndarray, where: Where, why: str) -> NoReturn:
    row = first(bad)
    raise InputError(f"{where(row)}: the time {text[row].as_py()[:80]!r} {why}, {_NO_TIMES}.")


def _from_numbers(
    numbers: np.ndarray, where: Where, options: DataOptions, notes: list[str]
) -> np.ndarray:
    if not np.isfinite(numbers).all():
        row = first(~np.isfinite(numbers))
        raise InputError(f"{where(row)}: the time is missing. Fill it in, {_NO_TIMES}.")
    if not len(numbers):
        return numbers
    low, high = numbers.min(), numbers.max()
    for scale in (1, 10**4, 10**6):  # 20240131, 202401311200, 20240131120000
        if low >= 1900_01_01 * scale and high < 2100_00_00 * scale and not (numbers % 1).any():
            digits = pa.chunked_array([numbers.astype(np.int64) * (10**6 // scale)]).cast("string")
            iso = pc.replace_substring_regex(digits, "(....)" + "(..)" * 5, r"\1-\2-\3T\4:\5:\6")
            if parsed := _iso(iso, "us"):
                notes.append("Times were read as digits of year, month and day.")
                return _localise(parsed[0], options)
    size = np.abs(numbers)
    for least, per_second, unit in _UNITS:
        if size.max() >= least:
            if (coarser := (size >= least / 1000) & (size < least / 30)).any():
                raise InputError(
                    f"{where(first(size >= least))}: the time is in {unit}, but that of "
                    f"{where(first(coarser))} is not. Use one unit, {_NO_TIMES}."
                )
            notes.append(f"Times were read as {unit} since 1970.")
            return numbers / per_second
    if high < FIRST_LIKELY_DATE:
        notes.append("The times are too small to be dates. They are kept as they are, for order.")
    return numbers


def _from_text(
    text: pa.ChunkedArray, where: Where, options: DataOptions, notes: list[str]
) -> np.ndarray:
    if iso := _iso(text, "us"):  # by far the commonest, and quick
        return iso[0] if iso[1].all() else _localise(iso[0], options)
    seconds, zoned = np.full(len(text), np.nan), np.zeros(len(text), bool)
    fields = pc.extract_regex(text, _DATE_AND_CLOCK)
    numeric = fields.is_valid().to_numpy()
    if len(rows := np.flatnonzero(numeric)):
        dates, clocks = fields.drop_null().flatten()  # a long column has few different of either
        seconds[rows], zoned[rows] = _clocks(clocks)
        seconds[rows] += _midnights(dates, lambda row: where(rows[row]), options, notes)
    seconds[~numeric], zoned[~numeric] = _spelled_dates(text.filter(~numeric))
    if np.isnan(seconds).any():
        why = "is not a whole, valid date. Write it like 2024-01-31 14:30:00+01:00"
        _refuse(text, np.isnan(seconds), where, why)
    if zoned.any() and not zoned.all() and not options.time_zone:
        why = "has no zone, but others have. Name its zone with --time_zone (such as UTC)"
        _refuse(text, ~zoned, where, why)
    return np.where(zoned, seconds, _localise(seconds, options))


def _iso(text: pa.ChunkedArray, unit: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the seconds of each cell and whether it names its zone, if all are ISO 8601."""
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:1].cast(pa.timestamp(unit, zone))  # failing on a whole column is slow
            ticks = text.cast(pa.timestamp(unit, zone)).cast(pa.int64()).to_numpy()
            return ticks / {"us": 1e6, "ns": 1e9}[unit], np.full(len(text), bool(zone))
    return None


def _midnights(
    dates: pa.ChunkedArray, where: Where, options: DataOptions, notes: list[str]
) -> np.ndarray:
    """Return the start of each date in digits, in the one order that fits them all."""
    indices, spellings = distinct(dates)
    unclear = [date for date in spellings if not re.match(r"\d{3}", date)]
    orders = [options.date_order] if options.date_order else ["dmy", "mdy"]
    if not options.date_order and all(re.match(r"\d+[-:]", date) for date in unclear):
        orders.append("ymd")  # 24/01/31 is rare enough to need the flag
    readings = {o: np.array([_midnight(date, o) for date in spellings])[indices] for o in orders}
    if (hopeless := np.isnan(np.fmax.reduce(list(readings.values())))).any():
        how = " or ".join(_DATE_ORDERS[order] for order in (orders if unclear else ["ymd"]))
        _refuse(dates, hopeless, where, f"is not a date, read {how}. Write a valid date")
    valid = [order for order in orders if not np.isnan(readings[order]).any()]
    if not valid:
        other = where(first(np.isnan(readings["dmy"])))
        why = f"has the day first, but that of {other} has not. Use one form"
        _refuse(dates, np.isnan(readings["mdy"]), where, why)
    if (differ := np.ptp([readings[order] for order in valid], axis=0) > 0).any():
        how = " or ".join(_DATE_ORDERS[order] for order in valid)
        flags = " or ".join(f"--date_order={order}" for order in valid)
        _refuse(dates, differ, where, f"could be read {how}, and no row settles it. Give {flags}")
    if unclear:
        notes.append(f"Dates were read {_DATE_ORDERS[valid[0]]}.")
    return readings[valid[0]]


def _midnight(date: str, order: str) -> float:
    numbers = re.findall(r"\d+", date)
    order = "ymd" if len(numbers[0]) > 2 else order
    year = "%Y" if len(numbers[order.index("y")]) > 2 else "%y"
    form = " ".join(f"%{part}" for part in order).replace("%y", year)
    try:
        return (datetime.datetime.strptime(" ".join(numbers), form) - _EPOCH).total_seconds()
    except ValueError:
        return np.nan


def _clocks(clocks: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds from midnight UTC of each time of day, and whether it names its zone."""
    spellings = pc.unique(clocks)
    text = pa.chunked_array([pc.utf8_upper(spellings)])
    for pattern, replacement in _CLOCK_SPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    text = pc.binary_join_element_wise("1970-01-01", pc.utf8_lpad(text, 2, "0"), "T")
    text = pc.replace_substring_regex(text, r"01T24(:00(:00)?($|[^:.]))", r"02T00\1")
    seconds, zoned = _iso(text, "ns") or _spelled_dates(text)
    indices = pc.index_in(clocks, spellings).to_numpy()
    return seconds[indices], zoned[indices]


def _spelled_dates(text: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    indices, spellings = distinct(text)
    parsed = np.full((len(spellings), 2), np.nan)
    for index, spelling in enumerate(spellings):
        parsed[index] = _spelled_date(spelling)
        if np.isnan(parsed[index, 0]):
            break  # spellings are in order of appearance, so this is the first bad row
    return parsed[indices, 0], parsed[indices, 1] == 1


def _spelled_date(text: str) -> tuple[float, bool]:
    """Return the seconds of a date, or NaN; and whether it names its zone."""
    year_first = re.match(r"\d{8}[T_ ]\d{4}|\d{4}-\d\d-\d\dT", text)
    if len(text) > 100 or not (year_first or _MONTH.search(text)):
        return np.nan, False  # dateutil would guess at the order of digits
    # dateutil would read GMT+1 as -01:00.
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)| \(.*\)$", "", text.replace("_", " "))
    with contextlib.suppress(ValueError, OverflowError, Warning), warnings.catch_warnings():
        warnings.simplefilter("error")
        fillers = _FILLERS[:1] if year_first else _FILLERS
        one, *others = (parser.parse(text, default=d, tzinfos=_utc_offset) for d in fillers)
        if all(other == one for other in others):  # else a part of the date came from the filler
            return one.replace(tzinfo=one.tzinfo or datetime.UTC).timestamp(), bool(one.tzinfo)
    return np.nan, False


def _utc_offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} means different zones in different countries")
    return offset


def _localise(seconds: np.ndarray, options: DataOptions) -> np.ndarray:
    """Move clock readings that were taken as UTC to `--time_zone`."""
    if not options.time_zone:
        return seconds
    try:
        zone = zoneinfo.ZoneInfo(options.time_zone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"--time_zone={options.time_zone} is not known. Use a name such as Europe/Oslo or UTC."
        ) from None
    quarters, index = np.unique(seconds // 900, return_inverse=True)  # offsets change on these
    clocks = (_EPOCH + datetime.timedelta(seconds=900 * quarter) for quarter in quarters)
    starts = np.array([clock.replace(tzinfo=zone).timestamp() for clock in clocks])
    return seconds - (900 * quarters - starts)[index]
