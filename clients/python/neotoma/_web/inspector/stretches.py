"""A stretch of time, as a page's address holds it, and the chart on which it is chosen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Self

from neotoma._client.activity import Period, Tally
from neotoma._protocol.errors import excerpt, invalid
from neotoma._web.inspector.visit import Visit

_SECOND, _MINUTE, _DAY = timedelta(seconds=1), timedelta(minutes=1), timedelta(days=1)
# As shares of the chart, in percent.
_WIDEST_BAR, _LOWEST_BAR, _HIGHEST_BAR = 5, 2, 96


@dataclass(frozen=True, slots=True)
class Stretch:
    """From `since` to just before `until`. Either end may be open."""

    since: datetime | None = None
    until: datetime | None = None

    @classmethod
    def of(cls, since: str, until: str) -> Self:
        stretch = cls(_moment(since), _moment(until))
        if stretch.since and stretch.until and stretch.since >= stretch.until:
            raise invalid("", "A stretch of time must end after it begins.")
        return stretch

    def __bool__(self) -> bool:
        return bool(self.since or self.until)

    def __str__(self) -> str:
        """In words, to the second at most. The end is rounded up."""
        since, until = self.since, self.until and _rounded_up(self.until)
        if since and until and since.time() == until.time() == time.min:
            last = until - _DAY
            return f"on {_day(since)}" if last == since else f"from {_day(since)} to {_day(last)}"
        has_seconds = any(end and end.second for end in (since, until))
        clock = "%H:%M:%S" if has_seconds else "%H:%M"
        if since and until and since.date() == until.date():
            return f"on {_day(since)}, from {since:{clock}} to {until:{clock}}"
        ends = (("from", since), ("to" if since else "up to", until))
        return " ".join(f"{word} {_day(end)}, {end:{clock}}" for word, end in ends if end)

    def parameters(self, since: str = "since", until: str = "until") -> dict[str, str]:
        return {since: _text(self.since), until: _text(self.until)}

    def in_seconds(self) -> "Stretch":
        """As a browser's control for a time can hold it."""
        since = self.since and self.since.replace(microsecond=0)
        return Stretch(since, self.until and _rounded_up(self.until))

    def up_to_last_of(self, tally: Tally) -> "Stretch":
        """So that a revert takes what the page showed, and not what its writer adds meanwhile."""
        return Stretch(self.since, tally.last_accepted_at + timedelta.resolution)

    def meets(self, period: Period) -> bool:
        return bool(self) and not (
            (self.since and period.until <= self.since)
            or (self.until and period.since >= self.until)
        )

    def widened_to(self, period: Period) -> "Stretch":
        since = self.since and min(self.since, period.since)
        return Stretch(since, self.until and max(self.until, period.until))


@dataclass(frozen=True, slots=True)
class Bar:
    """Its lengths are percentages of the chart, which so fits any width."""

    stretch: Stretch
    tally: Tally
    is_chosen: bool
    # The page on which it is chosen: alone, or with the stretch that it lies outside of.
    address: str
    left: float
    slot_width: float
    width: float
    # From the bottom: each part's name, top and height.
    parts: list[tuple[str, float, float]]


@dataclass(frozen=True, slots=True)
class Chart:
    bars: list[Bar]
    highest_count: int
    # What one bar stands for, and the times at the left, in the middle and at the right.
    unit: str
    ticks: list[str]

    @classmethod
    def of(cls, visit: Visit, periods: Sequence[Period], chosen: Stretch) -> Self:
        highest = max(period.tally.observation_count for period in periods)
        slot_width = 100 / len(periods)

        def bar(index: int, period: Period) -> Bar:
            own, is_chosen = Stretch(period.since, period.until), chosen.meets(period)
            wanted = chosen.widened_to(period) if chosen and not is_chosen else own
            return Bar(
                own,
                period.tally,
                is_chosen,
                visit.changed_url(**wanted.in_seconds().parameters()),
                index * slot_width,
                slot_width,
                min(0.7 * slot_width, _WIDEST_BAR),
                list(_parts(period.tally, highest)),
            )

        length = max(period.until - period.since for period in periods)
        middle = [periods[len(periods) // 2].since] * (len(periods) % 2 == 0)
        moments = [periods[0].since, *middle, periods[-1].until]
        bars = [bar(index, period) for index, period in enumerate(periods)]
        return cls(bars, highest, _in_words(length), list(_ticks(moments, length)))


def _parts(tally: Tally, highest: int) -> Iterator[tuple[str, float, float]]:
    """Even one among thousands is high enough to see."""
    counts = {
        "standing": tally.observation_count - tally.corrected_count - tally.reverted_count,
        "corrected": tally.corrected_count,
        "reverted": tally.reverted_count,
    }
    top = 100.0
    for name, count in counts.items():
        if count:
            height = max(_LOWEST_BAR, _HIGHEST_BAR * count / highest)
            yield name, (top := top - height), height


def _ticks(moments: Sequence[datetime], length: timedelta) -> Iterator[str]:
    """A time has its day only where the one before has another."""
    clock = "%H:%M" if length >= _MINUTE else "%H:%M:%S"
    for before, moment in zip([None, *moments], moments, strict=False):
        if length >= _DAY:
            yield _day(moment)
        elif before and before.date() == moment.date():
            yield f"{moment:{clock}}"
        else:
            yield f"{moment.day} {moment:%b}, {moment:{clock}}"


def _in_words(length: timedelta) -> str:
    units = {"week": 7 * _DAY, "day": _DAY, "hour": 60 * _MINUTE, "minute": _MINUTE}
    name, unit = next(((n, u) for n, u in units.items() if not length % u), ("second", _SECOND))
    count = max(1, round(length / unit))
    return name if count == 1 else f"{count} {name}s"


def _moment(text: str) -> datetime | None:
    """In UTC, unless it names its offset."""
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        _rounded_up(moment)
    except (ValueError, OverflowError):
        raise invalid("", f"{excerpt(text)} is not a time such as 2026-05-01T09:30.") from None
    return moment


def _rounded_up(moment: datetime) -> datetime:
    return moment.replace(microsecond=0) + _SECOND if moment.microsecond else moment


def _text(moment: datetime | None) -> str:
    return moment.replace(tzinfo=None).isoformat() if moment else ""


def _day(moment: datetime) -> str:
    return f"{moment.day} {moment:%b} {moment.year}"
