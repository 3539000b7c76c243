"""Times as agencies, loggers and spreadsheets write them, in a file and in a live row."""

import json

import numpy as np
import pandas as pd
import pytest

from co_nystrom_lightning.data.features.mappings import MappingReader
from co_nystrom_lightning.tables import TableError
from co_nystrom_lightning.tables.format import TableFormat
from co_nystrom_lightning.tables.live import live_rows

HOURS = pd.date_range("2023-02-27", periods=80, freq="h")
QUARTER_HOURS = pd.date_range("2023-02-27", periods=220, freq="15min")
DAYS = pd.date_range("2019-12-01", periods=110, freq="D")
WEEKS = pd.date_range("2020-10-05", periods=70, freq="7D")
MONTHS = pd.date_range("2021-03-01", periods=40, freq="MS")
QUARTERS = pd.date_range("2015-01-01", periods=30, freq="QS")
YEARS = pd.date_range("1995-01-01", periods=25, freq="YS")
SIXTIES = pd.date_range("1959-01-01", periods=150, freq="MS")
EUROPEAN = "{t:%d.%m.%Y %H:%M} - {end:%d.%m.%Y %H:%M}"

# The times, the header of their columns, and how a row writes them.
FORMS = [
    (HOURS, "MTU", EUROPEAN),
    (HOURS, "Fecha,Hora", "{t:%d/%m/%Y},{t.hour}"),
    (HOURS, "Date,Hour", "{t:%m/%d/%Y},{t.hour}"),
    (HOURS, "OPR_DT,OPR_HR", "{t:%Y-%m-%d},{t.hour}"),
    (HOURS, "TIMESTAMP", "{t:%Y%m%d} {t.hour}:00"),
    (HOURS + pd.Timedelta("30min"), "Year,Month,Day,Hour,Minute", "{t:%Y,%m,%d,%H,%M}"),
    (HOURS, "MTU (CET/CEST)", EUROPEAN),
    (HOURS, "MTU", EUROPEAN + " (CET/CEST)"),
    (HOURS, "MTU", "{t:%d/%m/%Y %H:%M:%S} (CET) - {end:%d/%m/%Y %H:%M:%S} (CET)"),
    (HOURS, "x", "{t:%Y-%m-%dT%H:%M}/{end:%Y-%m-%dT%H:%M}"),
    (HOURS, "x", "{t:%Y-%m-%dT%H:%MZ}/{end:%Y-%m-%dT%H:%MZ}"),
    (HOURS, "x", "{t:%Y-%m-%dT%H:%M}+01:00/PT1H"),
    (HOURS, "x", "{t:%m/%d/%Y %I:%M %p} to {end:%m/%d/%Y %I:%M %p}"),
    (HOURS, "x", "{t:%d.%m.%Y %H:%M}-{end:%d.%m.%Y %H:%M}"),
    (HOURS, "x", "{t:%d.%m.%Y %H:%M} – {end:%H:%M}"),
    (HOURS, "x", "{t:%Y-%m-%d %H:%M}-{end:%H:%M}"),
    (HOURS, "Date,Hours", "{t:%Y-%m-%d},{t:%H} - {end:%H}"),
    (HOURS, "Date,Time", "{t:%Y-%m-%d},{t:%H:%M}-{end:%H:%M}"),
    (HOURS, "Date,Slot", "{t:%Y-%m-%d},{t:%H:%M} - {end:%H:%M}"),
    (HOURS, "end_time,start", "{end},{t}"),
    (HOURS, "Datum von,Datum bis", "{t:%d.%m.%Y %H:%M},{end:%d.%m.%Y %H:%M}"),
    (QUARTER_HOURS, "Datum,Ende,Anfang", "{t:%d.%m.%Y},{end:%H:%M},{t:%H:%M}"),
    (QUARTER_HOURS, "TIMESTAMP_START,TIMESTAMP_END", "{t:%Y%m%d%H%M},{end:%Y%m%d%H%M}"),
    (HOURS + pd.Timedelta("10min"), "time(UTC)", "{t:%Y%m%d:%H%M}"),
    (HOURS, "MESS_DATUM", "{t:%Y%m%d%H}"),
    (HOURS, "MESS_DATUM", "{t:%Y%m%d%H:%M}"),
    (HOURS, "x", "{t:%Y%m%d%H}"),
    (HOURS, "x", "{t:%Y%m%d %H:%M}"),
    (HOURS, "period", "{t:%Y-%m-%dT%H}"),
    (HOURS, "x", "{t:%d%b%Y:%H:%M:%S}"),
    (HOURS, "x", "{t:%Y-%m-%d %H:%M} Europe/Berlin"),
    (HOURS, "YYYYMMDD,HH", "{t:%Y%m%d},{t.hour}"),
    (QUARTER_HOURS, "date,time", "{t:%Y%m%d},{t:%H%M%S}"),
    (HOURS, "YEAR,MO,DY,HR", "{t.year},{t.month},{t.day},{t.hour}"),
    (QUARTER_HOURS, "#YY,MM,DD,hh,mm", "{t:%Y,%m,%d,%H,%M}"),
    (QUARTER_HOURS, "Year,DOY,HHMM", "{t:%Y,%j,%H%M}"),
    (QUARTER_HOURS, "Year,Day,Hour", "{t:%Y,%j,%H%M}"),
    (QUARTER_HOURS, "Year_RTM,Day_RTM,Hour_Minute_RTM", "{t:%Y,%j,%H%M}"),
    (QUARTER_HOURS, "year,Julian day,time", "{t:%Y,%j,%H:%M}"),
    (HOURS, "vuosi,kk,pv,klo", "{t:%Y,%m,%d,%H}"),
    (DAYS, "YEAR,DOY", "{t.year},{t.day_of_year}"),
    (DAYS, "x", "{t:%Y%j}"),
    (DAYS, "date", "{t:%Y-%j}"),
    (DAYS, "x", "{t:%YM%mD%d}"),
    (DAYS, "x", "{t.year}年{t.month}月{t.day}日"),
    (DAYS, "x", "{t:%G-W%V-%u}"),
    (WEEKS, "x", "{t:%G-W%V}"),
    (WEEKS, "x", "{t:%GW%V}"),
    (WEEKS, "year_week", "{t:%G-%V}"),
    (WEEKS, "x", "{t:%G%V}"),
    (WEEKS, "x", "KW {t:%V/%G}"),
    (WEEKS, "YEAR,WEEK", "{t:%G,%V}"),
    (WEEKS, "x", "{t:%Y-%m-%d}/{end:%Y-%m-%d}"),
    (MONTHS, "x", "{t:%Y%m}"),
    (MONTHS[:10], "month", "{t:%Y%m}"),
    (MONTHS, "Date", "{t:%Y.%m}"),
    (MONTHS, "x", "{t:%m.%Y}"),
    (MONTHS, "x", "{t:%b-%y}"),
    (MONTHS, "x", "{t:%y-%b}"),
    (SIXTIES, "Month", "{t:%b-%y}"),
    (SIXTIES[:30], "Month", "{t:%b-%y}"),
    (MONTHS, "x", "{t:%YM%m}"),
    (MONTHS, "x", "{t:%Y-M%m}"),
    (MONTHS, "x", "{t:%Y %b}"),
    (MONTHS, "Year,Month", "{t:%Y,%B}"),
    (MONTHS, "Year,Period", "{t:%Y,M%m}"),
    (MONTHS, "time", "{fraction:.3f}"),
    (MONTHS, "year", "{fraction:.2f}"),
    (MONTHS, "year,month,decimal date", "{t.year},{t.month},{middle:.4f}"),
    (MONTHS, "decimal date", "{middle:.4f}"),
    (QUARTERS, "x", "{t.year} Q{t.quarter}"),
    (QUARTERS, "x", "Q{t.quarter} {t.year}"),
    (QUARTERS, "x", "{t.quarter}Q{t:%y}"),
    (QUARTERS, "quarter", "{t.year}{t.quarter}"),
    (QUARTERS, "Year,Quarter", "{t.year},Q{t.quarter}"),
    (QUARTERS, "time", "{fraction}"),
    (YEARS, "TIME_PERIOD", "{t.year}"),
    (YEARS, "x", "{t.year}/{end:%y}"),
]


