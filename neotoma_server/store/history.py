"""The log as it stood at one moment, and the entities that replaying it gives.

Every replay is set up here: a write's after a retraction, a merge, an erasure, a revert or a change
of schema, a read's of the past, and verify's. So they agree on which observations count.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import Connection

from neotoma_server.core.kinds import LINK_KINDS, MERGE_KINDS, RETRACTION_KINDS
from neotoma_server.core.merges import Merges
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.replay import Replay, Retracted, retracted_by
from neotoma_server.core.reverts import Reverts
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.store import log

FOR_EVER_US = 2**63 - 1


class Moment(NamedTuple):
    """What was known at a position, of what had been observed by a time."""

    position: int
    observed_by_us: int = FOR_EVER_US


class History:
    def __init__(
        self,
        connection: Connection,
        space: str,
        moment: Moment,
        reverts: Reverts,
        on_replayed: Callable[[Record], None] | None = None,
    ) -> None:
        """The reverts are those known at the moment. Valid time has no say in them."""
        self.reverts = reverts
        self._connection = connection
        self._space = space
        self._moment = moment
        self._on_replayed = on_replayed

    def knows(self, record: Record) -> bool:
        position, observed_by_us = self._moment
        return record.position <= position and record.observed_at_us <= observed_by_us

    def counts(self, record: Record) -> bool:
        return self.knows(record) and not self.reverts.covering(record)

    def merges(self, entity_ids: Collection[str]) -> Merges:
        """Of every entity that was ever joined to these."""
        found = log.merge_records(self._connection, self._space, entity_ids, self._moment.position)
        return Merges(filter(self.counts, found))

    def own_merges(self, entity_id: str) -> Merges:
        """Just enough to say where it points itself."""
        found = log.statements_by(self._connection, self._space, [entity_id], MERGE_KINDS)
        return Merges(sorted(filter(self.counts, found), key=lambda record: record.position))

    def retractions(self, entity_ids: Collection[str]) -> list[Record]:
        """The retractions and reinstatements on the entities."""
        found = log.statements_by(self._connection, self._space, entity_ids, RETRACTION_KINDS)
        return list(filter(self.counts, found))

    def retracted(self, entity_ids: Collection[str]) -> set[Retracted]:
        return retracted_by(self.retractions(entity_ids))

    def links_from(self, entity_ids: Collection[str]) -> list[Record]:
        """The link or unlink that decides, for each kind and each two ends as they were named."""
        return self._deciding_links(
            log.statements_by(self._connection, self._space, entity_ids, LINK_KINDS)
        )

    def links_to(self, entity_ids: Collection[str]) -> list[Record]:
        return self._deciding_links(
            log.statements_about(self._connection, self._space, entity_ids, LINK_KINDS)
        )

    def replay(self, members: list[str], schema: TypeSchema) -> Replay:
        """The survivor comes first, then those that are merged into it."""
        return self._replay(members, schema, self.retracted(members), self._records(members))

    def replay_each(
        self, entity_ids: Collection[str], schema_of: Callable[[str], TypeSchema]
    ) -> Iterator[tuple[str, Replay]]:
        """For entities that have no members, and so can share their queries."""
        retracted: dict[str, set[Retracted]] = defaultdict(set)
        for target in self.retracted(entity_ids):
            retracted[target[0]].add(target)
        remaining = set(entity_ids)
        for entity_id, records in groupby(self._records(entity_ids), lambda r: r.entity_id):
            remaining.remove(entity_id)
            yield (
                entity_id,
                self._replay([entity_id], schema_of(entity_id), retracted[entity_id], records),
            )
        for entity_id in sorted(remaining):
            yield entity_id, self._replay([entity_id], schema_of(entity_id), (), ())

    def resume(
        self, members: list[str], schema: TypeSchema, state: EntityState, position: int
    ) -> Replay | None:
        """Go on from the state at an earlier position. None if anything has been undone since."""
        earlier = {members[0], *state.merged_ids}
        joined = set(members) - earlier
        if not earlier.issubset(members) or (joined and not state.awaits_outsiders):
            return None
        replay = Replay(members[0], state, schema, self.reverts)
        replay.last_position = position
        for record in self._records(earlier, after=position):
            if record.kind in RETRACTION_KINDS:
                return None
            replay.take([record])
        if joined:
            joining = self.join(members[0], joined, schema, state)
            replay.last_position = max(replay.last_position, joining.last_position)
        return replay

    def join(
        self, survivor_id: str, joined: Collection[str], schema: TypeSchema, state: EntityState
    ) -> Replay:
        """Add new members to a survivor's state, as if their observations had just arrived."""
        assert state.awaits_outsiders
        state.merged_ids = sorted([*state.merged_ids, *joined])
        replay = Replay(survivor_id, state, schema, self.reverts, self.retracted(joined))
        replay.take(self._records(joined))
        return replay

    def _records(self, entity_ids: Collection[str], after: int = 0) -> Iterator[Record]:
        up_to = self._moment.position
        found = log.entity_records(self._connection, self._space, entity_ids, up_to, after)
        for record in filter(self.knows, found):
            if self._on_replayed:
                self._on_replayed(record)
            yield record

    def _deciding_links(self, records: Iterable[Record]) -> list[Record]:
        in_order = sorted(filter(self.counts, records), key=lambda record: record.order)
        return list({(r.entity_id, r.link_kind, r.to_entity_id): r for r in in_order}.values())

    def _replay(
        self,
        members: list[str],
        schema: TypeSchema,
        retracted: Collection[Retracted],
        records: Iterable[Record],
    ) -> Replay:
        state = EntityState(merged_ids=members[1:], awaits_outsiders=True)
        replay = Replay(members[0], state, schema, self.reverts, retracted)
        replay.take(records)
        return replay
