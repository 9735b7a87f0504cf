"""Cells to values: numbers and dates as people write them, and the type that a column suggests.

Some cells can be read in two ways: 1.234, or 03/04/2026. So `_number_readings` and `_day_readings`
give every reading in the plain spelling, by the convention that gives it. `CellReader` chooses
among them for one column, by its field's settings and the conventions that the file shows.

For a new type, `propose_types` gives each column the narrowest type that all its cells fit. Text
loses nothing, so a column that may be one of codes, such as 007 or 1E5, stays text.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any

from neotoma._client.field_settings import Settings
from neotoma._client.values import INT64_RANGE
from neotoma._documents.values import (
    NUMERIC_TYPES,
    TIME_TYPES,
    conformed,
    element_settings,
    from_json,
    from_text,
    type_of,
)
from neotoma._importers.tables import ImportOptions, Parsed, Plain, Unreadable
from neotoma._protocol.errors import excerpt

_REMEMBERED_CELLS = 2048

Readings = dict[str, str]

_GROUP_MARKS = " \u00a0\u202f\u2009'’"
_NUMBERS = {
    mark: re.compile(
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<group>[{other}{_GROUP_MARKS}])(\d{{2,3}}(?P=group))*\d{{3}})"
        rf"(\{mark}(?P<fraction>\d+))?(?P<exponent>[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_SIGNED = re.compile(r"[-−](.+)|(.+)-|\((.+)\)")

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for length in (3, 4, None)
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_DAY_PARTS = re.compile(r"(\w+)[-/., ]+(\w+)[-/., ]+(\w+)\.?|(\d{4})(\d\d)(\d\d)", re.ASCII)
_CLOCK = re.compile(
    r"(?:,? |(?<=\d)t)(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d([.,]\d+)?))?"
    r"( ?(?P<half>[ap])\.?m\.?)?( ?(?P<zone>z|utc|gmt|[+-]\d\d(:?\d\d)?))?$",
    re.ASCII,
)

_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}", re.ASCII)
_CODE = re.compile(r"\+.*|-?0\d.*|.*[eE].*|.*-|\d{16,}|\d+(\s\d+)+|\d+(\.\d+){2,}", re.DOTALL)
_WIDER = {
    frozenset({"integer", "decimal"}): "decimal",
    frozenset({"date", "timestamp"}): "date_or_timestamp",
}
_JSON_TYPES = {bool: "boolean", int: "integer", Decimal: "decimal", list: "list", dict: "map"}


class CellReader:
    """A cell with two readings is settled by an option, or else by the column's other cells.

    If those show no convention, the other columns do: they all add to `seen_in_file`, once
    `survey_file` has shown each its cells.
    """

    def __init__(
        self,
        settings: Settings,
        options: ImportOptions,
        seen_in_file: set[str],
        survey_file: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._options = options
        self._is_list = type_of(settings) == "list"
        self._scalar = element_settings(settings) if self._is_list else settings
        self._type = type_of(self._scalar)
        self._is_numeric = self._type in NUMERIC_TYPES
        self._chosen = options.decimal_mark if self._is_numeric else options.date_order
        self._seen_in_column: set[str] = set()
        self._seen_in_file = seen_in_file
        self._survey_file = survey_file
        self._takes_text = not self._is_list and self._type in ("", "text")
        is_short = self._type in ("boolean", *NUMERIC_TYPES, *TIME_TYPES)
        self._read_text = lru_cache(_REMEMBERED_CELLS if is_short else 0)(self._convert)

    @property
    def needs_survey(self) -> bool:
        return (self._is_numeric or self._type in TIME_TYPES) and not self._chosen

    def survey(self, cell: str) -> None:
        if isinstance(cell, Parsed) and isinstance(cell.value, str):
            cell = cell.value
        if type(cell) is not str or cell.isdigit():  # It is the same under any convention.
            return
        for text in self._elements(cell):
            if len(readings := self._readings(text)) == 1:
                self._seen_in_column.update(readings)
                self._seen_in_file.update(readings)

    def read(self, cell: str) -> Any:
        """Raises ValueError with a sentence for the user."""
        if type(cell) is str:
            return cell if self._takes_text else self._read_cell(cell)
        if isinstance(cell, Unreadable):
            raise ValueError(cell)
        if isinstance(cell, Parsed):
            return self._read_json(cell)
        return self._read_number(cell)

    def _read_cell(self, text: str) -> Any:
        if not self._is_list:
            return self._read_text(text)
        if text.startswith("["):
            return from_json(text, self._settings)
        return list(map(self._read_text, self._elements(text)))

    def _read_number(self, digits: str) -> Any:
        if self._type in TIME_TYPES:
            return self._read_cell(str(digits))
        return from_text(str(digits), self._settings)

    def _read_json(self, cell: Parsed) -> Any:
        """Text is converted as a cell would be, and a scalar becomes text for a field of text."""
        value = cell.value
        if isinstance(value, str):
            if self._takes_text:
                return value
            return self._read_cell(value.strip()) if value.strip() else None
        if isinstance(value, list) and self._is_list:
            elements = [self._read_element(element) for element in value]
            return conformed(elements, self._settings)
        if value is None or isinstance(value, list | dict) or not (self._type or self._is_list):
            return storable(conformed(value, self._settings))
        return self._read_number(cell)

    def _read_element(self, value: Any) -> Any:
        if self._type and isinstance(value, str):
            return self._read_text(value)
        if self._type == "text" and len(text := Parsed(value)):
            return str(text)
        return storable(value)

    def _elements(self, cell: str) -> list[str]:
        separator = self._options.list_separator if self._is_list else None
        return list(filter(None, map(str.strip, cell.split(separator) if separator else [cell])))

    def _convert(self, text: str) -> Any:
        if self._is_numeric and not text.isdigit():
            text = self._choose(text, "a number", "--decimal-mark")
        elif self._type in TIME_TYPES:
            text = self._plain_time(text)
        return from_text(text, self._scalar)

    def _plain_time(self, text: str) -> str:
        day_text, clock = _split_time(text)
        if not self._readings(text) and _day_readings(day_text, short_years=True):
            advice = "Confirm --date-order to read 69 to 99 as 19xx, and the rest as 20xx."
            raise ValueError(f"{excerpt(text)} has a year of two digits. {advice}")
        day = self._choose(text, "a date", "--date-order")
        if self._type == "date":
            if clock and not _is_midnight(clock):
                raise ValueError(f"{excerpt(text)} has a time of day, but the field holds dates.")
            return day
        if self._type == "date_or_timestamp" and not clock:
            return day
        return _plain_timestamp(day, clock, self._options.timezone)

    def _readings(self, text: str) -> Readings:
        if self._is_numeric:
            return _number_readings(text)
        return _day_readings(_split_time(text)[0], short_years=bool(self._chosen))

    def _choose(self, text: str, noun: str, option: str) -> str:
        readings = self._readings(text)
        if not readings:
            raise ValueError(f"{excerpt(text)} is not {noun}.")
        if self._chosen:
            if self._chosen not in readings:
                raise ValueError(f"{excerpt(text)} is not {noun} under {option} {self._chosen}.")
            return readings[self._chosen]
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        self._survey_file()
        seen = self._seen_in_column or self._seen_in_file.intersection(readings)
        if len(seen) == 1:
            return readings[next(iter(seen))]
        choices = " or ".join(f"{plain} ({option} {name})" for name, plain in readings.items())
        raise ValueError(f"{excerpt(text)} may be {choices}. Say which.")


def storable(value: Any) -> Any:
    """JSON's integers have no bound. A decimal holds the larger ones exactly."""
    if isinstance(value, list):
        return list(map(storable, value))
    if isinstance(value, dict):
        return {key: storable(entry) for key, entry in value.items()}
    return Decimal(value) if isinstance(value, int) and value not in INT64_RANGE else value


