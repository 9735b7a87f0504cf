"""Options that name a time, a day or a position in the log."""

from datetime import UTC, date, datetime, time
from typing import Annotated

import typer

from neotoma.errors import invalid

ObservedAt = Annotated[
    str | None, typer.Option(metavar="TIME", help="When it was true. Default: now.")
]
KnownAt = Annotated[
    str | None, typer.Option(metavar="POSITION|TIME", help="As this instance knew it then.")
]
ValidAt = Annotated[
    str | None, typer.Option(metavar="TIME", help="By what had been observed by then.")
]
NewestFirst = Annotated[bool, typer.Option("--newest-first", help="Reverse the order.")]


def time_or_day(text: str | None, option: str) -> date | None:
    from neotoma.conversion import parse_time

    try:
        return None if text is None else parse_time(text)
    except ValueError as error:
        raise invalid(option, str(error)) from None


def position_or_time(text: str | None, option: str) -> int | date | None:
    if text is not None and text.isascii() and text.isdigit() and len(text) < 20:
        return int(text)
    return time_or_day(text, option)


def observed_time(text: str | None, option: str = "--observed-at") -> datetime | None:
    """A day alone means its start in UTC."""
    parsed = time_or_day(text, option)
    if parsed is None or isinstance(parsed, datetime):
        return parsed
    return datetime.combine(parsed, time(), UTC)
