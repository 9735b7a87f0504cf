"""Neighbours and traversal, over explicit links and those that references make."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import graph_service_pb2 as pb
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal
from neotoma_server.core.fields import whole_value
from neotoma_server.core.names import check_name
from neotoma_server.core.references import Reference, keys_that_may_refer_to, references_in
from neotoma_server.read.identifiers import resolve_references
from neotoma_server.read.paging import PageTokens, fill, page_size_of
from neotoma_server.read.view import View
from neotoma_server.store import index, links, log
from neotoma_server.store.entities import StoredEntity

# Which of the four runs of edges, and two texts that order the edges within it.
_Place = tuple[int, tuple[str, str]]
_Run = Iterator[tuple[tuple[str, str], pb.Edge]]


def list_links(view: View, request: pb.ListLinksRequest) -> pb.ListLinksResponse:
    tokens = PageTokens(tuple[int, tuple[str, str]], view, request)
    size = page_size_of(request.page_size)
    edges = _Edges(view, request.direction, request.kinds, size + 1, with_details=True)
    found = edges.of(view.survivor(request.entity_id), tokens.place())
    response = pb.ListLinksResponse()
    response.next_page_token = fill(response.edges, found, tokens, size)
    return response


def traverse(view: View, request: pb.TraverseRequest) -> pb.TraverseResponse:
    max_depth = request.max_depth or limits.DEFAULT_TRAVERSAL_DEPTH
    max_entities = request.max_entities or limits.MAX_TRAVERSAL_ENTITIES
    if not 0 < max_depth <= limits.MAX_TRAVERSAL_DEPTH:
        raise _too_large(f"max_depth is from 1 to {limits.MAX_TRAVERSAL_DEPTH}.")
    if not 0 < max_entities <= limits.MAX_TRAVERSAL_ENTITIES:
        raise _too_large(f"max_entities is from 1 to {limits.MAX_TRAVERSAL_ENTITIES}.")
    edges = _Edges(view, request.direction, request.kinds, limits.MAX_PAGE_SIZE, with_details=False)
    frontier = [view.survivor(request.entity_id).entity_id]
    depths = {frontier[0]: 0}
    crossed: dict[tuple[str, str, str, bool], pb.Edge] = {}
    for depth in range(1, max_depth + 1):
        for _, stored in sorted(view.survivors(frontier).items()):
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
    )


def _too_large(message: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)


class _Edges:
    """Fetches edges lazily, a batch at a time."""

    def __init__(
        self, view: View, direction: int, kinds: Sequence[str], batch_size: int, with_details: bool
    ) -> None:
        if direction not in pb.Direction.values() or len(kinds) > limits.MAX_SCOPE_ENTRIES:
            message = f"Give a known direction, and at most {limits.MAX_SCOPE_ENTRIES} kinds."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
        for kind in kinds:
            check_name(kind, "A link's kind")
        self._view = view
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
        while True:
            rows = links.live(
                view.connection,
                view.space,
                stored.entity_id,
                is_outgoing,
                self._kinds,
                after,
                self._batch_size,
                view.caller.readable_types(),
            )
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
                after = row.kind, row.to_survivor if is_outgoing else row.from_survivor
                yield after, edge
            if len(rows) < self._batch_size:
                return

    def _references_from(self, stored: StoredEntity, after: tuple[str, str] | None) -> _Run:
        schema = self._view.schema_of(stored.entity_id)
        state = self._view.with_fields(stored, self._kinds or None)
        references = [
            (name, reference)
            for name, field in state.fields.items()
            if name in (self._kinds or [name])
            for reference in references_in(name, whole_value(field), schema)
        ]
        meant = resolve_references(self._view, {reference for _, reference in references})
        for key in sorted({(name, meant[ref]) for name, ref in references if ref in meant}):
            if after is None or key > after:
                yield key, self._reference_edge(stored, *key)

    def _references_to(self, stored: StoredEntity, after: tuple[str, str] | None) -> _Run:
        view, entity_id = self._view, stored.entity_id
        schema = view.schema_of(entity_id)
        state = view.with_heads(stored, schema.identifying_fields)
        keys = keys_that_may_refer_to(entity_id, state, schema)
        start = None if after is None else (*after, "", "")
        while True:
            rows = index.referrers(
                view.connection, view.space, keys, self._kinds, start, self._batch_size
            )
            texts = {Reference(schema.entity_type, text=text) for *_, text in rows if text}
            # The same key covers texts that mean another entity, or several.
            meant = resolve_references(view, texts)
            fitting = {"", *(ref.text for ref, meaning in meant.items() if meaning == entity_id)}
            referrers = view.survivors(row[0] for row in rows if row[3] in fitting)
            for referrer_id, field, _, text in rows:
                if text in fitting and referrer_id in referrers and (referrer_id, field) != after:
                    after = referrer_id, field
                    yield after, self._reference_edge(referrers[referrer_id], field, entity_id)
            if len(rows) < self._batch_size:
                return
            start = rows[-1]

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
