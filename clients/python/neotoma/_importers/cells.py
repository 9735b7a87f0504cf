"""Cells to values: numbers and dates as people write them, and what stands for no value.

Some cells can be read in two ways: 1.234, or 03/04/2026. So `number_readings` and `_day_readings`
give every reading in the plain spelling, by the convention that gives it. `CellReader` chooses
among them for one column, by its field's settings and the conventions that the file shows.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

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
from neotoma._importers.refusals import UnsettledError
from neotoma._importers.tables import ImportOptions, Parsed, Unreadable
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
_SIGNS = (
    r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪₫₴₦₱฿]|kr\.?|zł|Kč"
    "|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|SGD|HKD|KRW"
)
_CURRENCY = re.compile(
    rf"(?P<before>[-−+(]?)\s?(?P<first>{_SIGNS})\s?(?P<rest>.+)"
    rf"|(?P<number>.*[\d)-])\s?(?P<last>{_SIGNS})(?P<after>[-)]?)"
)

# Each set adds to the one before. NA is a country's code, Nan a name, and "none" may be a key.
_NO_KEY = frozenset({"n/a", "#n/a", "n.a.", "n.a", "-", "--", "---", "–", "—", "?", r"\n"})
_NO_NAME = _NO_KEY | {"none", "(none)", "null", "unknown", "tbd", "not available", "(blank)"}
_NO_VALUE = _NO_NAME | {"na", "nan", "nat", "nil", "0/0/00", "0000-00-00", "0000-00-00 00:00:00"}
_NO_YEAR = re.compile(r"(--|0000-)(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])", re.ASCII)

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


class CellReader:
    """A cell with two readings is settled by an option, or else by the column's other cells.

    If those show no convention, the other columns do: they all add to `seen_in_file`, once
    `survey_file` has shown each its cells.
    """

    def __init__(
        self,
        settings: Settings,
        field: str = "",
        is_naming: bool = False,
        *,
        options: ImportOptions,
        seen_in_file: set[str],
        survey_file: Callable[[], None],
        currencies: Literal["none", "one", "any"],
    ) -> None:
        """`is_naming`: the field identifies an entity, or refers to one."""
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
        # A number, a time or a boolean.
        self.is_short = self._type in ("boolean", *NUMERIC_TYPES, *TIME_TYPES)
        self._read_text = lru_cache(_REMEMBERED_CELLS if self.is_short else 0)(self._convert)
        self._blanks = _NO_VALUE if self.is_short else _placeholders(field) if is_naming else None
        self._currencies = currencies
        self._currency = ""
        # The orders that days with years of two digits point to.
        self._orders_hinted: set[str] = set()
        # An example of each unusual spelling that was read.
        self.respelled: dict[str, str] = {}

    @property
    def takes_lists(self) -> bool:
        return self._is_list or not self._type

    def is_blank(self, cell: str) -> bool:
        """Whether it is a placeholder, such as n/a, in a field that is not for free text."""
        return self._blanks is not None and cell.lower() in self._blanks

    def lacks_year(self, cell: str) -> bool:
        return self._type in TIME_TYPES and bool(_NO_YEAR.fullmatch(cell))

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
            elif not (readings or self._is_numeric):
                short = _day_readings(_split_time(text)[0], short_years=True)
                self._orders_hinted.update(short if len(short) == 1 else ())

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
            text = self._plain_number(text)
        elif self._type in TIME_TYPES:
            text = self._plain_time(text)
        return from_text(text, self._scalar)

    def _plain_number(self, text: str) -> str:
        plain, currency = self._choose(text, "a number"), without_currency(text)[1]
        if currency and self._currencies == "none":
            raise ValueError(f"{excerpt(text)} is not a plain number.")
        self._currency = self._currency or currency
        if currency not in ("", self._currency) and self._currencies == "one":
            problem = f"{excerpt(text)} is in {currency}, but an earlier row is in {self._currency}"
            raise ValueError(f"{problem}, and no column names the currency.")
        is_unusual = {"currency": currency, "sign": text[-1] in "-)", "power": "e" in plain.lower()}
        if spelling := next(filter(is_unusual.get, is_unusual), None):
            number = from_text(plain, {"type": "decimal"})
            self.respelled.setdefault(
                spelling, f"{excerpt(text)} as {excerpt(f'{number:f}')[1:-1]}"
            )
        return plain

    def _plain_time(self, text: str) -> str:
        day_text, clock = _split_time(text)
        if not self._readings(text) and _day_readings(day_text, short_years=True):
            advice = "Confirm --date-order to read 69 to 99 as 19xx, and the rest as 20xx."
            raise self._unsettled(text, f"{excerpt(text)} has a year of two digits. {advice}")
        day = self._choose(text, "a date")
        if self._type == "date":
            if clock and not _is_midnight(clock):
                raise ValueError(f"{excerpt(text)} has a time of day, but the field holds dates.")
            return day
        if self._type == "date_or_timestamp" and not clock:
            return day
        return _plain_timestamp(day, clock, self._options.timezone)

    def _readings(self, text: str) -> Readings:
        if self._is_numeric:
            return number_readings(text)
        return _day_readings(_split_time(text)[0], short_years=bool(self._chosen))

    def _choose(self, text: str, noun: str) -> str:
        readings = self._readings(text)
        option = "--decimal-mark" if self._is_numeric else "--date-order"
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
        raise self._unsettled(text, f"{excerpt(text)} may be {choices}. Say which.")

    def _unsettled(self, text: str, problem: str) -> UnsettledError:
        """Offers the likelier convention, for the user to confirm."""
        if self._is_numeric:
            return UnsettledError(problem, "the decimal mark is a point", decimal_mark=".")
        self._survey_file()
        hinted = self._orders_hinted or self._seen_in_column
        if hinted == {"mdy"} or (not hinted and re.match(r"\d+/\d+/", text)):
            return UnsettledError(problem, "months come before days", date_order="mdy")
        return UnsettledError(problem, "days come before months", date_order="dmy")


def is_placeholder(text: str, field: str = "") -> bool:
    """Whether it stands for no value in that field, or else in a key."""
    return text.lower() in _placeholders(field)


def _placeholders(field: str) -> frozenset[str]:
    return _NO_VALUE if field in ("email", "domain", "amount") else _NO_NAME if field else _NO_KEY


def without_currency(text: str) -> tuple[str, str]:
    """The rest, and the currency's sign or code if there is one."""
    if not (found := _CURRENCY.fullmatch(text)):
        return text, ""
    if found["first"]:
        return found["before"] + found["rest"], found["first"]
    return found["number"] + found["after"], found["last"]


