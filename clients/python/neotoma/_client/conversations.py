"""Messages: sending one, and reading or following a thread or an inbox, in order.

Sending is an ordinary write of participants, a conversation and the message.

Following takes the backlog from a list, then the rest from a watch. One read gives the log's cursor
and the newest message up to it. The backlog ends with that message, however much its later pages
have grown, and the watch starts at that cursor. So the two meet with no gap and no overlap. While a
backlog lasts, a cursor also holds a place in it.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from neotoma._client.connection import Session
from neotoma._client.consumers import Consumer, consume
from neotoma._client.drafts import Draft, facts
from neotoma._client.entities import TIERS, Snapshot, get_many
from neotoma._client.events import Event, EventFeed, open_events, persistently
from neotoma._client.schemas import field_settings
from neotoma._client.steps import Feed, Method, Operation, Page, checked_page_size, exchange, pages
from neotoma._client.values import (
    EPOCH,
    Reference,
    checked_entity_id,
    checked_flag,
    checked_text,
    checked_texts,
    entity_type_of,
    from_time,
)
from neotoma._client.writes import new_key, write
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.identity import entity_id_by_key
from neotoma._protocol.keys import KEY_NAME, KEY_NAME_RULE, OWNER, Key
from neotoma.v1 import conversation_service_pb2 as service
from neotoma.v1.conversation_service_pb2 import ListMessagesRequest
from neotoma.v1.event_pb2 import Scope
from neotoma.v1.event_service_pb2 import WatchRequest

CONVERSATION, MESSAGE, PARTICIPANT = "conversation", "message", "participant"
# What an agent needs to send, read and wait for messages.
TALK_GRANTS = tuple(
    f"{action}:{entity_type}"
    for action in ("read", "write")
    for entity_type in (CONVERSATION, MESSAGE, PARTICIPANT)
)

LIST_MESSAGES = Method("ConversationService/ListMessages", service.ListMessagesResponse)

_BACKLOG_CURSOR = re.compile(r"(\w+)\.(\d{1,18})\.(\d{1,18})\.(\w*)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Message:
    message_id: str
    conversation_id: str | None
    reply_to: str | None
    to: list[str]
    body: str
    # The verified writer of the observation that made the message.
    sender: str
    sender_key: bytes
    tier: str
    origin: str
    sent_at: datetime
    edited: bool

    @classmethod
    def from_message(cls, message: service.Message) -> Self:
        sender = message.sender
        return cls(
            message.message_id,
            message.conversation_id or None,
            message.reply_to or None,
            message.to[:],
            message.body,
            sender.name,
            sender.public_key,
            TIERS[sender.tier],
            sender.origin,
            from_time(message.sent_at),
            message.edited,
        )


def messages(
    session: Session,
    *,
    conversation: str | None = None,
    about: str | None = None,
    newest_first: bool = False,
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[Message]]:
    """The messages of a conversation, or of the thread about an entity."""
    request = thread_request(session, conversation, about)
    request.newest_first = checked_flag(newest_first, "newest_first")
    request.page_size = checked_page_size(page_size)
    if page_token:
        return pages(session, LIST_MESSAGES, request, _messages_of, page_token)
    return first_page(session, request, may_not_exist=about is not None)


def inbox(
    session: Session, *, newest_first: bool = False, page_size: int = 0, page_token: str = ""
) -> Operation[Page[Message]]:
    """The messages that are addressed to this key's agent."""
    request = service.ListMessagesRequest(
        space=session.space,
        newest_first=checked_flag(newest_first, "newest_first"),
        page_size=checked_page_size(page_size),
    )
    return pages(session, LIST_MESSAGES, request, _messages_of, page_token)


def find_message(session: Session, message_id: str) -> Operation[Message | None]:
    request = service.ListMessagesRequest(space=session.space, message_id=message_id)
    return next(_messages_of((yield from exchange(session, LIST_MESSAGES, request))), None)


