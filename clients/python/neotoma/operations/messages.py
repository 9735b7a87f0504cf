"""Reading a thread or an inbox, in order."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from neotoma.errors import NeotomaError, excerpt, invalid
from neotoma.identity import entity_id_by_key
from neotoma.operations.entities import TIERS
from neotoma.operations.exchange import exchange
from neotoma.operations.paging import checked_page_size, pages
from neotoma.operations.schemas import field_settings
from neotoma.operations.steps import Method, Operation, Page
from neotoma.schemas import checked_flag
from neotoma.session import Session
from neotoma.v1 import conversation_service_pb2 as service
from neotoma.values import checked_entity_id, entity_type_of, from_time

CONVERSATION, MESSAGE, PARTICIPANT = "conversation", "message", "participant"
# What an agent needs to send, read and wait for messages.
TALK_GRANTS = tuple(
    f"{action}:{entity_type}"
    for action in ("read", "write")
    for entity_type in (CONVERSATION, MESSAGE, PARTICIPANT)
)

LIST_MESSAGES = Method("ConversationService/ListMessages", service.ListMessagesResponse)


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
