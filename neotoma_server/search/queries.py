"""Ranks entities for a query, from one moment of the indexes and the entities.

BM25's statistics count exactly the live entities of the searched types. So a score depends neither
on how the index happens to be divided, nor on anything that the caller may not read. An index may
lag, so what it finds is checked against the entities as they are now.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import log

import numpy as np

from neotoma.v1 import search_service_pb2 as pb
from neotoma_server.core.limits import DEFAULT_SEARCH_HITS
from neotoma_server.core.names import type_of
from neotoma_server.core.queries import conditions_of
from neotoma_server.read.view import View
from neotoma_server.search.indexes import Index, VectorIndex
from neotoma_server.search.text import document_for, query_terms, snippet_of
from neotoma_server.store import entities, queries, segments
from neotoma_server.store.bounded import chunks
from neotoma_server.store.queries import Selection
from neotoma_server.store.search import Scored, best_first, by_type, progress_of
from neotoma_server.store.segments import Searched, digests_of

# How many of each ranking a hybrid search combines, at least.
_FUSED_DEPTH = 100
# A filter is tried on this many times the wanted hits, before it is run on every entity.
_FILTERED_DEPTH = 10
_HITS_PER_READ = 100

# The best few, of all entities or of the given ones.
Ranking = Callable[[int, Collection[str] | None], list[Scored]]

# BM25's usual constants, k1 and b.
_SATURATION = 1.2
_LENGTH_WEIGHT = 0.75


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
    found = progress_of(view.connection, view.space)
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


class KeywordScores:
    def __init__(self, terms: Sequence[str], searched: Sequence[Searched]) -> None:
        # How much each term that occurs counts for.
        self.weights: dict[str, float] = {}
        self._segments = searched
        self._scores = [np.zeros(len(segment.live)) for segment in searched]
        self._count = sum(int(np.count_nonzero(segment.live)) for segment in searched)
        self._total_length = sum(int((s.roster.lengths * s.live).sum()) for s in searched)
        for term in terms:
            self._add(term)

    def _add(self, term: str) -> None:
        found = [
            (segment, scores, *postings)
            for segment, scores in zip(self._segments, self._scores, strict=True)
            if (postings := segment.pages[term].of_term(term))
        ]
        holders = sum(int(np.count_nonzero(each.live[numbers])) for each, _, numbers, _ in found)
        if not holders:
            return
        weight = self.weights[term] = log(1 + (self._count - holders + 0.5) / (holders + 0.5))
        per_term = _SATURATION * _LENGTH_WEIGHT * self._count / self._total_length
        for segment, scores, numbers, counts in found:
            damping = segment.roster.lengths[numbers] * per_term
            damping += _SATURATION * (1 - _LENGTH_WEIGHT)
            damping += counts
            scores[numbers] += weight * (_SATURATION + 1) * counts / damping

    def best(self, limit: int, among: Collection[str] | None = None) -> list[Scored]:
        allowed = {name: digests_of(ids) for name, ids in by_type(among or ()).items()}
        found = []
        for (entity_type, roster, live, _), scores in zip(
            self._segments, self._scores, strict=True
        ):
            if among is not None:
                live = live & roster.mask_of(allowed.get(entity_type, digests_of(())))
            numbers = ((scores > 0) & live).nonzero()[0]
            if len(numbers) > limit:
                matched = scores[numbers]
                lowest = np.sort(matched)[-limit]
                # Of those that tie for the last place, the first have the lowest IDs.
                numbers = np.concatenate([numbers[matched > lowest], numbers[matched == lowest]])
            numbers = numbers[:limit]
            for number, score in zip(numbers.tolist(), scores[numbers].tolist(), strict=True):
                found.append(Scored(roster.entity_id(entity_type, number), score))
        return best_first(found)[:limit]


def fused(*rankings: Sequence[Scored]) -> list[Scored]:
    """The mean of each ranking's scores, scaled from 0 for its last to 1 for its first."""
    totals: dict[str, float] = defaultdict(float)
    for ranking in filter(None, rankings):
        highest, lowest = ranking[0].score, ranking[-1].score
        for entity_id, score in ranking:
            scaled = (score - lowest) / (highest - lowest) if highest > lowest else 1
            totals[entity_id] += scaled / len(rankings)
    return best_first(Scored(*total) for total in totals.items())