def thread_request(
    session: Session, conversation: str | None, about: str | None
) -> service.ListMessagesRequest:
    if (conversation is None) == (about is None):
        raise invalid("", "Name the thread in one way: by its conversation, or by what it's about.")
    if about is not None:
        conversation = entity_id_by_key(CONVERSATION, checked_entity_id(about, "about"))
    conversation_id = checked_id_of(CONVERSATION, conversation, "conversation")
    return service.ListMessagesRequest(space=session.space, conversation_id=conversation_id)


def first_page(
    session: Session, request: service.ListMessagesRequest, *, may_not_exist: bool
) -> Operation[Page[Message]]:
    """An entity's thread does not exist until its first message, and until then it is empty."""
    cursor = ""
    if may_not_exist:  # Taken first, so that a watch from it hears of a thread that begins now.
        yield from require_grant_on(session, CONVERSATION)
        cursor = (yield from glance_at_inbox(session)).cursor
    try:
        return (yield from pages(session, LIST_MESSAGES, request, _messages_of))
    except NeotomaError as error:
        if not may_not_exist or error.reason != "ENTITY_NOT_FOUND":
            raise
    return Page([], cursor, None)


def glance_at_inbox(session: Session) -> Operation[service.ListMessagesResponse]:
    """Gives the log's cursor, and this key's participant, whose name only the server knows."""
    request = service.ListMessagesRequest(space=session.space, newest_first=True, page_size=1)
    return exchange(session, LIST_MESSAGES, request)


def require_grant_on(session: Session, entity_type: str) -> Operation[None]:
    """Without one, a thread or a watch would only look empty. So would a built-in schema."""
    if not (yield from field_settings(session, entity_type)):
        message = f"This key lacks read:{entity_type}. `key create --talk` grants what is needed."
        raise NeotomaError("PERMISSION_DENIED", "NOT_GRANTED", message)


def checked_id_of(entity_type: str, entity_id: object, field: str) -> str:
    checked = checked_entity_id(entity_id, field)
    if entity_type_of(checked) != entity_type:
        raise invalid(field, f"{excerpt(checked)} is not the ID of a {entity_type}.")
    return checked


def _messages_of(response: service.ListMessagesResponse) -> Iterator[Message]:
    return map(Message.from_message, response.messages)


@dataclass(frozen=True, slots=True)
class Sent:
    message_id: str
    conversation_id: str
    replayed: bool
    # From just before the message, so a watch from here cannot miss an answer. None if replayed.
    cursor: str | None


