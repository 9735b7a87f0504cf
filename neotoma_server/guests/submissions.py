"""What a read-back token shows: one submission, as its policy allows, and its thread."""

from collections.abc import Iterator
from dataclasses import replace

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import guest_service_pb2 as pb
from neotoma.v1.access_pb2 import ACTION_READ, GUEST_MODE_OPEN
from neotoma.v1.conversation_service_pb2 import Message
from neotoma.v1.write_pb2 import Writer
from neotoma_server.access.grants import READS_OWN, Caller, closed_to_guests
from neotoma_server.access.policies import hash_of
from neotoma_server.core.conversations import CONVERSATION, MESSAGE
from neotoma_server.core.errors import Refusal
from neotoma_server.core.fields import whole_value
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.core.index_entries import messages_index
from neotoma_server.core.limits import MAX_PAGE_SIZE, MAX_SUBMISSION_VIEW_BYTES
from neotoma_server.core.names import INSTANCE_NAME, type_of
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.references import references_in
from neotoma_server.read.messages import messages_at
from neotoma_server.read.past import Past
from neotoma_server.read.view import View
from neotoma_server.store import entries, read_backs
from neotoma_server.store.history import Moment
from neotoma_server.store.read_backs import ReadBack

# As in an index entry: a message's sort key, its ID, and an empty field.
Place = tuple[str, str, str]


def invalid_read_back() -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_READ_BACK_TOKEN_INVALID,
        "The read-back token is unknown, has expired or has been revoked.",
    )


def reader_for(guest: Caller, submission_id: str) -> Caller:
    """Reads on a guest's behalf. Nothing that it reads reaches the guest except through here."""
    types = frozenset([type_of(submission_id), CONVERSATION, MESSAGE])
    return Caller(INSTANCE_NAME, b"", guest.space, {ACTION_READ: types})


class OwnSubmission:
    def __init__(self, view: View, token: str) -> None:
        found = read_backs.by_hash(view.connection, view.space, hash_of(token))
        if not found or found.is_revoked or found.expires_at_us <= view.instance.clock.now_us():
            raise invalid_read_back()
        self.read_back: ReadBack = found
        self._policy = view.caller.policy(type_of(found.submission_id))
        if self._policy.guest_mode not in READS_OWN:
            raise closed_to_guests("Guests may no longer follow submissions of this type.")
        self._view = replace(view, caller=reader_for(view.caller, found.submission_id))
        self._stored = self._view.survivor(found.submission_id)
        self.conversation_id = entity_id_by_key(CONVERSATION, found.submission_id)
        self._conversation = self._view.survivors([self.conversation_id]).get(self.conversation_id)

    @property
    def watched_ids(self) -> list[str]:
        """The entities on which any change to what the guest sees is signalled."""
        survivors = (self._stored, self._conversation or self._stored)
        own = (self.read_back.submission_id, self.conversation_id)
        return sorted({*own, *(stored.entity_id for stored in survivors)})

    def describe(self) -> pb.Submission:
        submission_id, visible = self.read_back.submission_id, self._policy.guest_readable_fields
        shown = pb.Submission(
            submission_id=submission_id,
            entity_type=type_of(submission_id),
            deleted=self._stored.state.is_deleted,
            conversation_id=self.conversation_id,
            participant_ids=self._participant_ids(),
        )
        budget_bytes = MAX_SUBMISSION_VIEW_BYTES
        for name, field in sorted({} if shown.deleted else self._state().fields.items()):
            if name in (visible or [name]):
                value = whole_value(field)
                if (size_bytes := value.ByteSize() + len(name.encode()) + 16) <= budget_bytes:
                    budget_bytes -= size_bytes
                    shown.fields[name].CopyFrom(value)
        return shown

    def _state(self) -> EntityState:
        view, visible = self._view, self._policy.guest_readable_fields
        may_see_joint_values = visible or self._policy.guest_mode == GUEST_MODE_OPEN
        if may_see_joint_values or not self._stored.state.merged_ids:
            return view.with_fields(self._stored, visible or None)
        submission_id = self.read_back.submission_id
        history = Past(view, Moment(view.head.position)).history
        return history.replay([submission_id], view.schema_of(submission_id)).state

    def _participant_ids(self) -> list[str]:
        # A conversation that has been merged with another has that one's participants too.
        if self._conversation is None or self._conversation.state.merged_ids:
            return []
        field = self._view.with_fields(self._conversation, ["participants"]).fields.get(
            "participants"
        )
        schema = self._view.catalog.schema(CONVERSATION)
        found = references_in("participants", whole_value(field), schema) if field else ()
        return [reference.entity_id for reference in found if reference.entity_id][:MAX_PAGE_SIZE]

    def places(self, after: Place | None, limit: int) -> list[Place]:
        """Of the messages addressed to this very conversation, whatever it is merged with."""
        view, names = self._view, [messages_index(self.conversation_id)]
        return entries.entries_in_order(
            view.connection, view.space, names, after=after, descending=False, limit=limit
        )

    def messages(self, places: list[Place]) -> Iterator[tuple[Place, Message]]:
        for place, message in messages_at(self._view, places):
            message.sender.CopyFrom(Writer(name=message.sender.name, tier=message.sender.tier))
            del message.to[:]
            message.conversation_id = self.conversation_id
            yield place, message


def describe_submission(view: View, token: str) -> tuple[ReadBack, pb.Submission]:
    own = OwnSubmission(view, token)
    return own.read_back, own.describe()
