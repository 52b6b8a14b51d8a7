import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.tables.times import parse_times

MOMENT = datetime.datetime(2024, 1, 31, 14, 30, tzinfo=datetime.UTC).timestamp()
FORMATS = [
    *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S", "%Y:%m:%d %H:%M:%S", "%Y/%m/%d %H:%M:%S"),
    *("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H.%M.%S", "%Y%m%d%H%M%S"),
    *("%d %B %Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT", "%Y%m%dT%H%M%S"),
]


def parse(*values, **options):
    column = pa.chunked_array([values])
    return parse_times(column, "row {}".format, DataOptions(**options), []).tolist()


@given(st.lists(st.integers(0, 2_000_000_000), max_size=5))
def test_times_come_back_from_any_format(seconds):
    seconds = [*seconds, MOMENT]  # the 31st settles the order of day and month
    moments = [datetime.datetime.fromtimestamp(second, datetime.UTC) for second in seconds]
    for format in FORMATS:
        assert parse(*(moment.strftime(format) for moment in moments)) == seconds, format


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31T15:30:00+01:00", "2024-01-31 09:00-0530", "31/01/2024 15:30 GMT+1"),
        *("Wed Jan 31 2024 15:30:00 GMT+0100 (Central European Standard Time)", "1706711400"),
        *("1706711400000", "1706711400000000000", "1706711400,0", "1.706711400e+09", 1706711400),
        *("2024-01-31T14:30:00.000000000", "31st January 2024 at 2:30pm", "1,706,711,400"),
        *(
            "2024-01-30 24:00-1430",
            "31.1.24 15.30.00,0 +01:00",
            "1/31/24 2:30\u202fp.m.",
            "1/31/24 14:30 PM",
        ),
    ],
)
def test_spellings_of_one_moment(text):
    assert parse(text) == [MOMENT]


def test_options_settle_what_the_column_does_not():
    assert parse("01/02/2024", date_order="dmy") == parse("2024-02-01")
    assert parse("01/02/2024", date_order="mdy") == parse("2024-01-02")
    assert parse("24/02/01", date_order="ymd") == parse("2024-02-01")
    assert parse("2024-01-31 15:30", "2024-01-31 14:30Z", time_zone="Europe/Oslo") == [MOMENT] * 2
    assert parse("2024-07-01 12:00", time_zone="Europe/Oslo") == parse("2024-07-01 10:00Z")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 1.*--date_order=dmy or --date_order=mdy"),
        (["24-01-31"], "--date_order=ymd"),
        (["13/01/2024", "01/13/2024"], "day first, but"),
        (["2024-01-31", "2024-02-30"], "row 1.*valid date"),
        (["2024-01-31 25:00"], "valid date"),
        (["2024-01-31", ""], "row 1: the time is empty"),
        (["2024-01-31 10:00Z", "2024-01-31 10:00"], "row 1.*--time_zone"),
        (["31 Jan 2024 10:00 CST"], "valid date"),
        (["14:30:00"], "not a date"),
        (["31 Jan 2024 10:00 +9900"], "valid date"),
        (["March 5"], "valid date"),
        (["1706711400", "1706711400000"], "one unit"),
        (["1.70671E+12"], "rounded by a spreadsheet"),
        (["1706711400", "soon"], "row 1"),
        ([1.0, np.nan], "row 1: the time is missing"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        parse(*values)
