"""Python values, enum words and moments, to and from the wire.

Nothing is rounded, coerced or guessed: an argument of the wrong type is refused, in the shape in
which the server would refuse it. Where a moment or a range is wanted, a day alone is that whole day
in UTC.
"""

import math
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.struct_pb2 import NULL_VALUE
from google.protobuf.timestamp_pb2 import Timestamp

from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.limits import MAX_DECIMAL_CHARACTERS, MAX_NAME_BYTES, MAX_VALUE_DEPTH
from neotoma.v1.history_service_pb2 import TimeRange
from neotoma.v1.snapshot_pb2 import AsOf
from neotoma.v1.value_pb2 import Value

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ENTITY_ID = re.compile(r"[a-z][a-z0-9_]*_[0-9a-f]{32}")
INT64_RANGE = range(-(2**63), 2**63)

# A position in the log, a time, or the end of a day.
Moment: TypeAlias = int | date


@dataclass(frozen=True, slots=True, order=True)
class Reference:
    """A value that points to an entity."""

    entity_id: str

    def __str__(self) -> str:
        return self.entity_id


def set_value(target: Value, value: object, field: str, depth: int = 0) -> None:
    """Fill `target` in place, which spares a copy at each level. Errors name `field`."""
    if isinstance(value, str):
        target.text = checked_text(value, field)
    elif value is None:
        target.null = NULL_VALUE
    elif isinstance(value, bool):
        target.boolean = value
    elif isinstance(value, int):
        if int(value) not in INT64_RANGE:
            raise _refusal(field, "The integer does not fit in 64 bits. Use a Decimal.")
        target.integer = value
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise _refusal(field, f"{value} cannot be stored: numbers must be finite.")
        target.double = value
    elif isinstance(value, Decimal):
        target.decimal = _plain_notation(value, field)
    elif isinstance(value, datetime):
        set_time(target.timestamp, value, field)
    elif isinstance(value, date):
        target.date = value.isoformat()
    elif isinstance(value, Reference):
        target.reference = checked_entity_id(value.entity_id, field, "INVALID_VALUE")
    elif not isinstance(value, list | tuple | Set | Mapping):
        raise _refusal(field, f"A value of type {type(value).__name__} cannot be stored.")
    elif depth >= MAX_VALUE_DEPTH:
        raise invalid(field, f"Nested more than {MAX_VALUE_DEPTH} deep.", "LIMIT_EXCEEDED")
    elif isinstance(value, Mapping):
        target.map.SetInParent()
        for key, entry in value.items():
            set_value(target.map.entries[_map_key(key, field)], entry, field, depth + 1)
    else:
        target.list.SetInParent()
        for element in _in_stable_order(value) if isinstance(value, Set) else value:
            set_value(target.list.values.add(), element, field, depth + 1)


def from_value(value: Value) -> Any:
    match kind := value.WhichOneof("kind"):
        case "text" | "integer" | "boolean" | "double":
            return getattr(value, kind)
        case "null":
            return None
        case "decimal":
            return Decimal(value.decimal)
        case "timestamp":
            return from_time(value.timestamp)
        case "date":
            return date.fromisoformat(value.date)
        case "reference":
            return Reference(value.reference)
        case "list":
            return [from_value(element) for element in value.list.values]
        case "map":
            return from_values(value.map.entries)
    message = "The server sent a kind of value that this client lacks. Upgrade the client."
    raise NeotomaError("UNIMPLEMENTED", "UNKNOWN_FORMAT", message)


def from_values(entries: Mapping[str, Value]) -> dict[str, Any]:
    return {key: from_value(entries[key]) for key in sorted(entries)}


def set_time(target: Timestamp, moment: object, field: str) -> None:
    if not isinstance(moment, datetime):
        raise _refusal(field, f"Expected a datetime, not {type(moment).__name__}.")
    if moment.utcoffset() is None:
        raise _refusal(field, "The time has no zone. Give it one, such as tzinfo=datetime.UTC.")
    try:
        elapsed = moment.astimezone(UTC) - EPOCH
    except OverflowError:
        raise _refusal(field, "In UTC, the time is outside the years 1 to 9999.") from None
    target.seconds = elapsed.days * 86_400 + elapsed.seconds
    target.nanos = elapsed.microseconds * 1000


