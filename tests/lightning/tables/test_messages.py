"""Doubt stops the reader with the flag that settles it, and every loss is noted."""

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from co_nystrom_lightning.tables import TableError, read_table
from co_nystrom_lightning.tables.description import describe

DAYS = "date,v\n" + "".join(f"{day:02}/02/2024,{day}.5\n" for day in range(1, 9))
ISO = "date,a,b\n" + "".join(f"2024-01-{day:02},{day}.5,{day * 3}\n" for day in range(1, 21))


def test_days_or_months_is_not_guessed(read):
    with pytest.raises(TableError, match=r"table.csv.*'01/02/2024'.*line 2.*--date-order"):
        read(DAYS)
    assert read(DAYS, date_order="dmy").frame.index[-1] == pd.Timestamp("2024-02-08")
    assert read(DAYS, date_order="mdy").frame.index[-1] == pd.Timestamp("2024-08-02")


@pytest.mark.parametrize("written", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%y-%m-%d %H:%M"])
def test_the_regular_step_settles_the_date_order(written, read):
    times = pd.date_range("2024-02-01", periods=72, freq="h")
    table = read(pd.DataFrame({"v": 1.5}, index=times).to_csv(date_format=written))
    assert list(table.frame.index) == list(times)
    assert "--date-order" in table.notes[0]


@pytest.mark.parametrize("mark", ".,")
def test_thousands_or_fraction_is_not_guessed(mark, read):
    text = f"a;b\n1{mark}234;7\n2{mark}500;9\n"
    with pytest.raises(TableError, match=rf"'1{mark}234'.*'a'.*line 2.*--decimal"):
        read(text)
    assert read(text, decimal=mark).frame["a"].tolist() == [1.234, 2.5]
    assert read(text, decimal=".,".replace(mark, "")).frame["a"].tolist() == [1234, 2500]


def test_another_column_settles_the_decimal_mark(read):
    assert read("a;b\n1.234;0,5\n2.500;9\n").frame["a"].tolist() == [1234, 2500]


def test_columns_may_differ_in_their_decimal_mark(read):
    assert read("a;b\n1.5;0,5\n2.5;9\n").frame.to_numpy().tolist() == [[1.5, 0.5], [2.5, 9]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        ("date,v\n", {}, "no rows"),
        ("date,v\n2024-01-01,1\n", {}, "no step.*--time none"),
        ("date\n2024-01-01\n2024-01-02\n", {}, "No column holds values"),
        ("date,v\n2024-01-01,1,5\n2024-01-02,2,5\n", {}, "line 2 has 3.*decimal commas"),
        ("a,b\n$5,1\n€5,2\n", {}, "'a' mixes units.*--text"),
        ("a,b\n0.5,1\n50%,2\n", {}, "'0.5' and '50%'"),
        (b"PK\x03\x04abc", {}, "Excel"),
        (bytes(range(128)), {}, "not text"),
        (b"a\n1\n\xe9", {"encoding": "utf-8"}, "line 3.*--encoding"),
        (ISO, {"encoding": "klingon"}, "--encoding klingon"),
        (ISO, {"delimiter": "::"}, "--delimiter"),
        (ISO, {"decimal": "comma"}, "--decimal"),
        (ISO, {"timezone": "Mars/Olympus"}, "--timezone"),
        (ISO, {"step": "15"}, "--step"),
        (ISO, {"step": "1us"}, "grid of"),
        (ISO, {"step": "1h", "time": "none"}, "--step needs a time column"),
        (ISO, {"header": 99}, "--header 99"),
        (ISO, {"time": "when"}, "--time.*'when'.*date, a, b"),
        ("a,b\n1,x\n2,y\n", {"time": "b"}, "'x' on line 2"),
        (DAYS.replace("/02/", "/13/"), {"date_order": "dmy"}, "unreadable.*--date-order"),
    ],
)
def test_refusals(content, options, message, read):
    with pytest.raises(TableError, match=f"table.csv: .*{message}"):
        read(content, **options)


def test_a_path_that_is_no_file(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(TableError, match=path.name):
            read_table(path)


@pytest.mark.parametrize(
    ("row", "values", "note"),
    [
        ("2024-01-05,#DIV/0!,15", [np.nan, 15], "'#DIV/0!', on line 6"),
        ("2024-01-05,inf,15", [np.nan, 15], "'inf', on line 6"),
        ("2024-01-05,5.5", [5.5, np.nan], "Too few cells on line 6"),
        ("2024-01-05,5,5,15", [np.nan, np.nan], "Too many cells on line 6"),
        ('2024-01-05,"5.5,15', [np.nan, np.nan], "quote on line 6"),
        ("sensor restarted", [np.nan, np.nan], "line 6, such as 'sensor restarted'"),
    ],
)
def test_a_bad_row_is_noted_and_harms_no_other(row, values, note, read):
    expected = read(ISO).frame
    expected.iloc[4] = values
    table = read(ISO.replace("2024-01-05,5.5,15", row))
    pd.testing.assert_frame_equal(table.frame, expected)
    assert note in " ".join(table.notes)


def test_a_sentinel_is_kept_but_pointed_out(read):
    table = read(ISO.replace(",5.5,", ",-200,"))
    assert table.frame["a"].min() == -200
    assert "--missing -200" in table.notes[0]
    assert read("v\n" + "\n".join(map(str, range(-200, 0, 5)))).notes[1:] == []


@pytest.mark.parametrize("marker", ["9.9e+37", "-3.4028234663852886e+38"])
def test_an_overflow_is_pointed_out_and_the_advice_works(read, marker):
    text = ISO.replace(",5.5,", f",{marker},")
    assert read(text).notes[0].endswith(f"use --missing {marker}.")
    assert read(text, missing=marker).frame["a"].isna().sum() == 1
    assert read("v\n1e30\n2e30\n4e30\n9e31\n").notes[1:] == []


def test_options_override_the_search(read):
    text = "x:y\nЦена:код:день:час\n1.5:007:2024-01-01:0\n2.5:008:2024-01-01:1\n".encode("cp1251")
    table = read(text, encoding="cp1251", delimiter=":", header=2, text="КОД", time="день,час")
    assert table.frame.to_dict("list") == {"Цена": [1.5, 2.5], "код": ["007", "008"]}
    assert table.step == pd.Timedelta(hours=1)
    assert read("t,v\n0,1\n20,5\n40,2\n", time_unit="ms").step == pd.Timedelta("20ms")


def test_column_names_match_in_any_case(read):
    table = read("Date,Load ,aB,Ab,aB\n2024-01-01,1,2,3,4\n2024-01-02,1,2,3,4\n")
    assert [table.column(name) for name in ("LOAD", "Ab", "ab_2")] == ["Load", "Ab", "aB_2"]
    for name, message in [("x", "Load, aB, Ab"), ("ab", "More than one"), ("date", "left out")]:
        with pytest.raises(TableError, match=message):
            table.column(name)


def test_describe(read):
    console = Console(record=True, width=120)
    console.print(describe(read(ISO.replace("a,b", "[/a],b").replace(",5.5,", ",[bold],"))))
    shown = console.export_text()
    for fact in ("comma", "1D", "2024-01-20", "[/a]", "1.5 to 20.5", "'[bold]'"):
        assert fact in shown
