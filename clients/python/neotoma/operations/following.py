"""Following a thread or an inbox: its backlog from a list, then the rest from a watch.

One read gives the log's cursor and the newest message up to it. The backlog ends with that
message, however much its later pages have grown, and the watch starts at that cursor. So the two
meet with no gap and no overlap. While a backlog lasts, a cursor also holds a place in it.
"""

import re
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

from neotoma.operations.consuming import Consumer, consume
from neotoma.operations.events import Event, EventFeed, open_events, persistently
from neotoma.operations.exchange import exchange
from neotoma.operations.messages import (
    CONVERSATION,
    LIST_MESSAGES,
    MESSAGE,
    PARTICIPANT,
    Message,
    find_message,
    first_page,
    glance_at_inbox,
    require_grant_on,
    thread_request,
)
from neotoma.operations.steps import Feed, Operation, Page
from neotoma.session import Session
from neotoma.v1.conversation_service_pb2 import ListMessagesRequest
from neotoma.v1.event_pb2 import Scope
from neotoma.v1.event_service_pb2 import WatchRequest
from neotoma.values import EPOCH, entity_type_of

_BACKLOG_CURSOR = re.compile(r"(\w+)\.(\d{1,18})\.(\d{1,18})\.(\w*)", re.ASCII)
_NextPage = Callable[[], Operation[Page[Message]]]


class _Backlog(NamedTuple):
    """The messages after one, up to a time."""

    until_us: int
    after_us: int = 0
    after_id: str = ""


def watch_messages(
    session: Session,
    *,
    conversation: str | None = None,
    about: str | None = None,
    start: str | None = None,
    cursor_file: str | Path | None = None,
    timeout: float | None = None,
) -> Operation[Consumer[Message]]:
    """A thread's messages from its "start" (the default), "now" or a cursor, then each new one."""
    request = thread_request(session, conversation, about)
    opening = partial(_open, session, request, request.conversation_id, about is not None)
    return consume(opening, f"the thread {request.conversation_id}", start, cursor_file, timeout)


def watch_inbox(
    session: Session,
    *,
    start: str | None = None,
    cursor_file: str | Path | None = None,
    timeout: float | None = None,
) -> Operation[Consumer[Message]]:
    """As `watch_messages`, for those addressed to this key's agent."""
    request = ListMessagesRequest(space=session.space)
    inbox_id = (yield from glance_at_inbox(session)).watch_entity_id
    opening = partial(_open, session, request, inbox_id, False)
    return (yield from consume(opening, f"the inbox {inbox_id}", start, cursor_file, timeout))


def _open(
    session: Session,
    request: ListMessagesRequest,
    address: str,
    may_not_exist: bool,
    start: str | None,
) -> Operation[Feed[Message]]:
    yield from require_grant_on(session, entity_type_of(address))
    newest = yield from first_page(session, _newest(request), may_not_exist=may_not_exist)
    cursor, backlog, addresses = newest.cursor, None, {address}
    if newest.items or not may_not_exist:  # It may have been merged into another.
        response = yield from exchange(session, LIST_MESSAGES, _newest(request))
        addresses.add(response.watch_entity_id)
    if start is None or start == "start":
        backlog = _Backlog(_sent_at_us(newest.items[0])) if newest.items else None
    elif parts := _BACKLOG_CURSOR.fullmatch(start):
        cursor, backlog = parts[1], _Backlog(int(parts[2]), int(parts[3]), parts[4])
    elif start != "now":
        cursor = start
    watch = WatchRequest(space=session.space, scope=Scope(entity_ids=sorted(addresses)))
    events = yield from open_events(session, watch, cursor)
    pages = partial(first_page, session, request, may_not_exist=False) if backlog else None
    return _MessageFeed(session, events, backlog, pages)


class _MessageFeed:
    def __init__(
        self,
        session: Session,
        events: EventFeed,
        backlog: _Backlog | None,
        next_page: _NextPage | None,
    ) -> None:
        self._session = session
        self._events = events
        self._backlog = backlog
        self._next_page = next_page
        self._listed: deque[Message] = deque()
        # Messages of one write share a time. These came in the write of the last one handled.
        self._undecided: list[Message] = []
        self._resuming_after = backlog
        # An event whose message has yet to be taken. The cursor stays before it until then.
        self._announcement: Event | None = None
        self._announced: Message | None = None
        self.cursor = ""
        self._move_cursor()

    def take(self) -> Message | None:
        if self._backlog:
            message = self._listed.popleft() if self._listed else None
            if message:
                after = _sent_at_us(message), message.message_id
                self._backlog = _Backlog(self._backlog.until_us, *after)
            if not self._listed and not self._next_page:
                self._backlog = None
            self._move_cursor()
            return message
        if message := self._announced:
            self._announcement = self._announced = None
            self._move_cursor()
            return message
        while not self._announcement:
            self._move_cursor()
            if (event := self._events.take()) is None:
                break
            if _announces_a_message(event):
                self._announcement = event
            elif event.kind == "merge" and event.other_entity_id and not event.is_target:
                self._events.widen(event.other_entity_id, event.cursor)
        return None

    def refill(self) -> Operation[None]:
        if self._backlog and self._next_page:
            self._accept((yield from persistently(self._next_page)), self._backlog.until_us)
        elif self._announcement and (message_id := self._announcement.other_entity_id):
            fetching = partial(find_message, self._session, message_id)
            self._announced = yield from persistently(fetching)
            if self._announced is None:  # Deleted since.
                self._announcement = None
        else:
            yield from self._events.refill()

    def _accept(self, page: Page[Message], until_us: int) -> None:
        self._next_page = page.fetch_next
        for message in page.items:
            sent_at_us, last = _sent_at_us(message), self._resuming_after
            if sent_at_us > until_us:
                self._next_page = None
                break
            if last and message.message_id == last.after_id:
                self._undecided, self._resuming_after = [], None
            elif last and sent_at_us == last.after_us:
                self._undecided.append(message)
            elif not last or sent_at_us > last.after_us:
                self._listed += [*self._undecided, message]
                self._undecided = []
        if not self._next_page:  # If the last one handled is gone, repeat rather than skip.
            self._listed += self._undecided

    def _move_cursor(self) -> None:
        self.cursor = ".".join(map(str, (self._events.cursor, *(self._backlog or ()))))


def _announces_a_message(event: Event) -> bool:
    return (
        event.reference_change == "gained"
        and entity_type_of(event.other_entity_id or "") == MESSAGE
        and (event.entity_type, event.link_kind)
        in ((CONVERSATION, "conversation"), (PARTICIPANT, "to"))
    )


def _newest(request: ListMessagesRequest) -> ListMessagesRequest:
    newest = ListMessagesRequest(newest_first=True, page_size=1)
    newest.MergeFrom(request)
    return newest


def _sent_at_us(message: Message) -> int:
    return (message.sent_at - EPOCH) // timedelta(microseconds=1)
