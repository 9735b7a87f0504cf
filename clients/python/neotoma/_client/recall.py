"""Recall, and the record of a key's briefings.

A read leaves no trace on the server, so the client remembers where each key's last two briefings
ended: one small file for each instance, space and key. Two, so that a briefing that is repeated
before anything has changed can start from the same place, and read the same.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from hashlib import sha256
from pathlib import Path

from neotoma._client.connection import Session, write_pin
from neotoma._client.steps import Method, Operation, Work, exchange, handshake
from neotoma._client.values import (
    checked_flag,
    checked_integer,
    checked_text,
    checked_texts,
    set_time,
    time_range,
)
from neotoma.v1.recall_service_pb2 import RecallRequest, RecallResponse

DEFAULT_TOKENS = 1500

_RECALL = Method("RecallService/Recall", RecallResponse)
_LEAST_TOKENS, _MOST_TOKENS = 100, 20_000
log = logging.getLogger("neotoma")


@dataclass(frozen=True, slots=True)
class Recall:
    """`text` is for a model, and `summary` is one line for a person. `cursor` can be a `since`."""

    text: str
    entity_ids: list[str]
    cursor: str
    summary: str


def recall(
    session: Session,
    text: str = "",
    *,
    about: str | Iterable[str] = (),
    since: date | str | None = None,
    max_tokens: int = DEFAULT_TOKENS,
    only_relevant: bool = False,
    now: datetime | None = None,
) -> Operation[Recall]:
    """What a model should know of some words or entities, or of the time `since`, as text.

    `since` is a time, a day or a cursor. With no question at all, it is a briefing, whose changes
    are those since this key's last one. `only_relevant` is for text that is no question, such as a
    prompt: the result is empty unless the text is plainly about something that is stored.
    `now` says what day it is, and in which time zone; by default, UTC.
    """
    request = request_for(session, text, about, since, max_tokens, only_relevant, now)
    if request.text.strip() or request.about or only_relevant or since is not None:
        return (yield from ask(session, request))
    if not session.instance_id:
        yield from handshake(session)
    path = _briefings_path(session)
    earlier: list[str] = yield Work(partial(_read_briefings, path))
    request.briefing_cursors.extend(earlier)
    briefing = yield from ask(session, request)
    if [briefing.cursor] != earlier[-1:]:
        yield Work(partial(_write_briefings, path, [*earlier[-1:], briefing.cursor]))
    return briefing


def request_for(
    session: Session,
    text: str,
    about: str | Iterable[str],
    since: date | str | None,
    max_tokens: int,
    only_relevant: bool = False,
    now: datetime | None = None,
) -> RecallRequest:
    request = RecallRequest(
        space=session.space,
        text=checked_text(text or "", "text"),
        about=checked_texts(about or (), "about"),
        max_tokens=checked_integer(max_tokens, "max_tokens", _LEAST_TOKENS, _MOST_TOKENS),
        only_relevant=checked_flag(only_relevant, "only_relevant"),
    )
    now = datetime.now(UTC) if now is None else now
    set_time(request.now, now, "now")
    request.utc_offset_minutes = (
        int(offset.total_seconds() / 60) if (offset := now.utcoffset()) else 0
    )
    if isinstance(since, str):
        request.since_cursor = checked_text(since, "since")
    elif span := time_range(since, None, ("since", "")):
        request.since_time.CopyFrom(span.start)
    return request


def ask(session: Session, request: RecallRequest) -> Operation[Recall]:
    response = yield from exchange(session, _RECALL, request)
    return Recall(response.text, response.entity_ids[:], response.cursor, response.summary)


def _briefings_path(session: Session) -> Path:
    whose = f"{session.instance_id} {session.space} {session.key.public_key.hex()}"
    return session.data_dir / "briefings" / sha256(whose.encode()).hexdigest()[:32]


def _read_briefings(path: Path) -> list[str]:
    """The server passes over whatever is not a cursor of its log."""
    with suppress(OSError):
        return path.read_text("ascii", errors="ignore")[:200].split()[-2:]
    return []


def _write_briefings(path: Path, cursors: list[str]) -> None:
    try:
        write_pin(path, " ".join(cursors))
    except OSError as error:  # The next briefing then repeats some of this one.
        log.info("Cannot remember the briefing in %s: %s", path, error.strerror)
