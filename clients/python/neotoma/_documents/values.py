"""Typed text and JSON to values and times, by a field's settings.

Only plain spellings are read here: 1234.5, 2026-05-01, 2026-05-01T09:30:00Z. A function that is
given the name of an option refuses with a NeotomaError about that option. The others raise
ValueError with a sentence for the user, and their caller says where the fault is.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NoReturn

from neotoma._documents.times import Clock
from neotoma._protocol.errors import excerpt, invalid
from neotoma._protocol.limits import MAX_DECIMAL_CHARACTERS

if TYPE_CHECKING:
    from neotoma._client.field_settings import Settings
    from neotoma._client.values import Reference

NUMERIC_TYPES = ("integer", "decimal", "number")
TIME_TYPES = ("date", "timestamp", "date_or_timestamp")

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_JSON_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[][{}]', re.DOTALL)
_JSON_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"|NaN|-?Infinity', re.DOTALL)
# Well above what can be stored, and well below where Python's recursion gives out.
_MAX_JSON_DEPTH = 100
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_TYPES_BY_STRATEGY = {"union": "list", "map": "map"}


def type_of(settings: Settings) -> str:
    """The field's type, or "" if it takes any kind of value."""
    name: str = settings.get("type") or _TYPES_BY_STRATEGY.get(settings.get("strategy", ""), "")
    return name


def element_settings(settings: Settings) -> Settings:
    return {"type": settings.get("element_type")}


def from_text(text: str, settings: Settings) -> Any:
    """A list is a JSON array or else one element, a map is a JSON object, untyped text is text."""
    field_type = type_of(settings)
    if field_type == "map" or (field_type == "list" and text.lstrip().startswith("[")):
        return from_json(text, settings)
    if field_type == "list":
        return [from_text(text, element_settings(settings))]
    parse = _PARSERS.get(field_type)
    return parse(text.strip()) if parse else text


def from_json(text: str, settings: Settings) -> Any:
    return conformed(parse_json(text), settings)


def parse_json(text: str) -> Any:
    """Integers and decimals stay exact. NaN and repeated keys are refused."""
    _check_depth(text)

    def refuse_constant(name: str) -> NoReturn:
        # The parser does not say where it is, and a large file needs that.
        first = next(token for token in _JSON_STRING_OR_CONSTANT.finditer(text) if token[0] == name)
        raise json.JSONDecodeError(f"{name} is not a finite number", text, first.start())

    try:
        return json.loads(
            text,
            parse_float=_decimal,
            parse_int=_integer,
            parse_constant=refuse_constant,
            object_pairs_hook=_without_repeats,
        )
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"{excerpt(text)} is not JSON: {error.msg} at {place}.") from None


def conformed(value: Any, settings: Settings) -> Any:
    """Give parsed JSON the kinds that JSON lacks. A value of a wrong kind is left to the server."""
    field_type = type_of(settings)
    if isinstance(value, list):
        return [conformed(element, element_settings(settings)) for element in value]
    if isinstance(value, dict):
        return {key: conformed(entry, element_settings(settings)) for key, entry in value.items()}
    if isinstance(value, str) and field_type in (*TIME_TYPES, "decimal", "reference"):
        return from_text(value, settings)
    if isinstance(value, Decimal) and field_type == "number":
        return _double_if_exact(value)
    return value


def to_store(value: Any, settings: Settings, *, by_model: bool = False) -> Any:
    """As `conformed`, but also reads "5" or 5.0 as an integer, "yes" as true, and so on.

    JavaScript would round a long number, so any declared type may come as text. This only mends
    what the server would refuse. Conditions may have to name a value of the wrong kind, so
    they use `conformed`. A removal is read both ways.

    A model's JSON is read more freely still. Text for a set or map that has no declared type is
    read as one, an integer for text is its digits, and an untyped 1.5 is a double, because a
    decimal would read back as text. What cannot be read is refused here, in words that quote it,
    rather than by the server.
    """
    field_type = type_of(settings) if by_model else settings.get("type")
    if isinstance(value, list):
        element = element_settings(settings)
        return [to_store(each, element, by_model=by_model) for each in value]
    if isinstance(value, dict):
        element = element_settings(settings)
        return {key: to_store(each, element, by_model=by_model) for key, each in value.items()}
    if by_model and field_type == "text" and type(value) is int:
        return str(value)
    is_decimal = isinstance(value, Decimal)
    if (isinstance(value, str) and field_type) or (is_decimal and field_type == "integer"):
        try:
            return from_text(str(value), settings)
        except ValueError:
            if by_model:
                raise
    if by_model and is_decimal and not field_type and repr(float(value)) == str(value):
        return float(value)
    return conformed(value, settings)


