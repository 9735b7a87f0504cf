"""The calls of strangers: callers that the server has no key for.

A guest writes a submission, and replies in its thread; one with a key signs them. A read-back token
shows it that submission and the thread about it, now or live.
"""

import secrets
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from neotoma._client.connection import Session
from neotoma._client.consumers import Consumer, consume
from neotoma._client.conversations import MESSAGE, Message, checked_id_of
from neotoma._client.drafts import ExternalActor, facts
from neotoma._client.events import next_response, persistently
from neotoma._client.field_settings import settings_of
from neotoma._client.spaces import Policy
from neotoma._client.steps import Feed, Method, Operation, Page, exchange, find, handshake, pages
from neotoma._client.values import Reference, checked_text, from_time, from_values
from neotoma._client.writes import signed
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma.v1 import guest_service_pb2 as service

_GET_SUBMISSION = Method("GuestService/GetSubmission", service.GetSubmissionResponse)
_WATCH_SUBMISSION = Method(
    "GuestService/WatchSubmission", service.WatchSubmissionResponse, streams=True
)
_LIST_TYPES = Method("GuestService/ListGuestTypes", service.ListGuestTypesResponse)
_SUBMIT = Method("GuestService/Submit", service.SubmitResponse)
_REPLY = Method("GuestService/Reply", service.ReplyResponse)


@dataclass(frozen=True, slots=True)
class Submission:
    """An entity as its policy shows it to the guest that submitted it."""

    submission_id: str
    type: str
    fields: dict[str, Any]
    deleted: bool

    @classmethod
    def from_message(cls, message: service.Submission) -> Self:
        fields = dict(sorted(from_values(message.fields).items()))
        return cls(message.submission_id, message.entity_type, fields, message.deleted)


@dataclass(frozen=True, slots=True)
class SubmissionThread:
    submission: Submission
    messages: list[Message]


def submission(session: Session, token: str) -> Operation[SubmissionThread]:
    """The submission, and every message about it."""
    page = yield from read_submission(session, token)
    messages = page.messages[:]
    while page.next_page_token:
        page = yield from read_submission(session, token, page_token=page.next_page_token)
        messages += page.messages
    return SubmissionThread(
        Submission.from_message(page.submission), list(map(Message.from_message, messages))
    )


def read_submission(
    session: Session, token: str, *, page_size: int = 0, page_token: str = ""
) -> Operation[service.GetSubmissionResponse]:
    request = service.GetSubmissionRequest(
        space=session.space,
        read_back_token=checked_text(token, "token"),
        page_size=page_size,
        page_token=page_token,
    )
    return exchange(session, _GET_SUBMISSION, request)


def watch_submission(
    session: Session,
    token: str,
    *,
    start: str | None = None,
    cursor_file: str | Path | None = None,
    timeout: float | None = None,
) -> Operation[Consumer[Submission | Message]]:
    """The submission, first and whenever it changes, and each message once.

    The messages begin at the "start" (the default), "now", or after a cursor.
    """
    fingerprint = sha256(checked_text(token, "token").encode()).hexdigest()[:16]
    opening = partial(_open, session, token)
    return consume(opening, f"the read-back token {fingerprint}", start, cursor_file, timeout)


def _open(session: Session, token: str, start: str | None) -> Operation[Feed[Submission | Message]]:
    passed: list[str] = []
    if start not in (None, "start"):
        passed = [each.message_id for each in (yield from submission(session, token)).messages]
        if start != "now":
            last_id = checked_id_of(MESSAGE, start, "start")
            # If the last one handled is gone, repeat rather than skip.
            passed = passed[: passed.index(last_id) + 1] if last_id in passed else []
    feed = _SubmissionFeed(session, token, passed)
    feed.accept((yield from feed.connect()))
    return feed


class _SubmissionFeed:
    """Every connection begins with the whole thread, so this remembers what it has had."""

    def __init__(self, session: Session, token: str, passed_ids: list[str]) -> None:
        request = service.WatchSubmissionRequest(space=session.space, read_back_token=token)
        self.connect = partial(exchange, session, _WATCH_SUBMISSION, request)
        self.cursor = passed_ids[-1] if passed_ids else "start"
        self._is_open = False
        self._seen_ids = set(passed_ids)
        self._submission: Submission | None = None
        self._arrived: deque[Submission | Message] = deque()

    def take(self) -> Submission | Message | None:
        item = self._arrived.popleft() if self._arrived else None
        if isinstance(item, Message):
            self.cursor = item.message_id
        return item

    def refill(self) -> Operation[None]:
        response = (yield from next_response()) if self._is_open else None
        if response is None:
            self._is_open = False
            response = yield from persistently(self.connect)
        self.accept(response)

    def accept(self, response: service.WatchSubmissionResponse) -> None:
        self._is_open = True
        if response.HasField("submission"):
            current = Submission.from_message(response.submission)
            if current != self._submission:
                self._submission = current
                self._arrived.append(current)
        for message in response.messages:
            if message.message_id not in self._seen_ids:
                self._seen_ids.add(message.message_id)
                self._arrived.append(Message.from_message(message))