def send(
    session: Session,
    body: str,
    *,
    to: Iterable[str] = (),
    conversation: str | None = None,
    about: str | None = None,
    reply_to: str | None = None,
    subject: str | None = None,
    idempotency_key: str | None = None,
) -> Operation[Sent]:
    """Write to a conversation's other participants, and to the agents named, who join it.

    With no `conversation`, `about` or `reply_to`, it begins a new conversation.
    """
    checked_text(body, "body")
    named = {_checked_name(name) for name in checked_texts(to or (), "to")}
    idempotency_key = checked_text(idempotency_key or "", "idempotency_key")
    ways = sum(way is not None for way in (conversation, about, reply_to))
    if ways > 1:
        raise invalid("", "Give only one of a conversation, an entity and a message to reply to.")
    if not ways and not named:
        raise invalid("to", "Name a recipient, a conversation, an entity or a message to reply to.")

    own_inbox = yield from glance_at_inbox(session)
    own_id = own_inbox.watch_entity_id
    message: dict[str, Any] = {"body": body}
    if reply_to is not None:
        original = yield from _message(session, checked_id_of(MESSAGE, reply_to, "reply_to"))
        message["reply_to"], conversation = Reference(reply_to), original.conversation_id
        if _participant_id(original.sender) != own_id:
            named.add(original.sender)
    thread_key = None
    if conversation is None:
        thread_key = (
            new_key(session, idempotency_key, 1)
            if about is None
            else checked_entity_id(about, "about")
        )
        conversation = entity_id_by_key(CONVERSATION, thread_key)
    checked_id_of(CONVERSATION, conversation, "conversation")

    named_ids = set(map(_participant_id, named))
    known = yield from get_many(session, [conversation, own_id, *named_ids])
    thread = known.get(conversation)
    if thread is None and thread_key is None:
        raise _not_found(conversation)
    if thread and thread.deleted:
        description = f"{thread.entity_id} is deleted. Restore it first."
        raise NeotomaError("FAILED_PRECONDITION", "ENTITY_DELETED", description)
    own_names = {name for name in _likely_names(session) if _participant_id(name) == own_id}
    drafts = [
        _participant(name)
        for name in sorted(named | own_names)
        if _participant_id(name) not in known
    ]
    drafts += _joining(thread, thread_key, named_ids | {own_id}, about, subject)
    message["conversation"] = Reference(conversation)
    message["to"] = set(map(Reference, (_members(thread) - {own_id}) | named_ids))
    draft = facts(MESSAGE, message, key=new_key(session, idempotency_key, 0))
    try:
        written = yield from write(session, [*drafts, draft], idempotency_key=idempotency_key)
        message_id, replayed = written.results[-1].entity_id, written.replayed
    except NeotomaError as error:
        if error.reason != "IDEMPOTENCY_KEY_REUSED":
            raise
        # The first attempt changed who is missing, so a retry is a different write.
        message_id, replayed = (yield from write(session, [draft], dry_run=True)).entity_id, True
        first = yield from find_message(session, message_id)
        if not (
            first
            and (first.edited or first.body == body)
            and (first.conversation_id, first.reply_to) == (conversation, reply_to)
            and named.issubset(first.to)
        ):
            raise
    if own_id not in known and own_id not in named_ids and not own_names:
        # The first message from a key that came without its name. Now the message tells it.
        yield from write(session, [_participant((yield from _message(session, message_id)).sender)])
    return Sent(message_id, conversation, replayed, None if replayed else own_inbox.cursor)


def _joining(
    thread: Snapshot | None,
    key: str | None,
    member_ids: set[str],
    about: str | None,
    subject: str | None,
) -> list[Draft]:
    """What the conversation lacks, if anything."""
    fields: dict[str, Any] = {}
    if newcomers := member_ids - _members(thread):
        fields["participants"] = set(map(Reference, newcomers))
    if subject is not None and (thread is None or thread.fields.get("subject") != subject):
        fields["subject"] = checked_text(subject, "subject")
    if thread:
        return [facts(CONVERSATION, fields, entity_id=thread.entity_id)] if fields else []
    if about is not None:
        fields["about"] = Reference(about)
    return [facts(CONVERSATION, fields, key=key)]


def _members(thread: Snapshot | None) -> set[str]:
    members = thread.fields.get("participants") if thread else None
    return {member.entity_id for member in members or () if isinstance(member, Reference)}


def _likely_names(session: Session) -> list[str]:
    chosen = session.chosen_key or OWNER
    return [] if isinstance(chosen, Key) else [Path(chosen).name.removesuffix(".pem")]


def _participant(name: str) -> Draft:
    return facts(PARTICIPANT, {"name": name}, key=name)


def _participant_id(name: str) -> str:
    return entity_id_by_key(PARTICIPANT, name)


def _message(session: Session, message_id: str) -> Operation[Message]:
    if (found := (yield from find_message(session, message_id))) is None:
        raise _not_found(message_id)
    return found


def _not_found(entity_id: str) -> NeotomaError:
    message = f"There is no {entity_id}, or this key may not read it."
    return NeotomaError("NOT_FOUND", "ENTITY_NOT_FOUND", message)


def _checked_name(name: str) -> str:
    if not KEY_NAME.fullmatch(name):
        raise invalid("to", f"{excerpt(name)} is not an agent's name: {KEY_NAME_RULE}.")
    return name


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
