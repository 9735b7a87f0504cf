"""The keyword index and the vector index, and how a step takes either along the log.

A step finds in the events which entities have changed, and reads them as they are now, not as they
were, so it is always safe to repeat. Its transactions are short, and it computes between them: an
open read would hold up the rewriting of a SQLite file after an erasure, and an open write would
hold up that engine's writers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import groupby, islice
from typing import ClassVar, NamedTuple

import numpy as np

from neotoma.v1 import schema_pb2
from neotoma.v1.event_pb2 import Event
from neotoma.v1.observation_pb2 import (
    OBSERVATION_KIND_CORRECTION,
    OBSERVATION_KIND_ERASE,
    OBSERVATION_KIND_FACTS,
)
from neotoma_server.core.kinds import LINK_KINDS, MERGE_KINDS
from neotoma_server.core.names import type_of
from neotoma_server.core.schemas import Catalog
from neotoma_server.instance import Instance
from neotoma_server.search.model import Model
from neotoma_server.search.sequences import group_and_order, part_ids, place_of, whole_type
from neotoma_server.search.text import KEYS, Analyzer, Document, document_for, passages_of
from neotoma_server.store import Connection, entities, events, log, search, segments
from neotoma_server.store.bounded import chunks
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.search import WORDS, Progress, Scored, Vectors, best_first, by_type
from neotoma_server.store.segments import (
    MAX_ENTITIES,
    Place,
    Segment,
    built,
    digests_of,
    merged,
)

_ENTITIES_PER_READ = 256
# These cannot delete an entity or bring it back.
_CLAIM_KINDS = (OBSERVATION_KIND_FACTS, OBSERVATION_KIND_CORRECTION)


class Entry(NamedTuple):
    """What the indexes take of an entity."""

    document: Document
    # Empty unless its type is one.
    sequence: schema_pb2.Sequence
    place: Place


# By entity. None takes it out of the index.
Entries = Mapping[str, Entry | None]
Storing = Callable[[Connection], None]

# A merge and an erasure each go through whole segments, so this bounds their time and memory.
_MAX_MERGED_BYTES = 6_000_000
_SEGMENTS_PER_MERGE = 4

# About as much English as the model takes at once.
_PASSAGE_CHARACTERS = 900
_MAX_PASSAGES = 32


class Outdated(Exception):
    """Something else has changed the index meanwhile, or is doing so."""


class Index(ABC):
    entities_per_step: ClassVar[int]
    characters_per_step: ClassVar[int]

    def __init__(self, instance: Instance, name: str) -> None:
        self.database = instance.database
        self._catalogs = instance.catalogs
        self.name = name

    @abstractmethod
    def prepare(self, space: str, entries: Entries) -> Storing:
        """Do all the work that needs no lock."""

    @abstractmethod
    def tidy(self, space: str) -> bool:
        """Do one piece of upkeep. False if there was none to do."""

    def step(self, space: str) -> tuple[int, bool]:
        """Returns the position that the index has reached, and whether the log ended there."""
        with self.database.reading() as connection:
            head = log.read_head(connection, space)
            end = head.position
            before = search.progress_of(connection, space).get(self.name)
            if (before.position if before else 0) >= end:
                return end, True
            catalog = self._catalogs.at(connection, space, head.catalog_position)
            backlog = before and _backlog_of(connection, before, catalog, self.entities_per_step)
        if not (before and backlog):
            with self.database.writing() as connection:
                search.begin_index(connection, space, self.name)
                connection.commit()
            return 0, False
        if backlog.goal == before.position:
            raise LookupError("The log has grown, but its events are missing.")

        entries = self._read(space, catalog, backlog.entity_ids)
        after = before._replace(position=backlog.goal, goal=backlog.goal, done_to="")
        if not backlog.is_whole or len(entries) < len(backlog.entity_ids):
            after = after._replace(position=before.position, done_to=max(entries))
        self.commit(after, self.prepare(space, entries))
        return after.position, after.position >= end

    def commit(self, after: Progress, store: Storing) -> None:
        with self.database.writing() as connection:
            if not search.advance_index(connection, after):
                raise Outdated
            store(connection)
            connection.commit()

    def _read(self, space: str, catalog: Catalog, entity_ids: list[str]) -> Entries:
        """As many of the first as a step has room for."""
        entries: dict[str, Entry | None] = {}
        room = self.characters_per_step
        for chunk in chunks(entity_ids, _ENTITIES_PER_READ):
            searched = [e for e in chunk if not catalog.schema(type_of(e)).message.bookkeeping]
            with self.database.reading() as connection:
                found = entities.by_ids(connection, space, searched)
                for entity_id in chunk:
                    entry = _entry_for(connection, space, catalog, found.get(entity_id))
                    entries[entity_id] = entry
                    if entry and (room := room - sum(map(len, entry.document.values()))) <= 0:
                        return entries
        return entries


def _entry_for(
    connection: Connection, space: str, catalog: Catalog, stored: entities.StoredEntity | None
) -> Entry | None:
    if stored is None or (document := document_for(connection, space, stored)) is None:
        return None
    schema = catalog.schema(type_of(stored.entity_id))
    sequence = schema.message.sequence
    group, order = group_and_order(connection, space, stored, sequence)
    if group and group.reference and whole_type(schema):
        wholes = entities.by_ids(connection, space, [group.reference])
        if any(whole.state.is_deleted for whole in wholes.values()):
            return None
    return Entry(document, sequence, place_of(sequence, group, order))


class WordIndex(Index):
    """A new segment for each type in each step, and merges in between."""

    entities_per_step = 4000
    characters_per_step = 1_000_000

    def __init__(self, instance: Instance, analyzer: Analyzer) -> None:
        super().__init__(instance, f"{WORDS} {analyzer.name}")
        self.analyzer = analyzer

    def prepare(self, space: str, entries: Entries) -> Storing:
        changes, ids_by_type = RowChanges(), by_type(entries)
        with self.database.reading() as connection:
            existing = segments.of_types(connection, space, ids_by_type)
        digests = {entity_type: digests_of(ids) for entity_type, ids in ids_by_type.items()}
        for segment in existing:
            outdated = segment.roster.mask_of(digests[segment.entity_type])
            segments.mark_dead(changes, segment, outdated)
        for entity_type, entity_ids in ids_by_type.items():
            terms, places = {}, {}
            for entity_id in entity_ids:
                if entry := entries[entity_id]:
                    document, sequence, places[entity_id] = entry
                    terms[entity_id] = self.analyzer.indexed_terms(entity_type, document, sequence)
            if terms:
                segments.add(changes, space, entity_type, *built(terms, places))
        return partial(self.database.apply, changes=changes) if changes else lambda _: None

    def tidy(self, space: str) -> bool:
        with self.database.reading() as connection:
            group = next(_due_merges(segments.of_types(connection, space, None)), None)
            if not group:
                return False
            before = search.progress_of(connection, space)[self.name]
            pages = [list(segments.pages(connection, space, s.page_ids).values()) for s in group]
        changes = RowChanges()
        parts = [(s.roster, s.live, own) for s, own in zip(group, pages, strict=True)]
        segments.add(changes, space, group[0].entity_type, *merged(parts))
        for segment in group:
            segments.drop(changes, segment)
        self.commit(before, partial(self.database.apply, changes=changes))
        return True


def _due_merges(all_segments: list[Segment]) -> Iterator[list[Segment]]:
    """Several segments of about one size, or one that is mostly dead.

    The largest must not outweigh the rest, so a posting's segment at least doubles with each
    rewrite, and it is rewritten only a logarithmic number of times.
    """
    in_order = sorted(all_segments, key=lambda segment: (segment.entity_type, _weight(segment)))
    for _, of_type in groupby(in_order, key=lambda segment: segment.entity_type):
        smallest, count, weight = list(of_type), 0, 0.0
        longest: list[Segment] = []
        for taken, segment in enumerate(smallest, 1):
            count += int(np.count_nonzero(segment.live))
            if count > MAX_ENTITIES or weight + _weight(segment) > _MAX_MERGED_BYTES:
                break
            if taken >= _SEGMENTS_PER_MERGE and _weight(segment) <= weight:
                longest = smallest[:taken]
            weight += _weight(segment)
        if longest:
            yield longest
    yield from ([segment] for segment in in_order if segment.live.mean() < 0.5)


def _weight(segment: Segment) -> float:
    """Tiny segments count alike, since each costs a query as much as a small one does."""
    return max(segment.size_bytes * float(segment.live.mean()), 1000)


class VectorIndex(Index):
    """An embedding for each passage of each entity."""

    entities_per_step = 64
    characters_per_step = 20_000

    def __init__(self, instance: Instance, model: Model) -> None:
        super().__init__(instance, f"vectors {model.fingerprint}")
        self.model = model
        self.graphs = search.graphs_if_available(self.database, model.fingerprint, model.dimensions)

    def prepare(self, space: str, entries: Entries) -> Storing:
        passages = {
            entity_id: _passages(each) if each else [] for entity_id, each in entries.items()
        }
        rows = self.model.embed([text for texts in passages.values() for text in texts])
        by_entity = {}
        for entity_id, texts in passages.items():
            by_entity[entity_id], rows = rows[: len(texts)], rows[len(texts) :]

        def store(connection: Connection) -> None:
            search.remove_vectors(connection, space, entries, self.model.fingerprint)
            search.add_vectors(connection, space, self.model.fingerprint, by_entity)

        if self.graphs:
            self.graphs.note_growth(space, by_type(entries))
        return store

    def tidy(self, space: str) -> bool:
        return bool(self.graphs and self.graphs.build_one(space))

    def nearest(
        self,
        connection: Connection,
        space: str,
        types: Collection[str] | None,
        query: Vectors,
        limit: int,
        among: Collection[str] | None = None,
    ) -> list[Scored]:
        """Each type is searched apart, so that none affects what is found of another."""
        found: list[Scored] = []
        allowed = None if among is None else by_type(among)
        for entity_type in entities.entity_types(connection, space) if types is None else types:
            ids = None if allowed is None else allowed.get(entity_type, [])
            if self.graphs:
                found += self.graphs.nearest(connection, space, entity_type, query, limit, ids)
            else:
                model = self.model.fingerprint
                found += search.nearest(connection, space, model, entity_type, query, limit, ids)
        return best_first(found)[:limit]


def _passages(entry: Entry) -> list[str]:
    """Keys are left out, since they seldom mean anything. So is all but a member's own words."""
    document, sequence, _ = entry
    if sequence.text_field and sequence.text_field in document:
        names = filter(None, (sequence.speaker_field, sequence.text_field))
        text = ": ".join(document[name] for name in names if name in document)
    else:
        text = "\n".join(f"{field}: {text}" for field, text in document.items() if field != KEYS)
    spans = islice(passages_of(text, _PASSAGE_CHARACTERS), _MAX_PASSAGES)
    return [text[start:end] for start, end in spans if text]


