"""Times as people type them: `1h`, `yesterday`, `today Europe/Lisbon`.

A day is in the zone that follows it, or else that of NEOTOMA_TIME_ZONE, or else UTC. These are for
questions and options. A stored value is never relative, so that a retry stores the same.
"""

from __future__ import annotations

import os
import re
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

from neotoma._protocol.errors import excerpt

ZONE_VARIABLE = "NEOTOMA_TIME_ZONE"

_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), timedelta(seconds=1)),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), timedelta(minutes=1)),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), timedelta(hours=1)),
    **dict.fromkeys(("d", "day", "days"), timedelta(days=1)),
    **dict.fromkeys(("w", "week", "weeks"), timedelta(weeks=1)),
}
_SPAN = rf"(?P<count>[0-9]{{1,9}}) ?(?P<unit>{'|'.join(_UNITS)})"
_AGO = re.compile(rf"(now ?- ?|-)?{_SPAN}( ago)?")
_AHEAD = re.compile(rf"(now ?\+ ?|\+|in ){_SPAN}")
_DAY = re.compile(
    rf"(?P<day>(?i:{'|'.join(_DAYS_AHEAD)})|\d{{4}}-\d\d-\d\d)( (?P<zone>UTC|[A-Za-z]+/[\w/+-]+))?",
    re.ASCII,
)
_PINNED = re.compile(r"(?P<token>.*)~(?P<time_us>[0-9]{1,17})")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Clock:
    """The one moment from which a call's relative times count.

    A page token is valid only for the very same query, so the moment travels in it. Give the clock
    the token that came, send its `page_token` to the server, and hand the next one on `carried`.
    """

    def __init__(self, page_token: str = "") -> None:
        pinned = _PINNED.fullmatch(page_token)
        self.page_token = pinned["token"] if pinned else page_token
        self._pinned = _EPOCH + timedelta(microseconds=int(pinned["time_us"])) if pinned else None
        # What each relative time was taken to mean.
        self._readings: dict[str, str] = {}

    @cached_property
    def _now(self) -> datetime:
        return self._pinned or datetime.now(UTC)

    def carried(self, next_page_token: str) -> str:
        if not (next_page_token and self._readings):
            return next_page_token
        return f"{next_page_token}~{(self._now - _EPOCH) // timedelta(microseconds=1)}"

    def notes(self) -> list[str]:
        return [f"{excerpt(text)} is {meant}." for text, meant in self._readings.items()]

    def read(self, text: str) -> date | None:
        """A day in its zone, or a moment relative to now. None if the text is neither."""
        if found := _DAY.fullmatch(text):
            return self._day(text, found["day"].lower(), found["zone"])
        if text.lower() == "now":
            moment = self._now
        elif found := _AGO.fullmatch(text) or _AHEAD.fullmatch(text):
            sign = -1 if found.re is _AGO else 1
            try:
                moment = self._now + sign * int(found["count"]) * _UNITS[found["unit"]]
            except OverflowError:
                raise ValueError(f"{excerpt(text)} is outside the years 1 to 9999.") from None
        else:
            return None
        self._readings[text] = f"{moment:%Y-%m-%dT%H:%M:%SZ}"
        return moment

    def _day(self, text: str, word: str, zone_name: str | None) -> date | None:
        from neotoma._client.values import ZonedDay

        zone = _zone(zone_name or os.environ.get(ZONE_VARIABLE) or "UTC", is_typed=bool(zone_name))
        if word in _DAYS_AHEAD:
            day = self._now.astimezone(zone).date() + timedelta(days=_DAYS_AHEAD[word])
            self._readings[text] = f"{day} in {zone.key}"
        else:
            try:
                day = date.fromisoformat(word)
            except ValueError:
                return None
        return day if zone.key == "UTC" else ZonedDay.of(day, zone)


def _zone(name: str, is_typed: bool) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        source = "" if is_typed else f", in {ZONE_VARIABLE},"
        raise ValueError(
            f"{excerpt(name)}{source} is not a time zone such as Europe/Lisbon."
        ) from None
