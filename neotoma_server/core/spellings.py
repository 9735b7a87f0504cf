"""Numbers and times that were stored as text.

The patterns are written in what Python's and Postgres's expressions have in common, and match only
what both can convert without an error. They apply to a comparable text, family and all.
"""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import StrEnum

from neotoma_server.core.values import TEXT_FAMILY


class Spelling(StrEnum):
    NUMBER = "number"
    # A day, or a time with no zone. It is on the calendar of whoever asks.
    LOCAL_TIME = "local"
    ZONED_TIME = "zoned"


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LEAP_YEAR = "[12][0-9](0[48]|[2468][048]|[13579][26])|(1[26]|2[048])00"
_MONTH_AND_DAY = (
    "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
)
_DAY = f"([12][0-9]{{3}}-({_MONTH_AND_DAY})|({_LEAP_YEAR})-02-29)"
_TIME = "[T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,6})?)?"
PATTERNS = {
    Spelling.NUMBER: f"{TEXT_FAMILY}[+-]?([0-9]{{1,100}}([.][0-9]{{1,100}})?|[.][0-9]{{1,100}})",
    Spelling.LOCAL_TIME: f"{TEXT_FAMILY}{_DAY}({_TIME})?",
    Spelling.ZONED_TIME: f"{TEXT_FAMILY}{_DAY}{_TIME}(Z|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)",
}


def compare_spelled(spelling: str, text: str | None, bound: str) -> int | None:
    """-1, 0 or 1, or None if the text is not so spelled. A time's bound is in Unix seconds."""
    if text is None or not re.fullmatch(PATTERNS[Spelling(spelling)], text):
        return None
    if spelling == Spelling.NUMBER:
        return int(Decimal(text[1:]).compare(Decimal(bound)))
    time = datetime.fromisoformat(text[1:])
    time_us = (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return int(Decimal(time_us).scaleb(-6).compare(Decimal(bound)))