def written(times, header, form):
    ends = times.shift(1)
    fractions = times.year + (times.month - 1) / 12
    rows = [
        form.format(t=t, end=end, fraction=fraction, middle=fraction + 1 / 24)
        for t, end, fraction in zip(times, ends, fractions, strict=True)
    ]
    return [f"{header},v", *(f"{row},{i * 7 % 11}.5" for i, row in enumerate(rows))]


@pytest.mark.parametrize(("times", "header", "form"), FORMS, ids=[f"{h} {f}" for _, h, f in FORMS])
def test_form(times, header, form, read):
    lines = written(times, header, form)
    text = "\n".join(lines[:6] + lines[7:]) + "\n"
    table = read(text)
    values = np.arange(len(times)) * 7 % 11 + 0.5
    values[5] = np.nan
    assert list(table.frame) == ["v"]
    assert list(table.frame.index) == list(times)
    np.testing.assert_array_equal(table.frame["v"], values)

    saved = TableFormat.from_dict(json.loads(json.dumps(table.format.to_dict())))
    ticks = times.delete(5).as_unit("us").asi8.tolist()
    assert [row.time for _, row in live_rows([text.encode()], saved, lambda: None)] == ticks
    last = pd.read_csv(table.path).to_dict("records")[-1]
    assert MappingReader(saved, {}).read(last, None).time == ticks[-1]


