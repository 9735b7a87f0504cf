"""One transaction's view of a space: the changes that it has yet to write, and what they did."""

from collections.abc import Iterable
from contextlib import nullcontext

from msgspec import Struct, field

from neotoma.v1.event_pb2 import REFERENCE_CHANGE_UNSPECIFIED, ReferenceChange
from neotoma_server.core.errors import Fault
from neotoma_server.core.index_entries import identifiers_of
from neotoma_server.core.limits import MIB
from neotoma_server.core.names import type_of
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import Change, EntityState
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.instance import Instance
from neotoma_server.store import Connection, entities, entries, log
from neotoma_server.store.database import Overtaken, interrupted_by, was_overtaken
from neotoma_server.store.entities import CellReader, StoredEntity
from neotoma_server.store.events import EventBatch
from neotoma_server.store.history import History, Moment
from neotoma_server.store.row_changes import RowChanges, Spool
from neotoma_server.store.scratch import scratch_file
from neotoma_server.store.working_entity import WorkingEntity

_MAX_LOADED_BYTES = 4 * MIB


class NeedsLock(Exception):
    """A workspace without the lock cannot go on. It has stored nothing."""


class Workspace:
    """Flush before any query that must see pending changes.

    It holds the space's head locked, unless it is given a head to assume. Then it has no
    transaction, and must do its work with reads and one commit, which checks that the head is still
    that one. A head never comes back, so if it is, all of those reads saw the same moment.
    """

    def __init__(
        self,
        instance: Instance,
        connection: Connection,
        space: str,
        catalog: Catalog | None = None,
        assumed_head: log.Head | None = None,
    ) -> None:
        self.instance = instance
        self.connection = connection
        self.space = space
        self.is_locked = assumed_head is None
        with interrupted_by(instance.database.interrupt, connection):
            self.first_head = self.head = assumed_head or log.lock_head(connection, space)
        self.catalog = catalog or instance.catalogs.at(
            connection, space, self.head.catalog_position
        )
        self.cursors = instance.cursors(space)
        self.changes = RowChanges()
        self.event_batches: list[EventBatch] = []
        self._has_written = False
        self._entities: dict[str, WorkingEntity] = {}
        self._unsaved: dict[str, WorkingEntity] = {}
        self._observations: dict[str, log.Known] = {}
        self._released: dict[WorkingEntity, int] = {}
        self._released_bytes = 0

    def next_recorded_at_us(self) -> int:
        """Never behind the last, even on another machine's clock, so a time has one position."""
        return max(self.instance.clock.now_us(), self.head.recorded_at_us + 1)

    def history(self, position: int) -> History:
        """It sees only what has been flushed."""
        return History(self.connection, self.space, Moment(position), self.catalog.reverts)

    def load_entities(self, entity_ids: Iterable[str]) -> None:
        missing = {entity_id for entity_id in entity_ids if entity_id not in self._entities}
        if not missing:
            return
        found = entities.by_ids(self.connection, self.space, missing)
        for entity_id in missing:
            stored = found.get(entity_id) or StoredEntity(
                entity_id, state=EntityState(awaits_outsiders=True)
            )
            schema = self.catalog.schema(type_of(entity_id))
            self._entities[entity_id] = self.working_copy(stored, schema)
        if survivors := [stored.survivor_id for stored in found.values() if stored.survivor_id]:
            self.load_entities(survivors)

    def working_copy(self, stored: StoredEntity, schema: TypeSchema) -> WorkingEntity:
        if stored.is_spilled and not self.is_locked:
            raise NeedsLock  # It may be long work, and a rebuild could change its rows unnoticed.
        cells = CellReader(self.connection, self.space, stored.entity_id)
        return WorkingEntity(stored, schema, cells)

    def entity(self, entity_id: str) -> WorkingEntity:
        """The entity or, if it is merged, its survivor. One that does not exist yet is empty."""
        own = self._entities.get(entity_id) or self.own_row(entity_id)
        return self.own_row(own.survivor_id) if own.survivor_id else own

    def own_row(self, entity_id: str) -> WorkingEntity:
        if entity_id not in self._entities:
            self.load_entities([entity_id])
        return self._entities[entity_id]

    def touch(self, entity: WorkingEntity, position: int) -> None:
        entity.version = position
        self._unsaved[entity.entity_id] = entity

    def advance(self, entity: WorkingEntity, position: int) -> None:
        """`touch`, for an observation that a read of the entity's past will have to apply."""
        self.touch(entity, position)
        entity.until_keyframe -= 1
        entity.keyframe_if_due(self.space, self.changes)

    def release(self, entity: WorkingEntity) -> None:
        """Its cells need not stay at hand. Once such cells are many, they are written and go."""
        if not entity.loaded_bytes:
            return
        self._released_bytes += entity.loaded_bytes - self._released.get(entity, 0)
        self._released[entity] = entity.loaded_bytes
        if self._released_bytes > _MAX_LOADED_BYTES:
            self.flush()
            for released in self._released:
                released.unload()
            self._released, self._released_bytes = {}, 0

    def forget_entities(self) -> None:
        """For when their rows are about to change behind the workspace's back."""
        if self._unsaved or self._has_written or self.head != self.first_head:
            self.flush()
        self._entities.clear()
        self._released, self._released_bytes = {}, 0

    def forget_observations(self) -> None:
        self._observations.clear()

    def note_direct_change(self) -> None:
        """Call before changing rows other than through `changes`."""
        self._has_written = True

    def note_erasure(self) -> None:
        self.note_direct_change()
        self.instance.database.note_erasure(self.connection)

    def observations(self, observation_ids: Iterable[str]) -> dict[str, log.Known]:
        """Holds at least those of the IDs that are in the log."""
        if missing := {wanted for wanted in observation_ids if wanted not in self._observations}:
            self.flush()
            self._observations |= log.known_observations(self.connection, self.space, missing)
        return self._observations

    def holders_of(self, identifiers: set[str], most_each: int) -> dict[str, list[str]]:
        """The first few live entities that have each identifier, pending changes included."""
        if self.is_locked:
            self.flush()
        most_stored = most_each + len(self._unsaved)
        stored = entries.holders_of(self.connection, self.space, identifiers, most_stored)
        holders = {key: set(stored[key]) - self._unsaved.keys() for key in identifiers}
        for entity in filter(lambda entity: entity.state.is_live, self._unsaved.values()):
            for key in identifiers.intersection(identifiers_of(entity.state, entity.schema)):
                holders[key].add(entity.entity_id)
        return {key: sorted(entity_ids)[:most_each] for key, entity_ids in holders.items()}

    def flush(self, announcement: str = "") -> None:
        self._save_entities()
        if self.changes:
            if not self.is_locked:
                raise NeedsLock
            self.instance.database.apply(self.connection, self.changes, announcement)
            self.changes = RowChanges()
            self._has_written = True

    def apply_when_ready(self, steps: Iterable[RowChanges]) -> None:
        """Work out many changes, and only then write them, so as to block other spaces briefly."""
        database = self.instance.database
        with scratch_file() as file:
            spool = Spool(file)
            with (
                nullcontext()
                if self._has_written or was_overtaken()
                else database.sparing_other_spaces(self.connection)
            ):
                for changes in steps:
                    spool.add(changes)
            if log.lock_head(self.connection, self.space) != self.first_head:
                raise Overtaken
            for changes in spool:
                database.apply(self.connection, changes)
                self._has_written = True

    def commit(self, announcement: str) -> None:
        if self.head != self.first_head:
            log.queue_head(self.changes, self.head)
        else:
            announcement = ""
        if self.is_locked:
            self.flush(announcement)
            self.connection.commit()
            return
        self._save_entities()
        database = self.instance.database
        if not database.apply_if_unmoved(
            self.connection, self.changes, announcement, self.first_head
        ):
            raise NeedsLock

    def _save_entities(self) -> None:
        for entity in self._unsaved.values():
            entity.save(self.space, self.changes)
        self._unsaved.clear()


class Affected(Struct, gc=False):
    """One entity's share of an outcome, which becomes one event."""

    entity_id: str
    change: Change = field(default_factory=Change)
    created: bool = False
    other_entity_id: str = ""
    is_target: bool = False
    link_kind: str = ""
    reference_change: ReferenceChange.ValueType = REFERENCE_CHANGE_UNSPECIFIED
    vanished: bool = False
    # Of a change to a schema, which has no entity.
    entity_type: str = ""
    entities_changed: int = 0


class Outcome(Struct):
    record: Record
    # The record's own entity, or its survivor, comes first.
    affected: list[Affected]
    # The later observation that overrides a statement which the latest decides.
    outranked_by: str = ""
    # The entity is deleted.
    is_hidden: bool = False
    reverted_by: str = ""
    # Why the statement makes no sense here. An origin refuses it; a peer must take it anyway.
    objection: Fault | None = None

    def decided_by(self, observation_id: str) -> None:
        if observation_id != self.record.observation_id:
            self.outranked_by = observation_id
