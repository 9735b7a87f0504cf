"""What joins entities to each other and to time: links, references and the timeline."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import graph_service_pb2 as pb
from neotoma.v1.history_service_pb2 import TimeRange
from neotoma.v1.value_pb2 import Value
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal
from neotoma_server.core.fields import whole_value
from neotoma_server.core.index_entries import TIMELINE, timeline_of, times_in
from neotoma_server.core.names import check_name, type_of
from neotoma_server.core.queries import time_bound
from neotoma_server.core.records import Record
from neotoma_server.core.references import Reference, keys_that_may_refer_to, references_in
from neotoma_server.core.values import TIME_FAMILY
from neotoma_server.read.identifiers import resolve_references
from neotoma_server.read.indexes import Indexes, indexes_of, link_key
from neotoma_server.read.past import Past, checked_us, moment_of
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.store import entities, entries, log
from neotoma_server.store.entities import StoredEntity
from neotoma_server.store.history import Moment

# Which of the four runs of edges, and two texts that order the edges within it.
_Place = tuple[int, tuple[str, str]]
_Run = Iterator[tuple[tuple[str, str], pb.Edge]]
# A time's comparable text, an entity's ID and a field.
_TimelinePlace = tuple[str, str, str]
_ENTITIES_PER_STEP = 500
# A scan has a thread of its own and can be cancelled, so it may rebuild as much as it needs.
_ANY_NUMBER = 2**30


def list_links(view: View, request: pb.ListLinksRequest) -> pb.ListLinksResponse:
    tokens = PageTokens(tuple[Moment, tuple[int, tuple[str, str]]], view, request)
    moment, after = tokens.place() or (moment_of(view, request.as_of), None)
    past = Past(view, moment if request.as_of.ByteSize() else Moment(view.head.position))
    size = page_size_of(request.page_size)
    edges = _Edges(past, request.direction, request.kinds, size + 1, with_details=True)
    onward = edges.of(past.survivor(request.entity_id), after)
    found = (((moment, place), edge) for place, edge in onward)
    response = pb.ListLinksResponse(as_of=request.as_of)
    response.next_page_token = fill(response.edges, found, tokens, size)
    return response


def scan_links(view: View, request: pb.ScanLinksRequest) -> Iterator[pb.ScanLinksResponse]:
    past = Past(view, moment_of(view, request.as_of))
    types = view.readable_among([request.entity_type] if request.entity_type else [])
    indexes, after = indexes_of(past, _ANY_NUMBER), None
    yield pb.ScanLinksResponse()
    while entity_ids := entities.ids_in_order(
        view.connection, view.space, types, after, False, _ENTITIES_PER_STEP
    ):
        after = entity_ids[-1]
        live = [
            stored
            for entity_id, stored in past.survivors(entity_ids).items()
            if stored.entity_id == entity_id and stored.state.is_live
        ]
        edges = [*_links_from_each(past, live), *_references_from_each(indexes, live)]
        edges.sort(key=attrgetter("from_entity_id", "is_reference", "kind", "to_entity_id"))
        response, size_bytes = pb.ScanLinksResponse(), 0
        for edge in edges:
            if size_bytes + edge.ByteSize() > limits.MAX_PAGE_BYTES:
                yield response
                response, size_bytes = pb.ScanLinksResponse(), 0
            response.edges.append(edge)
            size_bytes += edge.ByteSize()
        yield response


def _links_from_each(past: Past, live: list[StoredEntity]) -> Iterator[pb.Edge]:
    """From the log, which answers for many entities at once, and for any moment."""
    near_ends = {
        member: stored.entity_id
        for stored in live
        for member in (stored.entity_id, *stored.state.merged_ids)
    }
    records = past.history.links_from(list(near_ends))
    far_ends = past.survivors({record.to_entity_id for record in records})
    deciding: dict[tuple[str, str, str], Record] = {}
    for record in sorted(records, key=attrgetter("order")):
        if (far := far_ends.get(record.to_entity_id)) and far.state.is_live:
            deciding[near_ends[record.entity_id], record.link_kind, far.entity_id] = record
    for (from_id, kind, to_id), record in deciding.items():
        if record.observation.HasField("link"):
            yield pb.Edge(
                from_entity_id=from_id,
                kind=kind,
                to_entity_id=to_id,
                properties=record.observation.link.properties,
                provenance=record.provenance(),
            )


def _references_from_each(indexes: Indexes, live: list[StoredEntity]) -> Iterator[pb.Edge]:
    past = indexes.past
    by_id = {stored.entity_id: stored for stored in live}
    references = [
        (entity_id, name, reference)
        for entity_id, stored in by_id.items()
        for name, field in past.view.with_fields(stored, None).fields.items()
        for reference in references_in(name, whole_value(field), past.schema_of(entity_id))
    ]
    meant = resolve_references(indexes, {reference for *_, reference in references})
    for from_id, name, to_id in {(i, name, meant[r]) for i, name, r in references if r in meant}:
        edge = pb.Edge(from_entity_id=from_id, kind=name, to_entity_id=to_id, is_reference=True)
        edge.provenance.MergeFromString(by_id[from_id].state.fields[name].winner.stamp.provenance)
        yield edge


def traverse(view: View, request: pb.TraverseRequest) -> pb.TraverseResponse:
    max_depth = request.max_depth or limits.DEFAULT_TRAVERSAL_DEPTH
    max_entities = request.max_entities or limits.MAX_TRAVERSAL_ENTITIES
    if not 0 < max_depth <= limits.MAX_TRAVERSAL_DEPTH:
        raise _too_large(f"max_depth is from 1 to {limits.MAX_TRAVERSAL_DEPTH}.")
    if not 0 < max_entities <= limits.MAX_TRAVERSAL_ENTITIES:
        raise _too_large(f"max_entities is from 1 to {limits.MAX_TRAVERSAL_ENTITIES}.")
    past = Past(view, moment_of(view, request.as_of))
    edges = _Edges(past, request.direction, request.kinds, limits.MAX_PAGE_SIZE, with_details=False)
    frontier = [past.survivor(request.entity_id).entity_id]
    depths = {frontier[0]: 0}
    crossed: dict[tuple[str, str, str, bool], pb.Edge] = {}
    for depth in range(1, max_depth + 1):
        for _, stored in sorted(past.survivors(frontier).items()):
            for _, edge in edges.of(stored):
                crossed[edge.from_entity_id, edge.kind, edge.to_entity_id, edge.is_reference] = edge
                depths.setdefault(edge.from_entity_id, depth)
                depths.setdefault(edge.to_entity_id, depth)
                if len(depths) > max_entities or len(crossed) > limits.MAX_TRAVERSAL_LINKS:
                    raise _too_large(
                        f"At depth {depth} the traversal passes {max_entities} entities or "
                        f"{limits.MAX_TRAVERSAL_LINKS} links. Lower the depth, or narrow the "
                        "kinds or the direction."
                    )
        frontier = [entity_id for entity_id, reached in depths.items() if reached == depth]
    return pb.TraverseResponse(
        entities=[pb.ReachedEntity(entity_id=i, depth=depth) for i, depth in depths.items()],
        edges=crossed.values(),
        as_of=request.as_of,
    )


def _too_large(message: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)


class _Edges:
    """Fetches edges lazily, a batch at a time."""

    def __init__(
        self, past: Past, direction: int, kinds: Sequence[str], batch_size: int, with_details: bool
    ) -> None:
        if direction not in pb.Direction.values() or len(kinds) > limits.MAX_SCOPE_ENTRIES:
            message = f"Give a known direction, and at most {limits.MAX_SCOPE_ENTRIES} kinds."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
        for kind in kinds:
            check_name(kind, "A link's kind")
        self._past = past
        self._view = past.view
        self._indexes = indexes_of(past)
        self._kinds = set(kinds)
        self._batch_size = batch_size
        self._with_details = with_details
        self._runs: list[Callable[[StoredEntity, tuple[str, str] | None], _Run]] = []
        if direction != pb.DIRECTION_INCOMING:
            self._runs += [partial(self._explicit, True), self._references_from]
        if direction != pb.DIRECTION_OUTGOING:
            self._runs += [partial(self._explicit, False), self._references_to]

    def of(
        self, stored: StoredEntity, after: _Place | None = None
    ) -> Iterator[tuple[_Place, pb.Edge]]:
        first_run, start = after or (0, None)
        for number, run in enumerate(self._runs if stored.state.is_live else ()):
            if number >= first_run:
                for key, edge in run(stored, start if number == first_run else None):
                    # A link from an entity to itself is both outgoing and incoming.
                    if number < 2 or edge.from_entity_id != edge.to_entity_id:
                        yield (number, key), edge

    def _explicit(
        self, is_outgoing: bool, stored: StoredEntity, after: tuple[str, str] | None
    ) -> _Run:
        view = self._view
        for rows in self._indexes.links(stored, is_outgoing, self._kinds, after, self._batch_size):
            positions = [row.position for row in rows] if self._with_details else []
            records = log.records_at(view.connection, view.space, positions)
            for row in rows:
                edge = pb.Edge(
                    from_entity_id=row.from_survivor, kind=row.kind, to_entity_id=row.to_survivor
                )
                if record := next(records, None):
                    edge.MergeFrom(
                        pb.Edge(
                            properties=record.observation.link.properties,
                            provenance=record.provenance(),
                        )
                    )
                yield link_key(row, is_outgoing), edge

    def _references_from(self, stored: StoredEntity, after: tuple[str, str] | None) -> _Run:
        schema = self._past.schema_of(stored.entity_id)
        state = self._view.with_fields(stored, self._kinds or None)
        references = [
            (name, reference)
            for name, field in state.fields.items()
            if name in (self._kinds or [name])
            for reference in references_in(name, whole_value(field), schema)
        ]
        meant = resolve_references(self._indexes, {reference for _, reference in references})
        for key in sorted({(name, meant[ref]) for name, ref in references if ref in meant}):
            if after is None or key > after:
                yield key, self._reference_edge(stored, *key)

    def _references_to(self, stored: StoredEntity, after: tuple[str, str] | None) -> _Run:
        view, entity_id = self._view, stored.entity_id
        schema = self._past.schema_of(entity_id)
        state = view.with_heads(stored, schema.identifying_fields)
        keys = keys_that_may_refer_to(entity_id, state, schema)
        for rows in self._indexes.referrers(keys, self._kinds, after, self._batch_size):
            texts = {Reference(schema.entity_type, text=row.detail) for row in rows if row.detail}
            # The same key covers texts that mean another entity, or several.
            meant = resolve_references(self._indexes, texts)
            fitting = {"", *(ref.text for ref, meaning in meant.items() if meaning == entity_id)}
            referrers = self._past.survivors(row.entity_id for row in rows if row.detail in fitting)
            for row in rows:
                referrer_id, field, text = row.entity_id, row.field, row.detail
                if text in fitting and referrer_id in referrers and (referrer_id, field) != after:
                    after = referrer_id, field
                    yield after, self._reference_edge(referrers[referrer_id], field, entity_id)

    def _reference_edge(self, referrer: StoredEntity, field: str, to_entity_id: str) -> pb.Edge:
        edge = pb.Edge(
            from_entity_id=referrer.entity_id,
            kind=field,
            to_entity_id=to_entity_id,
            is_reference=True,
        )
        if self._with_details:
            winner = self._view.with_heads(referrer, [field]).fields[field].winner
            edge.provenance.MergeFromString(winner.stamp.provenance)
        return edge


def list_timeline(view: View, request: pb.ListTimelineRequest) -> pb.ListTimelineResponse:
    tokens = PageTokens(tuple[str, str, str], view, request)
    after, size, descending = tokens.place(), page_size_of(request.page_size), request.newest_first
    start, end = _bounds(request.range)
    types = view.readable_among(request.entity_types)
    if request.entity_id:
        places = [
            place
            for place in sorted(_places_of(view, request.entity_id), reverse=descending)
            if start <= place[0] < end
            and (types is None or type_of(place[1]) in types)
            and (after is None or (place < after if descending else place > after))
        ]
    else:
        dated = [name for name in types or () if view.catalog.schema(name).dated]
        places = entries.entries_in_order(
            view.connection,
            view.space,
            [TIMELINE] if types is None else list(map(timeline_of, dated)),
            key_range=(start, end),
            after=after,
            descending=descending,
            limit=size + 1,
        )
    response = pb.ListTimelineResponse()
    placed = ((place, _entry(place)) for place in places)
    response.next_page_token = fill(response.entries, placed, tokens, size)
    return response


def _bounds(times: TimeRange) -> tuple[str, str]:
    checked_us(times.start)
    checked_us(times.end)
    return (
        time_bound(times.start) if times.HasField("start") else TIME_FAMILY,
        time_bound(times.end) if times.HasField("end") else TIME_FAMILY + "~",
    )


def _places_of(view: View, entity_id: str) -> set[_TimelinePlace]:
    stored = view.survivor(entity_id)
    dated = view.schema_of(entity_id).dated if stored.state.is_live else frozenset()
    fields = view.with_fields(stored, dated).fields
    return {
        (time, stored.entity_id, name)
        for name in dated.intersection(fields)
        for time in times_in(whole_value(fields[name]))
    }


def _entry(place: _TimelinePlace) -> pb.TimelineEntry:
    key, entity_id, field = place
    text = key.removeprefix(TIME_FAMILY)
    time = Value(date=text)
    if "T" in text:
        time.timestamp.FromJsonString(text)
    return pb.TimelineEntry(
        time=time, entity_id=entity_id, entity_type=type_of(entity_id), field=field
    )