def storable(value: Any) -> Any:
    """JSON's integers have no bound. A decimal holds the larger ones exactly."""
    if isinstance(value, list):
        return list(map(storable, value))
    if isinstance(value, dict):
        return {key: storable(entry) for key, entry in value.items()}
    return Decimal(value) if isinstance(value, int) and value not in INT64_RANGE else value


def number_readings(text: str) -> Readings:
    """By decimal mark."""
    text = without_currency(text)[0]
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
        problem = f"{excerpt(local)} has no time zone. Name one with --timezone."
        raise UnsettledError(problem, "times are in UTC", timezone=UTC)
    moment = datetime.fromisoformat(local).replace(tzinfo=zone)
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise ValueError(f"The clocks changed around {local} in {zone}. Write its offset.")
    return moment.isoformat()


def _hour(clock: re.Match[str]) -> int:
    hour = int(clock["hour"])
    if not clock["half"] or hour > 12:
        return hour
    return hour % 12 + (12 if clock["half"] == "p" else 0)


def time_type(text: str) -> str | None:
    if len(text) > 60 or text.isdigit():
        return None
    day, clock = _split_time(text)
    # 1.2.10 is more often a version than a day.
    if not _day_readings(day, short_years=not re.fullmatch(r"[\d. -]+", day)):
        return None
    return "timestamp" if clock and not _is_midnight(clock) else "date"
