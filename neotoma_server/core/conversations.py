"""What makes a message more than an ordinary entity: it has a sender, who alone may change it."""

from collections.abc import Iterator

from msgspec import Struct

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import Writer
from neotoma_server.core.errors import Fault
from neotoma_server.core.records import Record, facts_of, lasting_key

CONVERSATION = "conversation"
MESSAGE = "message"
PARTICIPANT = "participant"

# A message is listed under each entity that these refer to.
ADDRESSING_FIELDS = ("conversation", "to")


# Stored by position: add fields at the end, with defaults, and never reorder them.
class Sending(Struct, frozen=True, array_like=True, order=True):
    """The observation that made a message. Its time is the origin's, which no writer can set."""

    accepted_at_us: int
    write_id: bytes
    index: int
    observation_id: str
    writer: bytes

    @property
    def sort_key(self) -> str:
        return f"{self.accepted_at_us:016x}{self.write_id.hex()[:16]}{self.index:04x}"

    def is_by(self, writer: Writer) -> bool:
        return lasting_key(Writer.FromString(self.writer)) == lasting_key(writer)


def sending_of(record: Record) -> Sending:
    write = record.write
    sender = write.writer.SerializeToString()
    return Sending(
        write.accepted_at_us, write.write_id, record.index, record.observation_id, sender
    )


def message_faults(observation: Observation) -> Iterator[Fault]:
    if "sender" in facts_of(observation).fields:
        message = "A message's sender is its writer, and cannot be set."
        yield Fault(reasons.ERROR_REASON_INVALID_REQUEST, "fields.sender", message)
    if observation.HasField("merge"):
        yield Fault(reasons.ERROR_REASON_INVALID_MERGE, "merge", "Messages cannot be merged.")
