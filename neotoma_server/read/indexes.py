"""Who links to an entity, refers to it or holds an identifier: now, or at a past moment.

The database indexes only the present. An entity had other entries at a past moment only if it has
changed since, so the past's answer lies among those that the index names and those that have
changed. Each is rebuilt, and its entries of then decide.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Refusal
from neotoma_server.core.index_entries import IDENTIFIERS, REFERENCES, SUBMITTED, Entry, entries_of
from neotoma_server.core.limits import MAX_PAST_ENTITIES
from neotoma_server.core.names import type_of
from neotoma_server.read.past import Past
from neotoma_server.store import entities, entries, links
from neotoma_server.store.bounded import chunks
from neotoma_server.store.entities import StoredEntity
from neotoma_server.store.entries import Referrer
from neotoma_server.store.history import Moment
from neotoma_server.store.links import LinkRow

_Key = tuple[str, str]


def indexes_of(past: Past, most: int = MAX_PAST_ENTITIES) -> "Indexes":
    """The past's refuse to depend on more than `most` entities."""
    is_present = past.moment == Moment(past.view.head.position)
    return Indexes(past) if is_present else _PastIndexes(past, most)


class Indexes:
    """Those of the present. Links and referrers come in order, a batch at a time."""

    def __init__(self, past: Past) -> None:
        self.past = past
        self._view = past.view

    def links(
        self,
        stored: StoredEntity,
        is_outgoing: bool,
        kinds: Collection[str],
        after: _Key | None,
        batch_size: int,
    ) -> Iterator[list[LinkRow]]:
        """To or from live entities that may be read, by kind and then by the far end."""
        view = self._view
        while True:
            rows = links.live(
                view.connection,
                view.space,
                stored.entity_id,
                is_outgoing,
                kinds,
                after,
                batch_size,
                view.caller.readable_types(),
            )
            yield rows
            if len(rows) < batch_size:
                return
            after = link_key(rows[-1], is_outgoing)

    def referrers(
        self, keys: Collection[str], fields: Collection[str], after: _Key | None, batch_size: int
    ) -> Iterator[list[Referrer]]:
        view = self._view
        start = None if after is None else Referrer(*after, "", "")
        while True:
            rows = entries.referrers(view.connection, view.space, keys, fields, start, batch_size)
            yield rows
            if len(rows) < batch_size:
                return
            start = rows[-1]

    def holders(self, identifiers: Collection[str], most_each: int) -> dict[str, list[str]]:
        """Guests' submissions aside."""
        view = self._view
        return entries.holders_of(
            view.connection, view.space, identifiers, most_each, with_submitted=False
        )


def link_key(row: LinkRow, is_outgoing: bool) -> _Key:
    return row.kind, row.to_survivor if is_outgoing else row.from_survivor


class _PastIndexes(Indexes):
    def __init__(self, past: Past, most: int) -> None:
        super().__init__(past)
        self._most = most
        self._rebuilt: set[str] = set()
        self._types_rebuilt: set[str] = set()
        # By index and key: each entity's ID, with its entry.
        self._entries: dict[_Key, set[tuple[str, Entry]]] = defaultdict(set)

    def links(
        self,
        stored: StoredEntity,
        is_outgoing: bool,
        kinds: Collection[str],
        after: _Key | None,
        batch_size: int,
    ) -> Iterator[list[LinkRow]]:
        history, near = self.past.history, stored.entity_id
        members = [near, *stored.state.merged_ids]
        records = [
            (record.to_entity_id if is_outgoing else record.entity_id, record)
            for record in (history.links_from if is_outgoing else history.links_to)(members)
            if not kinds or record.link_kind in kinds
        ]
        self._check_count(len(records))
        far_ends = self.past.survivors({named for named, _ in records})
        deciding: dict[_Key, LinkRow] = {}
        for named, record in sorted(records, key=lambda pair: pair[1].order):
            if (far := far_ends.get(named)) and far.state.is_live:
                ends = (near, far.entity_id) if is_outgoing else (far.entity_id, near)
                row = LinkRow.of(self._view.space, record, *ends)
                deciding[link_key(row, is_outgoing)] = row
        rows = (deciding[key] for key in sorted(deciding) if after is None or key > after)
        yield [row for row in rows if row.is_linked]

    def referrers(
        self, keys: Collection[str], fields: Collection[str], after: _Key | None, batch_size: int
    ) -> Iterator[list[Referrer]]:
        present = next(super().referrers(keys, fields, None, self._most + 1))
        self._check_count(len(present))
        self._rebuild(row.entity_id for row in present)
        self._rebuild_changed(self._types)
        yield sorted(
            Referrer(entity_id, entry.field, key, entry.detail)
            for key in keys
            for entity_id, entry in self._entries[REFERENCES, key]
            if (not fields or entry.field in fields)
            and (after is None or (entity_id, entry.field) > after)
        )

    def holders(self, identifiers: Collection[str], most_each: int) -> dict[str, list[str]]:
        present = super().holders(identifiers, self._most + 1)
        self._rebuild(entity_id for found in present.values() for entity_id in found)
        self._rebuild_changed(map(type_of, identifiers))
        return {
            identifier: sorted(
                entity_id
                for entity_id, entry in self._entries[IDENTIFIERS, identifier]
                if entry.detail != SUBMITTED
            )[:most_each]
            for identifier in identifiers
        }

    @cached_property
    def _types(self) -> list[str]:
        view = self._view
        return list(
            filter(view.caller.may_read, entities.entity_types(view.connection, view.space))
        )

    def _rebuild_changed(self, types: Iterable[str]) -> None:
        view, moment = self._view, self.past.moment
        wanted = set(types) - self._types_rebuilt
        if not wanted:
            return
        self._types_rebuilt |= wanted
        # A schema decides which fields refer and identify, so a patch may change any entity's.
        redefined = {name for name in wanted if self._is_redefined(name)}
        self._rebuild(
            entities.changed_since(
                view.connection, view.space, wanted, redefined, *moment, self._most + 1
            )
        )

    def _is_redefined(self, entity_type: str) -> bool:
        then, now = self.past.catalog.schema(entity_type), self._view.catalog.schema(entity_type)
        return then.reference_types != now.reference_types or (
            set(then.identity_rules) != set(now.identity_rules)
        )

    def _rebuild(self, entity_ids: Iterable[str]) -> None:
        missing = set(entity_ids) - self._rebuilt
        self._rebuilt |= missing
        self._check_count(len(self._rebuilt))
        for chunk in chunks(missing):
            for stored in self.past.survivors(chunk).values():
                state = self._view.with_fields(stored, None)
                for entry in entries_of(state, self.past.schema_of(stored.entity_id)):
                    if entry.index_name in (REFERENCES, IDENTIFIERS):
                        self._entries[entry.index_name, entry.key].add((stored.entity_id, entry))

    def _check_count(self, count: int) -> None:
        if count > self._most:
            raise Refusal(
                reasons.ERROR_REASON_LIMIT_EXCEEDED,
                f"These links of the past depend on more than {self._most} entities that are "
                "linked or have changed since. Ask for a later moment, or for outgoing links "
                "alone.",
            )
