"""Sending a message: an ordinary write of participants, a conversation and the message."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neotoma.drafts import Draft, facts
from neotoma.errors import NeotomaError, excerpt, invalid
from neotoma.identity import entity_id_by_key
from neotoma.keys import KEY_NAME, KEY_NAME_RULE, OWNER, Key
from neotoma.operations.entities import Snapshot, get_many
from neotoma.operations.messages import (
    CONVERSATION,
    MESSAGE,
    PARTICIPANT,
    Message,
    checked_id_of,
    find_message,
    glance_at_inbox,
)
from neotoma.operations.steps import Operation
from neotoma.operations.writes import new_key, write
from neotoma.session import Session
from neotoma.values import Reference, checked_entity_id, checked_text, checked_texts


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
