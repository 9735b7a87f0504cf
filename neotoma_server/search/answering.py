"""Answers a search from one moment of the indexes and the entities."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial

from neotoma.v1 import search_service_pb2 as pb
from neotoma_server.core.limits import DEFAULT_SEARCH_HITS
from neotoma_server.core.names import type_of
from neotoma_server.core.queries import conditions_of
from neotoma_server.core.search.ranking import KeywordScores, Scored, fused
from neotoma_server.core.search.snippets import snippet_of
from neotoma_server.core.search.words import query_terms
from neotoma_server.read.view import View
from neotoma_server.search.changes import document_for
from neotoma_server.search.index import Index
from neotoma_server.search.vector_index import VectorIndex
from neotoma_server.store import entities, queries
from neotoma_server.store.bounded import chunks
from neotoma_server.store.queries import Selection
from neotoma_server.store.search import progress, segments

# How many of each ranking a hybrid search combines, at least.
_FUSED_DEPTH = 100
# A filter is tried on this many times the wanted hits, before it is run on every entity.
_FILTERED_DEPTH = 10
_HITS_PER_READ = 100

# The best few, of all entities or of the given ones.
Ranking = Callable[[int, Collection[str] | None], list[Scored]]


@dataclass(frozen=True)
class Plan:
    mode: pb.SearchMode.ValueType
    indexes: list[Index]
    vectors: VectorIndex | None


def answer_if_current(plan: Plan, view: View, request: pb.SearchRequest) -> pb.SearchResponse | int:
    """If an index is behind, the position that it should reach."""
    selection, position = _selection(view, request), view.head.position
    if _indexed_position(plan, view) < position:
        return position
    return _search(plan, view, request, selection, position, position)


def answer(plan: Plan, position: int, view: View, request: pb.SearchRequest) -> pb.SearchResponse:
    selection = _selection(view, request)
    return _search(plan, view, request, selection, position, _indexed_position(plan, view))


def _indexed_position(plan: Plan, view: View) -> int:
    found = progress.of_space(view.connection, view.space)
    return min(found[index.name].position if index.name in found else 0 for index in plan.indexes)


def _selection(view: View, request: pb.SearchRequest) -> Selection:
    types = view.readable_among(request.entity_types)
    is_one_type = types and len(set(request.entity_types)) == 1
    schema = view.catalog.schema(request.entity_types[0] if is_one_type else "")
    conditions = conditions_of(request.filters, schema)
    return Selection(
        view.space, types, schema, conditions, only_conflicted=False, include_deleted=False
    )


def _search(
    plan: Plan,
    view: View,
    request: pb.SearchRequest,
    selection: Selection,
    position: int,
    indexed_position: int,
) -> pb.SearchResponse:
    connection, space, types = view.connection, view.space, selection.entity_types
    terms, limit = query_terms(request.text), request.limit or DEFAULT_SEARCH_HITS
    weights = dict.fromkeys(terms, 1.0)
    rankings: list[Ranking] = []
    if plan.mode != pb.SEARCH_MODE_SEMANTIC:
        scores = KeywordScores(terms, segments.searched(connection, space, types, terms))
        rankings.append(scores.best)
        weights = scores.weights
    if plan.vectors:
        (query,) = plan.vectors.model.embed([request.text])
        rankings.append(partial(plan.vectors.nearest, connection, space, types, query))

    best = _chooser(view, selection, is_current=indexed_position == view.head.position)
    if len(rankings) == 1:
        found = best(rankings[0], limit)
    else:
        found = fused(*(best(ranking, max(limit, _FUSED_DEPTH)) for ranking in rankings))[:limit]

    response = pb.SearchResponse(
        mode=plan.mode, indexed_position=indexed_position, position=position
    )
    for chunk in chunks(found, _HITS_PER_READ):
        stored = entities.by_ids(connection, space, (hit.entity_id for hit in chunk))
        for entity_id, score in chunk:
            if (document := document_for(connection, space, stored.get(entity_id))) is not None:
                hit = response.hits.add(entity_id=entity_id, entity_type=type_of(entity_id))
                hit.score, (hit.field, hit.snippet) = score, snippet_of(document, weights)
    return response


def _chooser(
    view: View, selection: Selection, is_current: bool
) -> Callable[[Ranking, int], list[Scored]]:
    """Takes the best of a ranking that are live now, and pass the filters."""
    all_matching = cache(partial(queries.matching_ids, view.connection, selection))

    def best(ranking: Ranking, limit: int) -> list[Scored]:
        if is_current and not selection.conditions:
            return ranking(limit, None)
        depth = limit * (_FILTERED_DEPTH if selection.conditions else 2)
        candidates = ranking(depth, None)
        passing = queries.matching_among(view.connection, selection, dict(candidates))
        found = [hit for hit in candidates if hit.entity_id in passing]
        if len(found) >= limit or len(candidates) < depth:
            return found[:limit]
        return ranking(limit, all_matching())

    return best
