"""Watching the log, and subscriptions.

A broken stream resumes from its cursor, so no event is missed or repeated. A subscription is a
named scope: the server keeps the name, and each consumer keeps its own cursor.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

from neotoma._client.access import whoami
from neotoma._client.connection import Session, log
from neotoma._client.consumers import Consumer, consume
from neotoma._client.entities import KINDS, TIERS
from neotoma._client.steps import (
    Method,
    Operation,
    Page,
    Receive,
    exchange,
    is_transient,
    jittered,
    pages,
)
from neotoma._client.values import Words, checked_flag, checked_text, checked_texts, from_time
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._protocol.keys import KEY_NAME, KEY_NAME_RULE
from neotoma.v1 import event_pb2
from neotoma.v1 import event_service_pb2 as service
from neotoma.v1.event_service_pb2 import WatchRequest, WatchResponse

T = TypeVar("T")

_REFERENCE_CHANGES = Words(event_pb2.ReferenceChange.DESCRIPTOR)
WATCH = Method("EventService/Watch", WatchResponse, streams=True)
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_MENDED_BY_A_NEW_TOKEN = ("TOKEN_EXPIRED", "TOKEN_TOO_LONG_LIVED")

_CREATE_SUBSCRIPTION = Method("EventService/CreateSubscription", service.CreateSubscriptionResponse)
_LIST_SUBSCRIPTIONS = Method("EventService/ListSubscriptions", service.ListSubscriptionsResponse)
_DELETE_SUBSCRIPTION = Method("EventService/DeleteSubscription", service.DeleteSubscriptionResponse)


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
    # "gained" or "lost": the other entity's field `link_kind` began or ceased to refer to this one.
    reference_change: str | None
    # A revert or an unrevert has taken away all that made the entity exist.
    vanished: bool = False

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
            _REFERENCE_CHANGES[message.reference_change] if message.reference_change else None,
            vanished=message.vanished,
        )


def watch(
    session: Session,
    *,
    types: Iterable[str] = (),
    entities: Iterable[str] = (),
    kinds: Iterable[str] = (),
    subscription: str | None = None,
    start: str | None = None,
    cursor_file: str | Path | None = None,
    timeout: float | None = None,
) -> Operation[Consumer[Event]]:
    """Events from "now", from the "start" of the log, or from just after a cursor.

    The watch is established when this returns: any later write is seen. By default it starts now,
    or where its subscription does. A cursor in `cursor_file` goes before all of these, and a watch
    by subscription always has such a file. `timeout` bounds each wait for an event, in seconds.
    """
    scope = scope_of(types, entities, kinds)
    request = WatchRequest(space=session.space, scope=scope)
    names = {*scope.entity_types, *scope.entity_ids, *(f"kind {KINDS[k]}" for k in scope.kinds)}
    follows = ", ".join(sorted(names)) or "every event"
    if subscription is not None:
        if names:
            raise invalid("subscription", "Give a scope or a subscription's name, not both.")
        if not KEY_NAME.fullmatch(checked_text(subscription, "subscription")):
            raise invalid("subscription", f"A subscription's name is {KEY_NAME_RULE}.")
        request.subscription, follows = subscription, f"the subscription {subscription}"
        if cursor_file is None:
            cursor_file = yield from subscription_cursor_path(session, subscription)
    opening = partial(open_events, session, request)
    return (yield from consume(opening, follows, start, cursor_file, timeout))


def subscription_cursor_path(session: Session, name: str) -> Operation[Path]:
    """Named for the agent's first key, so that a daemon keeps its place through a rotation."""
    agent = yield from whoami(session)
    first_key = [*agent.former_keys, agent.public_key][0]
    parts = (session.instance_id, session.space, name, first_key.hex()[:16])
    return session.data_dir / "cursors" / "@".join(quote(part, safe="") for part in parts)


def scope_of(
    types: Iterable[str], entities: Iterable[str], kinds: Iterable[str]
) -> event_pb2.Scope:
    return event_pb2.Scope(
        entity_types=checked_texts(types or (), "types"),
        entity_ids=checked_texts(entities or (), "entities"),
        kinds=[KINDS.number(kind, "kinds") for kind in checked_texts(kinds or (), "kinds")],
    )


def set_start(request: WatchRequest, start: str | None) -> None:
    if start == "start":
        request.from_beginning = True
    elif start == "now":
        request.from_now = True
    elif start is not None:
        request.cursor = start


def open_events(
    session: Session, request: WatchRequest, start: str | None
) -> Operation["EventFeed"]:
    set_start(request, start)
    return EventFeed(session, request, (yield from exchange(session, WATCH, request)))


