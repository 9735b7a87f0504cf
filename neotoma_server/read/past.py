"""Entities as they were, on either clock.

An entity that has not changed since is read as it is. Otherwise its state is rebuilt from its last
keyframe before the moment or, where a keyframe cannot serve, from its whole history.
"""

from collections.abc import Iterable
from functools import cached_property

from google.protobuf.timestamp_pb2 import Timestamp

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.snapshot_pb2 import AsOf
from neotoma_server.access.grants import closed_to_guests
from neotoma_server.core.errors import Refusal
from neotoma_server.core.names import entity_not_found, type_of
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.replay import Replay
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.core.values import is_timestamp, microseconds
from neotoma_server.read.view import View
from neotoma_server.store import clocks, entities, log
from neotoma_server.store.entities import StoredEntity
from neotoma_server.store.history import FOR_EVER_US, History, Moment

_MOST_REMEMBERED = 500


def moment_of(view: View, as_of: AsOf) -> Moment:
    position = view.head.position
    if view.caller.is_guest and as_of.ByteSize():
        raise closed_to_guests("Guests may read only the present.")
    if as_of.HasField("known_at_position"):
        if not 0 <= as_of.known_at_position <= position:
            message = f"known_at must be a position from 0 to {position}, where the log ends."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
        position = as_of.known_at_position
    elif as_of.HasField("known_at_time"):
        position = position_by(view, checked_us(as_of.known_at_time))
    if as_of.HasField("valid_at"):
        return Moment(position, checked_us(as_of.valid_at))
    return Moment(position)


def position_by(view: View, time_us: int) -> int:
    """The last one stored by then. Refused if the next has a time that cannot be true."""
    connection, head = view.connection, view.head
    position = log.position_at(connection, head, time_us)
    if position < head.position and clocks.is_ahead(head.recorded_at_us):
        last_credible = log.position_at(connection, head, clocks.latest_credible_us())
        if position >= last_credible:
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, clocks.advice(head.recorded_at_us))
    return position


def checked_us(time: Timestamp) -> int:
    if not is_timestamp(time):
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "A time lies in the years 1 to 9999.")
    return microseconds(time)


class Past:
    """The space at a moment, which may be the present."""

    def __init__(self, view: View, moment: Moment) -> None:
        self.view = view
        self.moment = moment
        self._ignores_valid_time = moment.observed_by_us == FOR_EVER_US
        # A walk of the graph comes to the same entities again and again.
        self._met: dict[str, StoredEntity | None] = {}

    @cached_property
    def catalog(self) -> Catalog:
        view = self.view
        position = min(self.moment.position, view.head.catalog_position)
        return view.instance.catalogs.at(view.connection, view.space, position)

    @cached_property
    def history(self) -> History:
        return History(self.view.connection, self.view.space, self.moment, self.catalog.reverts)

    def schema_of(self, entity_id: str) -> TypeSchema:
        return self.catalog.schema(type_of(entity_id))

    def survivor(self, entity_id: str) -> StoredEntity:
        if stored := self.survivors([entity_id]).get(entity_id):
            return stored
        raise entity_not_found(entity_id)

    def survivors(self, entity_ids: Iterable[str]) -> dict[str, StoredEntity]:
        """By the ID asked for, leaving out those that did not exist then."""
        found = {}
        for entity_id, present in self.view.survivors_ever(entity_ids).items():
            stored = self._remembered(entity_id, present)
            if not stored or (self.view.caller.is_guest and not present.state.is_live):
                continue
            # An erased ID does not lead to another entity that it was once merged into.
            is_erased = present.erased_until_us and not present.state.exists
            if not is_erased or stored.entity_id == present.entity_id:
                found[entity_id] = stored
        return found

    def _remembered(self, entity_id: str, present: StoredEntity) -> StoredEntity | None:
        if entity_id in self._met:
            return self._met[entity_id]
        stored = self.version_of(entity_id, present)
        if stored is not present:
            if len(self._met) == _MOST_REMEMBERED:
                self._met.clear()
            self._met[entity_id] = stored
        return stored

    def version_of(self, entity_id: str, present: StoredEntity) -> StoredEntity | None:
        """The entity's survivor at the moment, given its survivor now."""
        if self._ignores_valid_time and present.version <= self.moment.position:
            return present if present.state.exists else None
        stored = self.rebuilt(entity_id, keyframes_up_to=self.moment.position)
        return stored if stored.state.exists else None

    def rebuilt(self, entity_id: str, keyframes_up_to: int) -> StoredEntity:
        view, (position, observed_by_us) = self.view, self.moment
        merges = self.history.merges([entity_id])
        survivor_id = merges.survivor(entity_id)
        members = [survivor_id, *merges.merged_into(survivor_id)]
        schema = self.schema_of(survivor_id)
        replay = self._from_keyframe(
            members, schema, merges.touched_at(survivor_id), keyframes_up_to
        ) or self.history.replay(members, schema)
        version = max(
            replay.last_position,
            merges.touched_at(survivor_id),
            _restrategised_at(replay.state, schema),
            log.last_link_to(view.connection, view.space, members, position, observed_by_us),
        )
        return StoredEntity(survivor_id, version, state=replay.state)

    def _from_keyframe(
        self, members: list[str], schema: TypeSchema, merged_at: int, up_to: int
    ) -> Replay | None:
        view = self.view
        if not self._ignores_valid_time:
            return None
        found = entities.latest_keyframe(view.connection, view.space, members[0], up_to)
        if found is None:
            return None
        position, state = found
        # A revert makes no keyframe of an entity that is merged into another at the time.
        reverted_at = max(self.catalog.reverts.positions, default=0) if position < merged_at else 0
        if position < max(reverted_at, _restrategised_at(state, schema)):
            return None
        return self.history.resume(members, schema, state, position)


def _restrategised_at(state: EntityState, schema: TypeSchema) -> int:
    positions = schema.strategy_positions
    return max((positions.get(name, 0) for name in state.mentioned_fields()), default=0)