def test_a_logger_without_a_header(read):
    rows = written(QUARTER_HOURS, "", "101,{t:%Y,%j,%H%M}")[1:]
    assert list(read("\n".join(rows)).frame.index) == list(QUARTER_HOURS)


def test_weeks_of_the_cdc_start_on_sunday(read):
    weeks = [(2014, w) for w in range(40, 54)] + [(2015, w) for w in range(1, 53)] + [(2016, 1)]
    table = read("YEAR,WEEK,ILI\n" + "".join(f"{y},{w},{w % 7}.5\n" for y, w in weeks))
    assert list(table.frame.index) == list(pd.date_range("2014-09-28", "2016-01-03", freq="7D"))


def test_a_named_zone_with_a_row_for_the_skipped_hour(read):
    true = pd.date_range("2023-03-24", "2023-10-31", freq="h", tz="Europe/Berlin")
    rows = [f"{t:%d.%m.%Y %H:%M} - {t:%d.%m.%Y %H}:59,{i}" for i, t in enumerate(true)]
    rows.insert(50, "26.03.2023 02:00 - 26.03.2023 03:00,")
    table = read("\n".join(["MTU (CET/CEST),v", *rows]))
    assert table.frame["v"].tolist() == list(range(len(true)))
    assert table.format.time.timezone == "Europe/Berlin"


def test_a_gap_in_utc_is_no_clock_change(read):
    times = pd.date_range("2024-03-30", periods=72, freq="h").drop("2024-03-31 02:00")
    table = read("time (UTC),v\n" + "".join(f"{t},1\n" for t in times))
    assert table.frame["v"].isna().sum() == 1