@dataclass(frozen=True, slots=True)
class GuestType:
    policy: Policy
    # The settings of the declared fields that a guest may set or see.
    fields: dict[str, dict[str, Any]]

    @classmethod
    def from_message(cls, message: service.GuestType) -> Self:
        fields = {name: settings_of(message.fields[name]) for name in sorted(message.fields)}
        return cls(Policy.from_message(message.policy), fields)


@dataclass(frozen=True, slots=True)
class Submitted:
    submission_id: str
    replayed: bool
    # A secret. None if guests may only submit.
    read_back_token: str | None
    read_back_expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class Replied:
    message_id: str
    replayed: bool


def guest_types(session: Session) -> Operation[Page[GuestType]]:
    """The types that are not closed to guests, in order."""
    request = service.ListGuestTypesRequest(space=session.space)
    return pages(
        session, _LIST_TYPES, request, lambda page: map(GuestType.from_message, page.types)
    )


def guest_field_settings(session: Session, type: str) -> Operation[dict[str, dict[str, Any]]]:
    """The declared fields that a guest may use, for converting text."""
    found = yield from find(guest_types(session), lambda each: each.policy.type == type)
    return found.fields if found else {}


def submit(
    session: Session,
    type: str,
    fields: Mapping[str, Any],
    *,
    name: str | None = None,
    on_behalf_of: ExternalActor | None = None,
    idempotency_key: str | None = None,
) -> Operation[Submitted]:
    """Create an entity. The same `idempotency_key` and content gives the first answer again.

    For a guest without a key, that must be a secret of at least 16 random characters.
    """
    observation = facts(type, fields, on_behalf_of=on_behalf_of).observation
    request = service.SubmitRequest(space=session.space, name=checked_text(name or "", "name"))
    if not session.instance_id:
        yield from handshake(session)
    with _retryable(idempotency_key) as key:
        if session.has_key:
            request.signed.CopyFrom(signed(session, [observation], key))
        else:
            plain = service.PlainSubmission(
                entity_type=type,
                fields=observation.facts.fields,
                idempotency_key=key,
                on_behalf_of=observation.on_behalf_of if on_behalf_of else None,
            )
            request.plain.CopyFrom(plain)
        response = yield from exchange(session, _SUBMIT, request)
    token = response.read_back_token or None
    expires_at = from_time(response.read_back_expires_at) if token else None
    return Submitted(response.submission_id, response.replayed, token, expires_at)


def reply(
    session: Session, token: str, body: str, *, idempotency_key: str | None = None
) -> Operation[Replied]:
    """Write to the participants of a submission's thread."""
    if not checked_text(body, "body"):
        raise invalid("body", "A reply needs some text.")
    checked_text(token, "token")
    if not session.instance_id:
        yield from handshake(session)
    with _retryable(idempotency_key) as key:
        if session.has_key:
            return (yield from _signed_reply(session, token, body, key))
        request = service.ReplyRequest(
            space=session.space, read_back_token=token, body=body, idempotency_key=key
        )
        response = yield from exchange(session, _REPLY, request)
    return Replied(response.message_id, response.replayed)


def _signed_reply(session: Session, token: str, body: str, key: str) -> Operation[Replied]:
    shown = (yield from read_submission(session, token, page_size=1)).submission
    fields: dict[str, Any] = {"body": body, "conversation": Reference(shown.conversation_id)}
    if shown.participant_ids:
        fields["to"] = list(map(Reference, shown.participant_ids))
    # As for a plain reply, the key covers the thread and the body.
    key = sha256("\0".join((key, shown.submission_id, body)).encode()).hexdigest()
    write = signed(session, [facts(MESSAGE, fields).observation], key)
    request = service.ReplyRequest(space=session.space, read_back_token=token, signed=write)
    try:
        response = yield from exchange(session, _REPLY, request)
    except NeotomaError as error:
        if error.reason != "IDEMPOTENCY_KEY_REUSED":
            raise
        # So it was sent before, and only the participants have changed since.
        for message in reversed((yield from submission(session, token)).messages):
            if message.body == body and message.sender.startswith("guest:"):
                return Replied(message.message_id, True)
        raise
    return Replied(response.message_id, response.replayed)


@contextmanager
def _retryable(idempotency_key: str | None) -> Iterator[str]:
    """Gives a key even if the caller has none, since the client itself retries."""
    key = checked_text(idempotency_key or secrets.token_hex(16), "idempotency_key")
    try:
        yield key
    except NeotomaError as error:
        if error.reason in ("UNREACHABLE", "TIMED_OUT"):
            error.message += f" It may have been stored, so retry with the idempotency key {key}."
        raise
