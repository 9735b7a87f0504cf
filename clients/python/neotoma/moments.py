"""Moments to read at, and ranges of time. A day alone is that whole day in UTC."""

from datetime import UTC, date, datetime, time, timedelta
from typing import TypeAlias

from neotoma.errors import invalid
from neotoma.v1.history_service_pb2 import TimeRange
from neotoma.v1.snapshot_pb2 import AsOf
from neotoma.values import checked_integer, set_time

# A position in the log, a time, or the end of a day.
Moment: TypeAlias = int | date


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
        bound = end + timedelta(days=1) if _is_day(end) else end
        set_time(span.end, _at(bound, time.min), fields[1])
    return span


def _at(moment: date, time_of_day: time) -> date:
    return datetime.combine(moment, time_of_day, UTC) if _is_day(moment) else moment


def _is_day(moment: object) -> bool:
    return isinstance(moment, date) and not isinstance(moment, datetime)