def parse_time(text: str) -> date | datetime:
    """ISO 8601: a day, or a time with its zone."""
    try:
        if len(text) <= len("2026-05-01"):
            return date.fromisoformat(text)
        moment = datetime.fromisoformat(text)
    except ValueError:
        examples = "2026-05-01 or 2026-05-01T09:30:00Z"
        raise ValueError(f"{excerpt(text)} is not a date or time such as {examples}.") from None
    if moment.tzinfo is None:
        raise ValueError(f"{excerpt(text)} has no time zone. Add Z or an offset such as +02:00.")
    return moment


def time_or_day(text: str | None, option: str, clock: Clock | None = None) -> date | None:
    """It may be relative, as `1h` and `yesterday` are."""
    try:
        return None if text is None else (clock or Clock()).read(text) or parse_time(text)
    except ValueError as error:
        raise invalid(option, str(error)) from None


def position_or_time(
    text: str | None, option: str, clock: Clock | None = None
) -> int | date | None:
    if text is not None and text.isascii() and text.isdigit() and len(text) < 20:
        return int(text)
    return time_or_day(text, option, clock)


def observed_time(text: str | None, option: str = "--observed-at") -> datetime | None:
    """A day alone means its start."""
    parsed = time_or_day(text, option)
    if parsed is None or isinstance(parsed, datetime):
        return parsed
    return datetime.combine(parsed, time(), getattr(parsed, "zone", UTC))


def _check_depth(text: str) -> None:
    if text.count("[") + text.count("{") <= _MAX_JSON_DEPTH:
        return
    depth = 0
    for token in _JSON_STRING_OR_BRACKET.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if depth > _MAX_JSON_DEPTH:
            raise ValueError("The JSON is nested too deep.")


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"{excerpt(text)} is not true or false.")
    return _BOOLEANS[text.lower()]


def _decimal(text: str) -> Decimal:
    if len(text) > MAX_DECIMAL_CHARACTERS or not _NUMBER.fullmatch(text):
        raise ValueError(f"{excerpt(text)} is not a finite number such as 1234.5.")
    return Decimal(text)


def _integer(text: str) -> int:
    number = _decimal(text)
    if number != number.to_integral_value():
        raise ValueError(f"{excerpt(text)} is not a whole number.")
    return int(number)


def _number(text: str) -> int | float | Decimal:
    number = _decimal(text)
    if text.lstrip("+-").isdigit() and abs(number) < 2**63:
        return int(number)
    return _double_if_exact(number)


def _double_if_exact(number: Decimal) -> float | Decimal:
    """A double, unless it would read back as another number."""
    double = float(number)
    return double if math.isfinite(double) and Decimal(repr(double)) == number else number


def _date(text: str) -> date:
    if isinstance(day := parse_time(text), datetime):
        raise ValueError(f"{excerpt(text)} has a time of day, but the field holds dates.")
    return day


def _timestamp(text: str) -> datetime:
    if not isinstance(moment := parse_time(text), datetime):
        raise ValueError(f"{excerpt(text)} has no time of day, as in 2026-05-01T09:30:00Z.")
    return moment


def _reference(text: str) -> Reference | str:
    from neotoma._client.values import ENTITY_ID, Reference

    return Reference(text) if ENTITY_ID.fullmatch(text) else text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"The JSON has the key {excerpt(key)} twice.")
        entries[key] = value
    return entries


_PARSERS: dict[str, Callable[[str], Any]] = {
    "boolean": _boolean,
    "integer": _integer,
    "decimal": _decimal,
    "number": _number,
    "date": _date,
    "timestamp": _timestamp,
    "date_or_timestamp": parse_time,
    "reference": _reference,
}
