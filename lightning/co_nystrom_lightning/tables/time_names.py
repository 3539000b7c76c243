"""What a column's name says about time."""

import re

from .names import fold, words

_TIME_NAME = re.compile(
    r"(.*[ _.])?(date|time|date_?time|time_?stamp|epoch|unix(time)?|datum|zeit|uhrzeit|fecha|hora)"
    r"([ _.(\[].*)?|t|ts|ds|dt|utc"
)
_PARTS = {
    "year": "year yr yyyy yy jahr année annee año ano anno år jaar",
    "quarter": "quarter qtr q quartal trimestre",
    "month": "month mon mo mm mnth monat mois mes mese maand",
    "week": "week wk ww epiweek isoweek weekyear weekofyear woche kw kalenderwoche semaine semana",
    "day": "day dd dy daymonth tag jour día dia giorno dag",
    "day_of_year": "doy jday yday dayyear dayofyear julian julianday",
    "hour": "hour hr hh he hourending hourbeginning stunde heure ora uur godzina",
    "hhmm": "hhmm hrmn hourminute hourmin",
    "minute": "minute min mn mi mm",
    "second": "second sec ss",
}
_IDLE_WORDS = {"calendar", "epi", "iso", "mmwr", "no", "nr", "num", "number", "of", "the"}
_IDLE_WORDS |= {"local", "lst", "rtm", "utc"}
_DATE_WORD = re.compile(
    r".*(date|datum)|datenum|fecha|(year|yr|yyyy|yy)(mm|mo|mon|month|ww|week|dd|qtr)*|ym"
)
# Within a longer name, q is a flow and mm a length.
_DATE_PARTS = {
    word
    for part in ("year", "quarter", "month", "week", "day")
    for word in _PARTS[part].split()
    if len(word) > 2 and word != "tag"
}
_TIME_WORD = re.compile(
    r".*(time|timestamp|zeit)|periode?|zeitraum|interval|mtu|when|hour|clock|m?jd"
)
_COUNTS = {"step", "timestep", "cycle", "frame", "sample", "tick", "index", "idx"}
_STARTS = {"start", "begin", "beginning", "from", "open", "von", "anfang", "beginn", "début"}
_ENDS = {"end", "ending", "to", "until", "till", "stop", "close", "bis", "ende", "fin"}


def is_time_name(name: str) -> bool:
    """Whether a name says outright that its column holds the time."""
    return bool(_TIME_NAME.fullmatch(fold(name)))


def hints_at_date(name: str) -> bool:
    """Whether a name has a word such as date, year or week."""
    return any(word in _DATE_PARTS or _DATE_WORD.fullmatch(word) for word in words(name))


def hints_at_hour(name: str) -> bool:
    """Whether a name has a word for the hour, as OPR_HR does."""
    return any(named_part(word, "hour") for word in words(name))


def hints_at_time(name: str) -> bool:
    """Whether a name has any word for a time. The cells must bear it out."""
    return is_time_name(name) or hints_at_date(name) or any(map(_TIME_WORD.fullmatch, words(name)))


def counts_time(name: str) -> bool:
    """Whether a name has a word for a time, or for a count of steps."""
    return hints_at_time(name) or not _COUNTS.isdisjoint(words(name))


def named_part(name: str, part: str) -> bool:
    """Whether a column is named after a part of the time.

    >>> named_part("MMWR WEEK", "week"), named_part("Day of year", "day")
    (True, False)
    """
    return "".join(word for word in words(name) if word not in _IDLE_WORDS) in _PARTS[part].split()


def is_start(name: str) -> bool:
    """Whether a column is named as the start of an interval."""
    return not _STARTS.isdisjoint(words(name))


def is_end(name: str) -> bool:
    """Whether a column is named as the end of an interval."""
    return not _ENDS.isdisjoint(words(name)) and not is_start(name)