class _Backlog(NamedTuple):
    # In order.
    entity_ids: list[str]
    goal: int
    # Whether these are all that are left on the way to the goal.
    is_whole: bool


def _backlog_of(
    connection: Connection, progress: Progress, catalog: Catalog, limit: int
) -> _Backlog:
    """About `limit` entities, from as many whole writes as it takes to find them."""
    space, goal, is_resumed = progress.space, progress.position, bool(progress.done_to)
    changed: set[str] = set()
    regrouped: set[str] = set()
    refitted_types: set[str] = set()
    whole_types = set(map(whole_type, catalog.recorded.values()))
    event_count = 0
    for batch in _batches_after(connection, space, progress.position):
        for event in batch.events:
            if event.entities_changed or _may_change_entries(event, catalog):
                refitted_types.add(event.entity_type)
            elif event.entity_id and event.kind not in LINK_KINDS and not event.reference_change:
                changed.add(event.entity_id)
                if event.kind in (*MERGE_KINDS, OBSERVATION_KIND_ERASE):
                    regrouped.add(event.entity_id)
                if event.entity_type in whole_types and event.kind not in _CLAIM_KINDS:
                    changed.update(part_ids(connection, space, catalog, event.entity_id))
        goal, event_count = batch.position, event_count + len(batch.events)
        if goal >= progress.goal if is_resumed else event_count >= limit:
            break
    for merge in log.merge_records(connection, space, regrouped, goal):
        changed.update(filter(None, (merge.entity_id, merge.target)))

    left = sorted(entity_id for entity_id in changed if entity_id > progress.done_to)
    if refitted_types:
        swept = entities.ids_in_order(
            connection, space, refitted_types, progress.done_to, False, limit
        )
        left = sorted({*left, *swept})
        if len(swept) == limit:
            return _Backlog(left[:limit], goal, is_whole=False)
    return _Backlog(left[: 2 * limit], goal, is_whole=len(left) <= 2 * limit)


def _may_change_entries(event: Event, catalog: Catalog) -> bool:
    """Whether it changes the schema of a type that has ever been a sequence, or bookkeeping."""
    if event.entity_id or event.kind == OBSERVATION_KIND_ERASE:
        return False
    patches = catalog.patches.get(event.entity_type, ())
    schemas = (patch.observation.schema for patch in patches)
    return any(schema.HasField("sequence") or schema.HasField("bookkeeping") for schema in schemas)


def _batches_after(
    connection: Connection, space: str, position: int
) -> Iterator[events.EventBatch]:
    while batches := events.batches_after(connection, space, position):
        yield from batches
        position = batches[-1].position