@pytest.mark.parametrize(
    ("times", "header", "form"),
    [
        (DAYS, "x", "{t:%b-%d}"),
        (WEEKS, "Week", "{t:%b %d} - {end:%b %d %Y}"),
        (HOURS, "day,hour", "{t.day_of_year},{t.hour}"),
        (DAYS, "x", "{t:%d-%b}"),
        (DAYS, "date", "{t:%y%m%d}"),
        (DAYS, "x", "{t.day} tammikuuta {t.year} {t.month}"),
        (DAYS, "day", "d_{t.day_of_year}"),
        (DAYS, "Month,Day", "{t.month},{t.day}"),
        (MONTHS, "month", "{t:%y%m}"),
        (HOURS, "timestamp", "{t:%y%m%d%H%M}"),
        (HOURS, "x", "{t:%m/%d %H:%M}"),
        (HOURS, "timestamp", "{t.day_of_year} days {t:%H:%M:%S}"),
        (QUARTER_HOURS, "time", "{t:%H%M}"),
    ],
)
def test_an_unread_time_stops(times, header, form, read):
    text = "\n".join(written(times, header, form))
    with pytest.raises(TableError, match=f"'{header.split(',')[0]}'.*looks like a time.*--time"):
        read(text)
    assert len(read(text, time="none").frame) == len(times)


def test_periods_of_several_lengths_stop(read):
    forms = [(YEARS, "{t.year}"), (QUARTERS, "{t.year} Q{t.quarter}"), (MONTHS, "{t:%Y %b}")]
    rows = [row for times, form in forms for row in written(times, "", form)[1:]]
    with pytest.raises(TableError, match=r"several lengths.*'2015 Q1'.*--time"):
        read("\n".join(["Title,CPI", *rows]))


def test_julian_days_stop(read):
    with pytest.raises(TableError, match="'JD', looks like a time"):
        read("JD,v\n" + "".join(f"{t.to_julian_date():.5f},1.5\n" for t in HOURS))


@pytest.mark.parametrize("order", [1, -1])
def test_the_months_of_a_fiscal_year_are_not_sorted(order, read):
    rows = [f"{t.year + (t.month > 9)},{t:%B},1.5" for t in MONTHS[::order]]
    with pytest.raises(TableError, match=r"'Year' stays.*fiscal.*--time"):
        read("\n".join(["Year,Month,v", *rows]))


def test_measurements_are_not_times(read):
    rng, count = np.random.default_rng(0), np.arange(48)
    frame = pd.DataFrame(
        {
            "odometer": 200_001 + count,
            "pressure": rng.integers(200_001, 200_013, 48),
            "monthly sales": rng.integers(1990, 2020, 48),
            "rpm": 2000 + count / 4,
            "serial": 2_000_001 + count,
            "meter reading": 20_230_101 + count,
            "response time": rng.integers(1900, 2100, 48),
            "period": rng.choice(["P1", "P2", "P3"], 48),
            "lap": [f"1:{s:02}" for s in rng.integers(0, 60, 48)],
            "month": rng.integers(1, 13, 48),
        }
    )
    table = read(frame.to_csv(index=False))
    assert (table.step, list(table.frame)) == (None, list(frame))


def test_the_column_after_the_year_is_not_its_day(read):
    table = read("TIME_PERIOD,v\n" + "".join(f"{y},{10 + y % 7}\n" for y in range(1990, 2020)))
    assert (list(table.frame), list(table.frame.index.day_of_year)) == (["v"], [1] * 30)


def test_a_loggers_row_of_units_is_no_header(read):
    head = "TOA5,site,CR1000,1234\nTIMESTAMP,RECORD,BattV,RH\nTS,RN,Volts,%\n,,Min,Smp\n"
    table = read(head + "".join(f"{t},{i + 500},12.5,{i % 9}\n" for i, t in enumerate(HOURS)))
    assert list(table.frame) == ["BattV", "RH"]


def test_a_format_without_the_later_fields_loads(read):
    table = read("date,v\n01/13/68,1\n01/14/68,2\n")
    record = table.format.to_dict()
    kept = ("columns", "date_order", "unit", "timezone", "utc_offset")
    record["time"] = {key: record["time"][key] for key in kept}
    row = MappingReader(TableFormat.from_dict(record), {}).read({"date": "01/15/68", "v": 1}, None)
    assert row.time == pd.Timestamp("2068-01-15").value // 1000
