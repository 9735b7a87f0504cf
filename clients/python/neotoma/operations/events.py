"""Watching the log. A broken stream resumes from its cursor, so no event is missed or repeated."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from neotoma.errors import NeotomaError, invalid
from neotoma.operations.entities import KINDS, TIERS
from neotoma.operations.exchange import exchange, is_transient, jittered
from neotoma.operations.steps import Feed, Method, Operation, Receive
from neotoma.session import Session, log
from neotoma.v1 import event_pb2
from neotoma.v1.event_service_pb2 import WatchRequest, WatchResponse
from neotoma.values import checked_text, checked_texts, from_time

_WATCH = Method("EventService/Watch", WatchResponse, streams=True)
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Event:
    """What one observation did to one entity: IDs and field names, never values."""

    cursor: str
    position: int
    kind: str
    entity_type: str
    entity_id: str
    observation_id: str
    created: bool
    fields_changed: list[str]
    conflicts_opened: list[str]
    conflicts_closed: list[str]
    fields_truncated: bool
    writer: str
    writer_key: bytes
    tier: str
    origin: str
    observed_at: datetime
    recorded_at: datetime
    entities_changed: int
    # A link or a merge is signalled on both of its entities. The target is the one linked to,
    # merged into or unmerged from.
    other_entity_id: str | None
    is_target: bool
    link_kind: str | None

    @classmethod
    def from_message(cls, message: event_pb2.Event) -> Self:
        writer = message.writer
        return cls(
            message.cursor,
            message.position,
            KINDS[message.kind],
            message.entity_type,
            message.entity_id,
            message.observation_id,
            message.created,
            message.fields_changed[:],
            message.conflicts_opened[:],
            message.conflicts_closed[:],
            message.fields_truncated,
            writer.name,
            writer.public_key,
            TIERS[writer.tier],
            writer.origin,
            from_time(message.observed_at),
            from_time(message.recorded_at),
            message.entities_changed,
            message.other_entity_id or None,
            message.is_target,
            message.link_kind or None,
        )


def watch(
    session: Session,
    *,
    types: Iterable[str] = (),
    entities: Iterable[str] = (),
    kinds: Iterable[str] = (),
    start: str = "now",
) -> Operation[Feed[Event]]:
    """Events from "now", from the "start" of the log, or from just after a cursor.

    The watch is established when this returns: any later write is seen.
    """
    scope = event_pb2.Scope(
        entity_types=checked_texts(types or (), "types"),
        entity_ids=checked_texts(entities or (), "entities"),
        kinds=[KINDS.number(kind, "kinds") for kind in checked_texts(kinds or (), "kinds")],
    )
    request = WatchRequest(space=session.space, scope=scope)
    if not checked_text(start, "start"):
        raise invalid("start", 'Expected "now", "start" or a cursor.', "INVALID_CURSOR")
    if start == "start":
        request.from_beginning = True
    elif start != "now":
        request.cursor = start
    return _EventFeed(session, request, (yield from exchange(session, _WATCH, request)))


class _EventFeed:
    def __init__(self, session: Session, request: WatchRequest, first: WatchResponse) -> None:
        self._session = session
        self._request = request
        self._arrived: deque[event_pb2.Event] = deque()
        self.cursor = ""  # Never ahead of an event that the caller has yet to take.
        self._accept(first)

    def take(self) -> Event | None:
        if not self._arrived:
            return None
        event = Event.from_message(self._arrived.popleft())
        self.cursor = event.cursor if self._arrived else self._cursor_after_arrived
        return event

    def refill(self) -> Operation[None]:
        response: WatchResponse | None = None
        try:
            response = yield Receive()
        except NeotomaError as error:
            if not _may_resume(error) and error.reason != "TOKEN_EXPIRED":
                raise
        self._accept(response if response is not None else (yield from self._reconnect()))

    def _reconnect(self) -> Operation[WatchResponse]:
        self._request.cursor = self.cursor
        pause_seconds = _FIRST_PAUSE_SECONDS
        while True:
            yield jittered(pause_seconds)
            try:
                return (yield from exchange(self._session, _WATCH, self._request))
            except NeotomaError as error:
                if not _may_resume(error):
                    raise
                log.info("The watch is waiting to resume. %s", error.message)
            pause_seconds = min(pause_seconds * 2, _LONGEST_PAUSE_SECONDS)

    def _accept(self, response: WatchResponse) -> None:
        self._arrived.extend(response.events[:])
        self._cursor_after_arrived = response.cursor
        if not self._arrived:
            self.cursor = response.cursor


def _may_resume(error: NeotomaError) -> bool:
    return is_transient(error) or error.code == "DEADLINE_EXCEEDED"
