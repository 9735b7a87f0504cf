"""A guest's writes: a submission, and replies in its thread. A guest with a key signs them."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any, Self

from neotoma.actors import ExternalActor
from neotoma.drafts import facts
from neotoma.errors import NeotomaError, invalid
from neotoma.operations.exchange import exchange, handshake
from neotoma.operations.messages import MESSAGE
from neotoma.operations.paging import find, pages
from neotoma.operations.policies import Policy
from neotoma.operations.read_back import read_submission, submission
from neotoma.operations.steps import Method, Operation, Page
from neotoma.operations.writes import signed
from neotoma.schemas import settings_of
from neotoma.session import Session
from neotoma.v1 import guest_service_pb2 as service
from neotoma.values import Reference, checked_text, from_time

_LIST_TYPES = Method("GuestService/ListGuestTypes", service.ListGuestTypesResponse)
_SUBMIT = Method("GuestService/Submit", service.SubmitResponse)
_REPLY = Method("GuestService/Reply", service.ReplyResponse)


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
