"""What a column's name says about whether it tells several series apart."""

from collections.abc import Iterable

from .names import words
from .time_names import hints_at_time, named_part


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KEYS = _set(
    "id uid uuid key series serie station stations stn site location loc place region regions "
    "geo area zone country nation province county district city town market store shop branch "
    "customer client account household building room plant farm turbine inverter meter sensor "
    "device node host server machine engine unit asset vehicle probe logger channel well buoy "
    "item product sku symbol ticker stock currency entity subject participant patient user "
    "variable parameter metric indicator element standort land bundesland stationid deviceid "
    "sensorid userid group"
)
_SUFFIXES = _set("name code no nr nbr num number")
_CALENDAR = _set(
    "weekday dow wday dayofweek weekend holiday season slot sp hh halfhour ms millisecond "
    "hours days wochentag"
)
_CATEGORIES = _set(
    "label labels class target activity action status mode phase stage shift regime condition "
    "conditions weather wind direction dir wd cbwd flag quality event tariff split"
)
_STATES = _set(
    "on off yes no true false idle run running stop stopped standby fault error ok normal alarm "
    "active inactive heating cooling warmup startup shutdown maintenance failure broken working "
    "open closed low medium high day night am pm peak offpeak up down calm n ne e se s sw w nw nne "
    "ene ese sse ssw wsw wnw nnw mon tue wed thu fri sat sun monday tuesday wednesday thursday "
    "friday saturday sunday winter spring summer autumn fall q1 q2 q3 q4 mo di mi do fr sa so "
    "montag dienstag mittwoch donnerstag freitag samstag sonntag"
)


def is_key_name(name: str) -> bool:
    """Whether a column is named after what a series is measured on.

    >>> [is_key_name(name) for name in ("Station ID", "AreaName", "room_temp", "weather_id")]
    [True, True, False, False]
    """
    parts = words(name)
    while len(parts) > 1 and parts[-1] in _SUFFIXES:
        parts.pop()
    return bool(parts) and parts[-1] in _KEYS and (_CATEGORIES | {"state"}).isdisjoint(parts)


def is_calendar_name(name: str) -> bool:
    """Whether a column is named after a part of the calendar or the clock."""
    is_part = any(
        named_part(name, part) for part in ("month", "day_of_year", "hour", "minute", "second")
    )
    is_word = hints_at_time(name) or not _CALENDAR.isdisjoint(words(name))
    return is_part or (is_word and not is_key_name(name))


def is_category(name: str, values: Iterable[object]) -> bool:
    """Whether a column's name, or most of its values, are those of a state of one series."""
    states = [value.casefold() in _STATES for value in values if isinstance(value, str)]
    parts = set(words(name))
    is_state = "state" in parts and not parts.isdisjoint(_KEYS | {"operating", "system"})
    return is_state or 2 * sum(states) > len(states) or not parts.isdisjoint(_CATEGORIES)
