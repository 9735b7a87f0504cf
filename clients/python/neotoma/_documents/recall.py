"""What a person or a model typed, as the arguments of `recall`."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime

from neotoma._documents.times import ZONE_VARIABLE
from neotoma._documents.values import time_or_day
from neotoma._protocol.errors import NeotomaError

_CURSOR = re.compile(r"[0-9a-f]{40,}")
# These two have no subject to search for.
_FOR_A_BRIEFING = re.compile(r"what (?:should|do) i (?:need to )?know(?: now| today)?", re.I)
_FOR_CHANGES = re.compile(
    r"what(?:['\u2019]s| has| is)? (?:changed|happened|new)(?: since)? (.{1,40})", re.I
)


def local_now() -> datetime:
    """In the zone in which "today" is meant."""
    return datetime.now(getattr(time_or_day("today", ZONE_VARIABLE), "zone", UTC))


def text_and_since(
    text: str, since: str | None, option: str = "since"
) -> tuple[str, date | str | None]:
    """`since` is a time, a day or a cursor."""
    if since:
        return text, since if _CURSOR.fullmatch(since) else time_or_day(since, option)
    words = " ".join(text.split()).rstrip("?. ")
    if _FOR_A_BRIEFING.fullmatch(words):
        return "", None
    if found := _FOR_CHANGES.fullmatch(words):
        with suppress(NeotomaError):  # As in "what happened to Acme".
            return "", time_or_day(found[1], option)
    return text, None
