"""Reads a thread or an inbox in order."""

from collections.abc import Iterator

from neotoma.v1 import conversation_service_pb2 as pb
from neotoma.v1.access_pb2 import ACTION_READ
from neotoma.v1.write_pb2 import Writer
from neotoma_server.core.conversations import CONVERSATION, MESSAGE, PARTICIPANT
from neotoma_server.core.fields import whole_value
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.core.index_entries import messages_index
from neotoma_server.core.names import check_name, entity_not_found, type_of
from neotoma_server.core.references import references_in
from neotoma_server.core.values import timestamp
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.store import entities, entries
from neotoma_server.store.entities import StoredEntity

_FIELDS = ("body", "conversation", "reply_to", "to")
_MAX_NAMED_RECIPIENTS = 1000
# A message's sort key, its ID, and the empty field of its index entry.
_Place = tuple[str, str, str]


def list_messages(view: View, request: pb.ListMessagesRequest) -> pb.ListMessagesResponse:
    view.caller.require(ACTION_READ, MESSAGE)
    tokens = PageTokens(tuple[str, tuple[str, str, str]], view, request)
    cursor, after = tokens.place() or (view.cursor_at(view.head.position), None)
    size = page_size_of(request.page_size)
    response = pb.ListMessagesResponse(cursor=cursor)
    if request.HasField("message_id"):
        places = [("", request.message_id, "")]
    else:
        response.watch_entity_id, *merged_ids = _addresses(view, request)
        places = entries.entries_in_order(
            view.connection,
            view.space,
            [messages_index(address) for address in (response.watch_entity_id, *merged_ids)],
            after=after,
            descending=request.newest_first,
            limit=size + 1,
        )
    messages = (((cursor, place), message) for place, message in messages_at(view, places))
    response.next_page_token = fill(response.messages, messages, tokens, size)
    return response


def _addresses(view: View, request: pb.ListMessagesRequest) -> list[str]:
    """The conversation or the participant, then any that are merged into it."""
    if request.HasField("conversation_id"):
        if type_of(request.conversation_id) != CONVERSATION:
            raise entity_not_found(request.conversation_id)
        stored = view.survivor(request.conversation_id)
    else:
        # Without it the caller could list the inbox, but would wait on it in vain.
        view.caller.require(ACTION_READ, PARTICIPANT)
        name = request.recipient or view.caller.name
        check_name(name, "recipient")
        # An inbox can be read, and watched, before anything has been sent to it.
        inbox = entity_id_by_key(PARTICIPANT, name)
        stored = entities.survivors_of(view.connection, view.space, [inbox]).get(inbox) or (
            StoredEntity(inbox)
        )
    return [stored.entity_id, *stored.state.merged_ids]


def messages_at(view: View, places: list[_Place]) -> Iterator[tuple[_Place, pb.Message]]:
    found = view.survivors(place[1] for place in places)
    names: dict[str, str] = {}
    for place in places:
        stored = found.get(place[1])
        if stored and stored.state.is_live and stored.state.sending:
            yield place, _message(view, stored, names)


def _message(view: View, stored: StoredEntity, names: dict[str, str]) -> pb.Message:
    state, schema = view.with_fields(stored, _FIELDS), view.catalog.schema(MESSAGE)
    assert state.sending

    def targets(field: str) -> list[str]:
        if field not in state.fields:
            return []
        references = references_in(field, whole_value(state.fields[field]), schema)
        return [reference.entity_id for reference in references if reference.entity_id]

    recipients = targets("to")[:_MAX_NAMED_RECIPIENTS]
    for participant_id, participant in view.survivors(set(recipients) - names.keys()).items():
        names[participant_id] = next(iter(participant.state.keys), participant_id)
    message = pb.Message(
        message_id=stored.entity_id,
        conversation_id=next(iter(targets("conversation")), ""),
        reply_to=next(iter(targets("reply_to")), ""),
        to=sorted(names[recipient] for recipient in recipients if recipient in names),
        sender=Writer.FromString(state.sending.writer),
        sent_at=timestamp(state.sending.accepted_at_us),
    )
    if (body := state.scalar("body")) is not None:
        message.body = body.text
        winner = state.fields["body"].winner.stamp
        message.edited = winner.observation_id != state.sending.observation_id
    return message
