"""Finds the entities that an index has yet to take in, and reads them as documents."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE
from neotoma_server.core.kinds import LINK_KINDS, MERGE_KINDS
from neotoma_server.core.search.documents import Document, document_of
from neotoma_server.store import entities, events, log, tables
from neotoma_server.store.entities import CellReader, StoredEntity, cells_of
from neotoma_server.store.packing import unpack_cell
from neotoma_server.store.search.progress import Progress


class Backlog(NamedTuple):
    # In order.
    entity_ids: list[str]
    goal: int
    # Whether these are all that are left on the way to the goal.
    is_whole: bool


def backlog_of(connection: Connection, progress: Progress, limit: int) -> Backlog:
    """About `limit` entities, from as many whole writes as it takes to find them."""
    space, goal, is_resumed = progress.space, progress.position, bool(progress.done_to)
    changed: set[str] = set()
    regrouped: set[str] = set()
    refitted_types: set[str] = set()
    event_count = 0
    for batch in _batches_after(connection, space, progress.position):
        for event in batch.events:
            if event.entities_changed:
                refitted_types.add(event.entity_type)
            elif event.entity_id and event.kind not in LINK_KINDS and not event.reference_change:
                changed.add(event.entity_id)
                if event.kind in (*MERGE_KINDS, OBSERVATION_KIND_ERASE):
                    regrouped.add(event.entity_id)
        goal, event_count = batch.position, event_count + len(batch.events)
        if goal >= progress.goal if is_resumed else event_count >= limit:
            break
    for merge in log.merge_records(connection, space, regrouped, goal):
        changed.update(filter(None, (merge.entity_id, merge.target)))

    left = sorted(entity_id for entity_id in changed if entity_id > progress.done_to)
    if refitted_types:
        of_types = [tables.entities.c.entity_type.in_(refitted_types)]
        swept = entities.ids_in_order(connection, space, of_types, progress.done_to, False, limit)
        left = sorted({*left, *swept})
        if len(swept) == limit:
            return Backlog(left[:limit], goal, is_whole=False)
    return Backlog(left[: 2 * limit], goal, is_whole=len(left) <= 2 * limit)


def _batches_after(
    connection: Connection, space: str, position: int
) -> Iterator[events.EventBatch]:
    while batches := events.batches_after(connection, space, position):
        yield from batches
        position = batches[-1].position


def document_for(
    connection: Connection, space: str, stored: StoredEntity | None
) -> Document | None:
    """None unless the entity is live."""
    if stored is None or stored.survivor_id or not stored.state.is_live:
        return None
    if stored.is_spilled:
        packed = CellReader(connection, space, stored.entity_id).in_order()
        return document_of(stored.state.keys, ((key, unpack_cell(cell)) for key, cell in packed))
    return document_of(stored.state.keys, cells_of(stored.state))
