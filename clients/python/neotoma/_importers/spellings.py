"""Numbers and dates as people write them, rewritten in the plain spelling.

Some can be read in two ways: 1.234, or 03/04/2026. So each function returns every reading, by the
convention that gives it, and leaves the choice to the caller.
"""

import re
from contextlib import suppress
from datetime import date, datetime, tzinfo

from neotoma.errors import excerpt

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


def number_readings(text: str) -> Readings:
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


def split_time(text: str) -> tuple[str, re.Match[str] | None]:
    """The day's text, and the time of day if there is one."""
    tidy = " ".join(text.lower().split())
    clock = _CLOCK.search(tidy)
    return (tidy[: clock.start()] if clock else tidy), clock


def day_readings(text: str, *, short_years: bool = False) -> Readings:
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


def is_midnight(clock: re.Match[str]) -> bool:
    """Spreadsheets add this time to dates."""
    seconds = float((clock["second"] or "0").replace(",", "."))
    return not (clock["zone"] or _hour(clock) or int(clock["minute"]) or seconds)


def plain_timestamp(day: str, clock: re.Match[str] | None, zone: tzinfo | None) -> str:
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
