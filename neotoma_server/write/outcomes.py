"""What reducing one record did. Replies and events are both made from this."""

from msgspec import Struct, field

from neotoma.v1.event_pb2 import REFERENCE_CHANGE_UNSPECIFIED, ReferenceChange
from neotoma_server.core.errors import Fault
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import Change


class Affected(Struct):
    """One entity's share of an outcome, which becomes one event."""

    entity_id: str
    change: Change = field(default_factory=Change)
    created: bool = False
    other_entity_id: str = ""
    is_target: bool = False
    link_kind: str = ""
    reference_change: ReferenceChange.ValueType = REFERENCE_CHANGE_UNSPECIFIED


class Outcome(Struct):
    record: Record
    # The record's own entity, or its survivor, comes first.
    affected: list[Affected]
    # The later observation that overrides a statement which the latest decides.
    outranked_by: str = ""
    # The entity is deleted.
    is_hidden: bool = False
    entities_changed: int = 0
    # Why the statement makes no sense here. An origin refuses it; a peer must take it anyway.
    objection: Fault | None = None

    def decided_by(self, observation_id: str) -> None:
        if observation_id != self.record.observation_id:
            self.outranked_by = observation_id
