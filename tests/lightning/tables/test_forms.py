"""Each way to save a table gives the frame of the clean file."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from co_nystrom_lightning.tables import TableError


def save(frame, **style):
    return frame.to_csv(index_label="time", lineterminator="\n", **style)


def with_times(frame, **columns):
    times = pd.DataFrame({name: list(values) for name, values in columns.items()})
    return times.join(frame.reset_index(drop=True)).to_csv(index=False)


def insert(text, position, *rows):
    lines = text.splitlines()
    lines[position:position] = rows
    return "\n".join(lines)


def grouped(frame, marks):
    """Write `load` with thousands marks; `marks` is the thousands mark and the decimal mark."""
    swap = str.maketrans(",.", marks)
    written = frame.assign(load=[f"{value:,.2f}".translate(swap) for value in frame["load"]])
    return save(written, sep=";", decimal=marks[1])


def seconds(frame):
    return frame.index.as_unit("s").asi8


FORMS = {
    "clean": save,
    "semicolons": lambda f: save(f, sep=";"),
    "tabs": lambda f: save(f, sep="\t"),
    "bars": lambda f: save(f, sep="|"),
    "spaces": lambda f: save(f, sep=" "),
    "sep line": lambda f: "sep=;\n" + save(f, sep=";"),
    "all quoted": lambda f: save(f, quoting=1),
    "decimal commas": lambda f: save(f, sep=";", decimal=","),
    "decimal commas and tabs": lambda f: save(f, sep="\t", decimal=","),
    "quoted decimal commas": lambda f: save(f, decimal=","),
    "thousands commas": lambda f: grouped(f, ",."),
    "thousands points": lambda f: grouped(f, ".,"),
    "thousands spaces": lambda f: grouped(f, "\xa0,"),
    "bom": lambda f: save(f).encode("utf-8-sig"),
    "utf-16": lambda f: save(f, sep="\t").encode("utf-16"),
    "utf-16-le without a mark": lambda f: save(f).encode("utf-16-le"),
    "utf-16-be without a mark": lambda f: save(f).encode("utf-16-be"),
    "windows-1252": lambda f: save(f).encode("cp1252"),
    "crlf": lambda f: save(f).replace("\n", "\r\n"),
    "cr": lambda f: save(f).replace("\n", "\r"),
    "cr cr lf": lambda f: save(f).replace("\n", "\r\r\n"),
    "title": lambda f: "Load; by hour, 2024\n\n" + save(f),
    "padded title": lambda f: "Load,,,\n,,,\n" + save(f),
    "export details": lambda f: "Exported,2024-04-01\nRows,72\nFrom,here,to,there\n" + save(f),
    "group names": lambda f: ",Grid,Weather,\n" + save(f),
    "units": lambda f: insert(save(f), 1, "UTC,kW,°C,-"),
    "empty rows": lambda f: insert(save(f), 9, "", ",,,", "  ") + "\n,,,\n\n",
    "empty columns": lambda f: "".join(f",{line},,\n" for line in save(f).splitlines()),
    "totals": lambda f: save(f) + "Total,123456.7,12.5,\nSource: the grid\n",
    "second header": lambda f: insert(save(f), 30, "time,load,temp,site"),
    "copied row": lambda f: insert(save(f), 30, save(f).splitlines()[7]),
    "newest first": lambda f: save(f[::-1]),
    "shuffled": lambda f: save(f.sample(frac=1, random_state=0)),
    "time last": lambda f: f.assign(when=f.index).to_csv(index=False),
    "unnamed time": lambda f: f.to_csv(),
    "row numbers": lambda f: f.reset_index(names="time").to_csv(),
    "row numbers from R": lambda f: (
        f.reset_index(names="time").rename(lambda i: i + 1).to_csv(index_label=False)
    ),
    "epoch seconds": lambda f: with_times(f, timestamp=seconds(f)),
    "epoch milliseconds": lambda f: with_times(f, ts=seconds(f) * 10**3),
    "epoch nanoseconds": lambda f: with_times(f, time=seconds(f) * 10**9),
    "epoch under any name": lambda f: with_times(f, logged=seconds(f) + 0.0),
    "spreadsheet days": lambda f: with_times(f, Date=(seconds(f) / 86400 + 25569).round(5)),
    "date and time": lambda f: with_times(f, Date=f.index.date, Time=f.index.strftime("%H:%M")),
    "date and dotted time": lambda f: with_times(
        f, Date=f.index.strftime("%d/%m/%Y"), Time=f.index.strftime("%H.%M.%S")
    ),
    "date and hour": lambda f: with_times(f, day=f.index.date, hr=f.index.hour),
    "date and hhmm": lambda f: with_times(
        f, date=f.index.strftime("%Y%m%d"), time=f.index.hour * 100
    ),
    "four columns": lambda f: with_times(
        f, YEAR=f.index.year, Month=f.index.month, day=f.index.day, hour=f.index.hour
    ),
    "midnight without a clock": lambda f: save(f).replace(" 00:00:00", ""),
}
DATE_FORMATS = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%dT%H:%M:%S.%f+05:30",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y/%m/%d %H:%M",
    "%Y%m%d%H",
    "%Y%m%dT%H%M%SZ",
    "%d/%m/%Y %H:%M",
    "%d/%m/%Y %H.%M.%S",
    "%d.%m.%y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%m/%d/%Y, %I %p",
    "%d-%b-%Y %H:%M",
    "%B %d, %Y %H:%M",
    "%a %b %d %H:%M:%S %Y",
]


@pytest.mark.parametrize("form", FORMS)
def test_form(form, clean, read):
    table = read(FORMS[form](clean))
    assert_frame_equal(table.frame, clean, check_exact=True)
    assert table.step == pd.Timedelta(hours=1)


@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_date_format(date_format, clean, read):
    assert_frame_equal(read(save(clean, date_format=date_format)).frame, clean)


def test_a_clean_file_needs_no_notes(clean, read):
    assert read(save(clean)).notes == []


@pytest.mark.parametrize("marker", ["", "NA", "?", "n/a", "NaN", "null", "#N/A"])
def test_usual_missing_markers(marker, clean, read):
    clean.iloc[[0, 5, 71]] = np.nan
    table = read(save(clean, na_rep=marker))
    assert_frame_equal(table.frame, clean)
    assert table.notes == []


@pytest.mark.parametrize("missing", [-200, -200.0, "-200", ["-200,0"], [-999, -200]])
def test_missing_option(missing, clean, read):
    clean.iloc[[3, 4], :2] = np.nan
    table = read(save(clean.fillna(-200), sep=";", decimal=","), missing=missing)
    assert_frame_equal(table.frame, clean)


@pytest.mark.parametrize("sep", [",", ";", "\t"])
def test_no_time_column(sep, clean, read):
    table = read("A title\n" + clean.to_csv(index=False, sep=sep) + f"9.5{sep}1.5{sep}Total\n")
    assert_frame_equal(table.frame, clean.reset_index(drop=True))
    assert isinstance(table.frame.index, pd.RangeIndex)
    assert table.step is None


def test_no_header(clean, read):
    expected = clean.set_axis(["column_2", "column_3", "column_4"], axis="columns")
    assert_frame_equal(read(clean.to_csv(header=False)).frame, expected)
    assert_frame_equal(read("Title\n" + clean.to_csv(header=False)).frame, expected)


@pytest.mark.parametrize(
    "text", ["v\n1.5\n2\n-3.25\n", "v\n1,5\n2\n-3,25\n", "My data\nv\n1.5\n2\n-3.25"]
)
def test_one_column(text, read):
    assert read(text).frame.to_dict("list") == {"v": [1.5, 2, -3.25]}


@pytest.mark.parametrize(
    ("header", "names"),
    [("time,101,102", ["101", "102"]), (",a,b", ["a", "b"]), ("t,V,A", ["V", "A"])],
)
@pytest.mark.parametrize("title", ["", "Title\n", "Site,north,\n"])
def test_headers_that_hardly_look_like_one(title, header, names, read):
    rows = "".join(f"2024-01-{day:02},{day}.5,7\n" for day in range(1, 9))
    frame = read(f"{title}{header}\n{rows}").frame
    assert (list(frame), len(frame)) == (names, 8)


def test_a_quoted_cell_may_span_lines(clean, read):
    clean.iloc[4, 2] = "first, second\nthird"
    assert_frame_equal(read(save(clean)).frame, clean)


def test_values_are_not_mistaken_for_time_or_row_numbers(read):
    rows = "".join(f"{20.5 + i % 3},{i},{2000 + i // 9},{i % 12 + 1}\n" for i in range(30))
    assert list(read("T,count,year,id\n" + rows).frame) == ["T", "count", "year", "id"]


def test_a_second_clock_is_not_the_time_of_day(read):
    rows = "".join(f"2024-01-{day:02},07:{50 - day},{day}\n" for day in range(1, 9))
    frame = read("date,sunrise,v\n" + rows).frame
    assert list(frame) == ["sunrise", "v"]
    assert frame.index[0] == pd.Timestamp("2024-01-01")


@pytest.mark.parametrize("columns", [["load"], ["load", "temp"]])
@pytest.mark.parametrize("sep", [",", "\t"])
def test_an_empty_row_without_a_time_is_a_missing_row(columns, sep, clean, read):
    expected = clean[columns].reset_index(drop=True)
    expected.iloc[[0, 5, 6, 71]] = np.nan
    text = insert(expected.to_csv(index=False, sep=sep), 9, "", "  ") + "\n\n"
    assert_frame_equal(read(text).frame, expected)


def test_a_spreadsheets_padding_is_no_gap(read):
    assert len(read("a,b\n1.5,2\n2.5,3\n" + ",\n" * 9).frame) == 2


def test_the_widest_table(read):
    def wide(width):
        return "\n".join(
            [",".join(f"f{i}" for i in range(width)), *["1.5," * (width - 1) + "2"] * 3]
        )

    assert read(wide(2000)).frame.shape == (3, 2000)
    for options in ({}, {"delimiter": ","}):
        with pytest.raises(TableError, match="at most 10,000 columns, but this one has 50,000"):
            read(wide(50_000), **options)