class EventFeed:
    def __init__(self, session: Session, request: WatchRequest, first: WatchResponse) -> None:
        self._session = session
        self._request = request
        self._arrived: deque[event_pb2.Event] = deque()
        self.cursor = ""  # Never ahead of an event that the caller has yet to take.
        self._is_open = True
        self._accept(first)

    def take(self) -> Event | None:
        if not self._arrived:
            return None
        event = Event.from_message(self._arrived.popleft())
        self.cursor = event.cursor if self._arrived else self._cursor_after_arrived
        return event

    def refill(self) -> Operation[None]:
        if self._is_open and (response := (yield from next_response())) is not None:
            return self._accept(response)
        self._is_open = False
        self._request.cursor = self.cursor
        reopening = partial(exchange, self._session, WATCH, self._request)
        return self._accept((yield from persistently(reopening)))

    def widen(self, entity_id: str, cursor: str) -> None:
        """Go on from the cursor, with one more entity in scope."""
        self._request.scope.entity_ids.append(entity_id)
        self._arrived.clear()
        self.cursor, self._is_open = cursor, False

    def _accept(self, response: WatchResponse) -> None:
        self._is_open = True
        self._arrived.extend(response.events[:])
        self._cursor_after_arrived = response.cursor
        self.arrived_position = response.position
        self._session.saw(response.position)
        if not self._arrived:
            self.cursor = response.cursor


def next_response() -> Operation[Any]:
    """None if the stream has broken, and should be opened again."""
    try:
        if (response := (yield Receive())) is not None:
            return response
    except NeotomaError as error:
        if not may_resume(error) and error.reason not in _MENDED_BY_A_NEW_TOKEN:
            raise
    yield jittered(_FIRST_PAUSE_SECONDS)
    return None


def persistently(attempt: Callable[[], Operation[T]]) -> Operation[T]:
    """Outlasts an outage of any length."""
    pause_seconds = _FIRST_PAUSE_SECONDS
    while True:
        try:
            return (yield from attempt())
        except NeotomaError as error:
            # The server may still be counting the stream that broke.
            if not may_resume(error) and error.reason not in ("TOO_MANY_STREAMS", "RATE_LIMITED"):
                raise
            log.info("The watch is waiting to resume. %s", error.message)
        pause_seconds = min(pause_seconds * 2, _LONGEST_PAUSE_SECONDS)
        yield jittered(pause_seconds)


def may_resume(error: NeotomaError) -> bool:
    return is_transient(error) or error.code == "DEADLINE_EXCEEDED"


@dataclass(frozen=True, slots=True)
class Connection:
    """An open stream. `position` is how far it has been sent, not how far it has handled."""

    key_name: str
    address: str
    connected_at: datetime
    position: int
    positions_behind: int


@dataclass(frozen=True, slots=True)
class Subscription:
    name: str
    types: list[str]
    entities: list[str]
    kinds: list[str]
    start_cursor: str
    created_by: str
    created_at: datetime
    connections: list[Connection]
    connection_count: int
    positions_behind: int

    @classmethod
    def from_message(cls, message: service.Subscription) -> Self:
        connections = [
            Connection(
                c.key_name, c.address, from_time(c.connected_at), c.position, c.positions_behind
            )
            for c in message.connections
        ]
        return cls(
            message.name,
            message.scope.entity_types[:],
            message.scope.entity_ids[:],
            [KINDS[kind] for kind in message.scope.kinds],
            message.start_cursor,
            message.created_by,
            from_time(message.created_at),
            connections,
            message.connection_count,
            message.positions_behind,
        )


def create_subscription(
    session: Session,
    name: str,
    *,
    types: Iterable[str] = (),
    entities: Iterable[str] = (),
    kinds: Iterable[str] = (),
    from_beginning: bool = False,
) -> Operation[Subscription]:
    """Give a scope a name. Creating the same subscription again changes nothing."""
    request = service.CreateSubscriptionRequest(
        space=session.space,
        name=checked_text(name, "name"),
        scope=scope_of(types, entities, kinds),
        from_beginning=checked_flag(from_beginning, "from_beginning"),
    )
    response = yield from exchange(session, _CREATE_SUBSCRIPTION, request)
    return Subscription.from_message(response.subscription)


def list_subscriptions(session: Session, *, page_token: str = "") -> Operation[Page[Subscription]]:
    """In order of name. An admin sees all; anyone else, those that it created."""
    request = service.ListSubscriptionsRequest(space=session.space)
    return pages(
        session,
        _LIST_SUBSCRIPTIONS,
        request,
        lambda page: map(Subscription.from_message, page.subscriptions),
        page_token,
    )


def delete_subscription(session: Session, name: str) -> Operation[None]:
    """End its streams, and forget this key's cursor for it in the data folder."""
    request = service.DeleteSubscriptionRequest(
        space=session.space, name=checked_text(name, "name")
    )
    yield from exchange(session, _DELETE_SUBSCRIPTION, request)
    cursor_file = yield from subscription_cursor_path(session, name)
    with contextlib.suppress(OSError):
        cursor_file.unlink()