def from_time(timestamp: Timestamp) -> datetime:
    # Several times faster than Timestamp.ToDatetime.
    return EPOCH + timedelta(0, timestamp.seconds, timestamp.nanos // 1000)


def checked_text(text: object, field: str) -> str:
    if not isinstance(text, str):
        raise _refusal(field, f"Expected text, not {type(text).__name__}.")
    if "\0" in text:
        raise _refusal(field, "Text cannot hold a NUL character.")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise _refusal(field, "The text is not valid Unicode.") from None
    return text


def checked_texts(texts: Any, field: str) -> list[str]:
    """One text counts as a list of one, never as its characters."""
    return [checked_text(text, field) for text in ([texts] if isinstance(texts, str) else texts)]


def checked_entity_id(entity_id: object, field: str, reason: str = "INVALID_REQUEST") -> str:
    text = checked_text(entity_id, field)
    if not ENTITY_ID.fullmatch(text):
        description = f"{excerpt(text)} is not an entity's ID: a type, _ and 32 hex digits."
        raise invalid(field, description, reason)
    return text


def entity_type_of(entity_id: str) -> str:
    return checked_entity_id(entity_id, "entity_id").rpartition("_")[0]


def checked_integer(number: object, field: str, lowest: int, highest: int) -> int:
    if isinstance(number, bool) or not isinstance(number, int) or not lowest <= number <= highest:
        raise invalid(field, f"Expected a whole number from {lowest} to {highest}.")
    return number


def _map_key(key: object, field: str) -> str:
    text = checked_text(key, field)
    if len(text.encode()) > MAX_NAME_BYTES:
        raise _refusal(field, f"A map key may take at most {MAX_NAME_BYTES} bytes.")
    return text


def _plain_notation(number: Decimal, field: str) -> str:
    if not number.is_finite():
        raise _refusal(field, f"{number} cannot be stored: numbers must be finite.")
    # The exponent first, since writing out 1E+999999999 would take a gigabyte.
    if abs(number.adjusted()) <= MAX_DECIMAL_CHARACTERS:
        plain = format(number, "f")
        if len(plain) <= MAX_DECIMAL_CHARACTERS:
            return plain
    raise _refusal(field, f"A decimal may take at most {MAX_DECIMAL_CHARACTERS} characters.")


def _in_stable_order(elements: Set[Any]) -> list[Any]:
    """A set's order varies by process, and a retry from another must send the same content."""
    try:
        return sorted(elements)
    except (TypeError, ArithmeticError):
        return sorted(elements, key=repr)


def _refusal(field: str, description: str) -> NeotomaError:
    return invalid(field, description, "INVALID_VALUE")


class Words(dict[int, str]):
    """An enum's words, by number."""

    def __init__(self, enum: EnumDescriptor, *, upper_case: bool = False) -> None:
        prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
        words = {value.number: value.name.removeprefix(prefix) for value in enum.values}
        super().__init__({n: word if upper_case else word.lower() for n, word in words.items()})

    def __missing__(self, number: int) -> str:
        # A newer server may know values that this client does not.
        return f"unknown_{number}"

    def number(self, word: object, field: str) -> Any:
        known = {name: number for number, name in self.items() if number}
        if not isinstance(word, str) or word not in known:
            raise invalid(field, f"{word!r} is not one of {', '.join(known)}.")
        return known[word]


class ZonedDay(date):
    """A day that begins and ends at a zone's midnights. A plain date does at UTC's."""

    zone: ZoneInfo

    @classmethod
    def of(cls, day: date, zone: ZoneInfo) -> "ZonedDay":
        zoned = cls(day.year, day.month, day.day)
        zoned.zone = zone
        return zoned


def as_of(known_at: Moment | None, valid_at: date | None, field: str = "") -> AsOf | None:
    """None means now. Errors name `field`, or else the clock."""
    if known_at is None and valid_at is None:
        return None
    moment = AsOf()
    if isinstance(known_at, date):
        set_time(moment.known_at_time, _at(known_at, time.max), field or "known_at")
    elif isinstance(known_at, int):
        moment.known_at_position = checked_integer(known_at, field or "known_at", 0, 2**63 - 1)
    elif known_at is not None:
        raise invalid(field or "known_at", "Expected a position, a datetime or a date.")
    if isinstance(valid_at, date):
        set_time(moment.valid_at, _at(valid_at, time.max), field or "valid_at")
    elif valid_at is not None:
        raise invalid(field or "valid_at", "Valid time takes a datetime or a date.")
    return moment


def time_range(start: date | None, end: date | None, fields: tuple[str, str]) -> TimeRange | None:
    """From `start` to just before `end`. A day as the end is included."""
    if start is None and end is None:
        return None
    span = TimeRange()
    if start is not None:
        set_time(span.start, _at(start, time.min), fields[0])
    if end is not None and end != date.max:
        bound = _at(end, time.min) + timedelta(days=1) if _is_day(end) else end
        set_time(span.end, bound, fields[1])
    return span


def _at(moment: date, time_of_day: time) -> date:
    zone = moment.zone if isinstance(moment, ZonedDay) else UTC
    return datetime.combine(moment, time_of_day, zone) if _is_day(moment) else moment


def _is_day(moment: object) -> bool:
    return isinstance(moment, date) and not isinstance(moment, datetime)


def checked_flag(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise invalid(field, "Expected true or false.")
    return value
