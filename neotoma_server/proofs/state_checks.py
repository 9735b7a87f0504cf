"""Replays the log entity by entity, and compares the result with the stored state.

Writes reduce one observation at a time, so this is also a second route to the same answer.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import filterfalse
from typing import Any

from msgspec.structs import replace

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE
from neotoma_server.core.index_entries import absences_of, entries_of
from neotoma_server.core.kinds import CATALOG_KINDS, MERGE_KINDS
from neotoma_server.core.merges import Merges
from neotoma_server.core.names import type_of
from neotoma_server.core.queries import cell_comparable, comparables_of
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.replay import Replay
from neotoma_server.proofs.damage import Damaged, unreadable_as
from neotoma_server.read.past import Past
from neotoma_server.read.view import View
from neotoma_server.store import erasures, lineage, surveys
from neotoma_server.store.conditions import comparables_members
from neotoma_server.store.entities import StoredEntity, cells_of, status_of, stored_entity
from neotoma_server.store.history import History, Moment
from neotoma_server.store.links import LinkRow
from neotoma_server.store.packing import unpack_state
from neotoma_server.store.surveys import CellRow, DerivedRow, IndexRow

# These can change an entity that they neither name nor link to.
_FAR_REACHING_KINDS = (*MERGE_KINDS, *CATALOG_KINDS, OBSERVATION_KIND_ERASE)
_BUCKETS = 1 << 14
_BUCKETS_LOOKED_INTO = 64


def check_state(view: View) -> Iterator[tuple[int, int]]:
    """Yields how many more entities and observations it has been through.

    Hashes of the rows that should exist are summed into buckets, and those of the rows that do are
    taken off. If a bucket is left over, its few entities are gone through again, one sum for each.
    """
    with unreadable_as(Damaged):
        buckets = _Sums(lambda entity_id: hash(entity_id) % _BUCKETS)
        yield from _Pass(view, buckets).run()
        if left_over := set(buckets.left_over()[:_BUCKETS_LOOKED_INTO]):
            by_entity = _Sums(lambda e: str(e) if hash(e) % _BUCKETS in left_over else None)
            for _ in _Pass(view, by_entity).run():
                yield 0, 0
            message = "Its index entries, cells, links or bases are not those that the log gives."
            raise Damaged(message, entity_id=by_entity.left_over()[0])


class _Sums:
    def __init__(self, group_of: Callable[[str], Hashable]) -> None:
        # None leaves the entity out.
        self.group_of = group_of
        self._sums: Counter[Any] = Counter()

    def add(self, row: DerivedRow, sign: int = 1) -> None:
        entity_id = row.from_id if isinstance(row, LinkRow) else row.entity_id
        if (group := self.group_of(entity_id)) is not None:
            self._sums[group] += sign * hash(row)

    def left_over(self) -> list[Any]:
        return sorted(group for group, total in self._sums.items() if total)


class _Pass:
    def __init__(self, view: View, sums: _Sums) -> None:
        self._view = view
        self._connection, self._space = view.connection, view.space
        self._history = History(
            view.connection,
            view.space,
            Moment(view.head.position),
            view.catalog.reverts,
            self._add_bases,
        )
        self._sums = sums
        self._record_count = 0

    def run(self) -> Iterator[tuple[int, int]]:
        for page in surveys.entity_ids(self._connection, self._space):
            entity_ids = [e for e in page if self._sums.group_of(e) is not None]
            self._record_count = 0
            if entity_ids:
                self._check_or_narrow(entity_ids)
            yield len(entity_ids), self._record_count
        for rows in surveys.derived_rows(self._connection, self._space):
            for row in rows:
                self._sums.add(row, -1)
            yield 0, 0

    def _check_or_narrow(self, entity_ids: list[str]) -> None:
        """If the page cannot be read, its entities are tried one by one, to name the right one."""
        try:
            with unreadable_as(Damaged):
                self._check_page(entity_ids)
        except Damaged as found:
            for entity_id in [] if found.damage.entity_id else entity_ids:
                with unreadable_as(partial(Damaged, entity_id=str(entity_id))):
                    self._check_page([entity_id])
            raise

    def _check_page(self, entity_ids: list[str]) -> None:
        connection, space = self._connection, self._space
        rows = surveys.entity_rows(connection, space, entity_ids)
        merges = self._history.merges(entity_ids)
        erased_until_us = erasures.erased_until_us(connection, space, entity_ids)
        last_positions = surveys.last_positions(connection, space, entity_ids)
        for entity_id, replay in self._replays(entity_ids, merges):
            state = replay.state if replay else EntityState()
            self._record_count += replay.record_count if replay else 0
            if (row := rows.get(entity_id)) is None:
                raise Damaged("Its state is missing.", entity_id=entity_id)
            survivor_id = merges.survivor(entity_id)
            expected = StoredEntity(
                entity_id,
                survivor_id=None if survivor_id == entity_id else survivor_id,
                erased_until_us=erased_until_us.get(entity_id, 0),
                state=state,
            )
            self._check_row(row, expected)
            if survivor_id == entity_id:
                last = max(last_positions.get(entity_id, 0), merges.touched_at(entity_id))
                self._check_version(entity_id, row.version, last, state.merged_ids)
        self._add_links(entity_ids)
        for keyframe in surveys.keyframes(connection, space, entity_ids):
            self._check_keyframe(keyframe.entity_id, keyframe.position, keyframe.packed)

    def _check_version(self, entity_id: str, version: int, last: int, members: list[str]) -> None:
        connection, space = self._connection, self._space
        if members:
            last = max([last, *surveys.last_positions(connection, space, members).values()])
        if version != last and (
            version < last or surveys.kind_at(connection, space, version) not in _FAR_REACHING_KINDS
        ):
            raise Damaged("Its version is not that of its history.", entity_id=entity_id)

    def _replays(
        self, entity_ids: list[str], merges: Merges
    ) -> Iterator[tuple[str, Replay | None]]:
        """None for an entity that is merged into another."""
        history, schema_of = self._history, self._view.schema_of
        yield from history.replay_each(list(filterfalse(merges.involves, entity_ids)), schema_of)
        for entity_id in filter(merges.involves, entity_ids):
            if merges.survivor(entity_id) == entity_id:
                members = [entity_id, *merges.merged_into(entity_id)]
                yield entity_id, history.replay(members, schema_of(entity_id))
            else:
                yield entity_id, None

    def _check_row(self, row: Any, expected: StoredEntity) -> None:
        entity_id, state = expected.entity_id, expected.state
        stored = stored_entity(row)
        is_same = _agree(self._view.with_fields(stored, None), state)
        columns = (
            type_of(entity_id),
            status_of(state, expected.survivor_id).value,
            state.conflict_count > 0,
            expected.survivor_id,
            expected.erased_until_us,
            {} if stored.is_spilled else comparables_members(comparables_of(state)),
        )
        if not is_same or columns != (
            row.entity_type,
            row.status,
            row.in_conflict,
            row.survivor_id,
            row.erased_until_us,
            row.comparables,
        ):
            raise Damaged("Its state is not the one that the log gives.", entity_id=entity_id)
        schema = self._view.schema_of(entity_id)
        for entry in entries_of(state, schema) | absences_of(state, schema):
            self._sums.add(IndexRow(entity_id, *entry))
        for (name, part), _ in cells_of(state) if stored.is_spilled else ():
            self._sums.add(
                CellRow(entity_id, name, part, cell_comparable(state.fields[name], part))
            )

    def _add_bases(self, record: Record) -> None:
        if record.observation.based_on:
            for row in lineage.rows_of(record):
                self._sums.add(row)

    def _add_links(self, entity_ids: list[str]) -> None:
        found = self._history.links_from(entity_ids)
        merges = self._history.merges({end for r in found for end in (r.entity_id, r.to_entity_id)})
        for record in found:
            survivors = map(merges.survivor, (record.entity_id, record.to_entity_id))
            self._sums.add(LinkRow.of(self._space, record, *survivors))

    def _check_keyframe(self, entity_id: str, position: int, packed: bytes) -> None:
        """Each is checked from the one before, which has been checked, unless a revert made it."""
        up_to = 0 if position in self._view.catalog.reverts.positions else position - 1
        then = Past(self._view, Moment(position)).rebuilt(entity_id, keyframes_up_to=up_to)
        if position > self._view.head.position or not _agree(unpack_state(packed), then.state):
            message = f"Its state at position {position} is not the one that the log gives."
            raise Damaged(message, entity_id=entity_id)


def _agree(stored: EntityState, replayed: EntityState) -> bool:
    """What is awaited depends on the order of arrival, and nothing that is served does."""
    awaiting = {"awaited": {}, "awaited_retracted": [], "awaits_outsiders": False}
    return stored == replayed or replace(stored, **awaiting) == replace(replayed, **awaiting)