def _number_readings(text: str) -> Readings:
    """By decimal mark."""
    negative = _SIGNED.fullmatch(text)
    digits = next(filter(None, negative.groups())) if negative else text.removeprefix("+")
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if (parts := pattern.fullmatch(digits)) and (parts["whole"] or parts["fraction"]):
            whole = parts["whole"].replace(parts["group"] or " ", "")
            fraction = f".{parts['fraction']}" if parts["fraction"] else ""
            readings[mark] = f"{'-' if negative else ''}{whole}{fraction}{parts['exponent'] or ''}"
    return readings


def _split_time(text: str) -> tuple[str, re.Match[str] | None]:
    """The day's text, and the time of day if there is one."""
    tidy = " ".join(text.lower().split())
    clock = _CLOCK.search(tidy)
    return (tidy[: clock.start()] if clock else tidy), clock


def _day_readings(text: str, *, short_years: bool = False) -> Readings:
    """By order: "dmy" or "mdy". A day that is plain in either appears under both."""
    found = _DAY_PARTS.fullmatch(re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", text)))
    if not found:
        return {}
    first, second, third = filter(None, found.groups())
    if first.isdigit() and len(first) == 4:
        orders = dict.fromkeys(("dmy", "mdy"), (first, second, third))
    elif first in _MONTHS:
        orders = dict.fromkeys(("dmy", "mdy"), (third, first, second))
    elif second in _MONTHS:
        orders = dict.fromkeys(("dmy", "mdy"), (third, second, first))
    else:
        orders = {"dmy": (third, second, first), "mdy": (third, first, second)}
    readings = {}
    for order, (year, month, day) in orders.items():
        with suppress(ValueError, OverflowError):
            if len(year) == 2 and short_years:
                year = str(int(year) + (1900 if int(year) >= 69 else 2000))  # As POSIX has it.
            if len(year) == 4:
                readings[order] = str(date(int(year), _MONTHS.get(month) or int(month), int(day)))
    return readings


def _is_midnight(clock: re.Match[str]) -> bool:
    """Spreadsheets add this time to dates."""
    seconds = float((clock["second"] or "0").replace(",", "."))
    return not (clock["zone"] or _hour(clock) or int(clock["minute"]) or seconds)


def _plain_timestamp(day: str, clock: re.Match[str] | None, zone: tzinfo | None) -> str:
    """A day without a time is taken at its start."""
    local = day
    if clock:
        local += f"T{_hour(clock):02}:{clock['minute']}:{clock['second'] or '00'}"
        if stated := clock["zone"]:
            return local + ("Z" if stated.isalpha() else stated)
    if zone is None:
        raise ValueError(f"{excerpt(local)} has no time zone. Name one with --timezone.")
    moment = datetime.fromisoformat(local).replace(tzinfo=zone)
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise ValueError(f"The clocks changed around {local} in {zone}. Write its offset.")
    return moment.isoformat()


def _hour(clock: re.Match[str]) -> int:
    hour = int(clock["hour"])
    if not clock["half"] or hour > 12:
        return hour
    return hour % 12 + (12 if clock["half"] == "p" else 0)


def propose_types(
    rows: Iterable[list[str]], fields: Mapping[int, str], key_index: int | None
) -> dict[str, dict[str, str]]:
    """`fields` names the columns to propose for, by index. Returns each field's settings."""
    seen: dict[int, set[str]] = {index: set() for index in fields}
    for cells in rows:
        for index, types in seen.items():
            cell = cells[index] if index < len(cells) else ""
            # Text can hold any cell, but not any JSON value.
            if cell and ("text" not in types or isinstance(cell, Parsed)):
                types.add(_type_of(cell))
    proposal = {}
    for index, types in seen.items():
        chosen = "text" if index == key_index else _widest(types - {""})
        proposal[fields[index]] = {"type": chosen} if chosen else {}
    return proposal


def _widest(types: set[str]) -> str | None:
    if len(types) <= 1:
        return next(iter(types), None)
    if types & {"list", "map"}:
        return None
    return _WIDER.get(frozenset(types), "text")


def _type_of(cell: str) -> str:
    """Empty if the cell suits any."""
    if isinstance(cell, Parsed):
        if isinstance(cell.value, str):
            return (_time_type(cell) or "text") if cell.strip() else ""
        if isinstance(cell.value, int) and cell.value not in INT64_RANGE:
            return "decimal"
        return _JSON_TYPES.get(type(cell.value), "")
    if isinstance(cell, Unreadable):
        return ""
    if _INTEGER.fullmatch(cell):
        return "integer"
    if cell.lower() in ("true", "false", "yes", "no"):
        return "boolean"
    if not _CODE.fullmatch(cell) and (isinstance(cell, Plain) or _number_readings(cell)):
        return "decimal"
    return _time_type(cell) or "text"


def _time_type(text: str) -> str | None:
    if len(text) > 60 or text.isdigit():
        return None
    day, clock = _split_time(text)
    # 1.2.10 is more often a version than a day.
    if not _day_readings(day, short_years=not re.fullmatch(r"[\d. -]+", day)):
        return None
    return "timestamp" if clock and not _is_midnight(clock) else "date"
