"""Ranks entities for a query, from one moment of the indexes and the entities.

BM25's statistics count exactly the live entities of the searched types. So a score depends neither
on how the index happens to be divided, nor on anything that the caller may not read. An index may
lag, so what it finds is checked against the entities as they are now.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, pairwise
from math import log

import numpy as np

from neotoma.v1 import search_service_pb2 as pb
from neotoma_server.core.limits import DEFAULT_SEARCH_HITS, MAX_COMPLETIONS
from neotoma_server.core.names import type_of
from neotoma_server.core.schemas import Catalog
from neotoma_server.read.selections import conditions_for
from neotoma_server.read.view import View
from neotoma_server.search.indexes import Index, VectorIndex
from neotoma_server.search.sequences import Scores, in_context
from neotoma_server.search.text import SPEAKER, Analyzer, document_for, snippet_of, title_of
from neotoma_server.store import entities, queries, segments
from neotoma_server.store.bounded import chunks
from neotoma_server.store.queries import Selection
from neotoma_server.store.search import Scored, best_first, by_type, progress_of
from neotoma_server.store.segments import Mask, Searched, digests_of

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
    analyzer: Analyzer


@dataclass(frozen=True)
class Search:
    """Searches within one view, any number of times."""

    plan: Plan
    # The end of the log when the call arrived.
    position: int
    indexed_position: int

    @classmethod
    def within(cls, view: View, plan: Plan, position: int) -> "Search":
        return cls(plan, position, _indexed_position(plan, view))

    @property
    def is_behind(self) -> bool:
        return self.indexed_position < self.position

    def of(self, view: View, request: pb.SearchRequest) -> pb.SearchResponse:
        selection = _selection(view, request)
        return _search(self.plan, view, request, selection, self.position, self.indexed_position)


def _indexed_position(plan: Plan, view: View) -> int:
    found = progress_of(view.connection, view.space)
    return min(found[index.name].position if index.name in found else 0 for index in plan.indexes)


def _selection(view: View, request: pb.SearchRequest) -> Selection:
    types = view.readable_among(request.entity_types)
    is_one_type = types and len(set(request.entity_types)) == 1
    schema = view.catalog.schema(request.entity_types[0] if is_one_type else "")
    conditions = conditions_for(view, request.filters, schema)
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
    connection, space, limit = view.connection, view.space, request.limit or DEFAULT_SEARCH_HITS
    rankings, weights = _rankings(plan, view, request, selection.entity_types)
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
                schema = view.catalog.schema(type_of(entity_id))
                hit = response.hits.add(entity_id=entity_id, entity_type=schema.entity_type)
                hit.score, hit.title = score, title_of(document, schema)
                if (name := schema.message.sequence.text_field) and name in document:
                    document = {name: document[name]}
                hit.field, hit.snippet = snippet_of(document, weights, plan.analyzer)
    return response


def _rankings(
    plan: Plan, view: View, request: pb.SearchRequest, types: Collection[str] | None
) -> tuple[list[Ranking], dict[str, float]]:
    """Those that the mode combines, and how much each term counts for in a snippet."""
    terms = plan.analyzer.query_terms(request.text)
    nearest: list[Ranking] = []
    if plan.vectors:
        (query,) = plan.vectors.model.embed([request.text])
        nearest.append(partial(plan.vectors.nearest, view.connection, view.space, types, query))
    if plan.mode == pb.SEARCH_MODE_SEMANTIC:
        return nearest, dict.fromkeys(terms, 1.0)
    speakers = [SPEAKER + term for term in terms]
    connection, space, completions = view.connection, view.space, []
    of_types = segments.of_types(connection, space, types)
    if request.prefix:
        word, shorter = plan.analyzer.unfinished(request.text)
        longer = segments.completions(connection, space, of_types, word, MAX_COMPLETIONS)
        completions = sorted({*shorter, *longer})
    terms_by_type = {segment.entity_type: terms + completions for segment in of_types}
    for name, wanted in terms_by_type.items():
        if view.catalog.schema(name).message.sequence.speaker_field:
            wanted += speakers
    searched = segments.searched(connection, space, of_types, terms_by_type)
    keywords, context = KeywordScores(terms, searched), _Context(view.catalog, searched, speakers)
    # As one term, or a rare completion would outweigh the very word that was typed.
    keywords.add(completions)
    by_words = partial(_best, searched, context.applied_to(keywords.scores))
    return [by_words, *(partial(context.reranked, each) for each in nearest)], keywords.weights


class _Context:
    """Brings neighbours and speakers to bear on the scores of the types that are sequences."""

    def __init__(self, catalog: Catalog, searched: Sequence[Searched], speakers: list[str]) -> None:
        self._catalog = catalog
        self._searched = searched
        self._speakers = speakers
        # The numbers of each such type's segments.
        self._numbers: dict[str, list[int]] = defaultdict(list)
        for number, segment in enumerate(searched):
            sequence = catalog.schema(segment.entity_type).message.sequence
            if sequence.speaker_field or (sequence.order_field and not sequence.stand_alone):
                self._numbers[segment.entity_type].append(number)

    def applied_to(self, scores: Sequence[Scores]) -> list[Scores]:
        applied = list(scores)
        for entity_type, numbers in self._numbers.items():
            own = [self._searched[number] for number in numbers]
            spreads = not self._catalog.schema(entity_type).message.sequence.stand_alone
            named = list(map(self._named_in, own))
            new = in_context(own, [scores[number] for number in numbers], named, spreads)
            for number, each in zip(numbers, new, strict=True):
                applied[number] = each
        return applied

    def reranked(self, ranking: Ranking, limit: int, among: Collection[str] | None) -> list[Scored]:
        """Every text is somewhat near every other, so what counts is the lead over the last."""
        found = ranking(limit, among)
        ids_by_type = by_type(hit.entity_id for hit in found)
        if self._numbers.keys().isdisjoint(ids_by_type):
            return found
        leads = {entity_id: score - found[-1].score for entity_id, score in found}
        scores = [np.zeros(len(segment.live)) for segment in self._searched]
        for segment, own in zip(self._searched, scores, strict=True):
            if segment.entity_type in self._numbers:
                held = segment.roster.mask_of(digests_of(ids_by_type.get(segment.entity_type, ())))
                for number in held.nonzero()[0].tolist():
                    own[number] = leads[segment.roster.entity_id(segment.entity_type, number)]
        leads |= dict(_best(self._searched, self.applied_to(scores), limit, among))
        return best_first(Scored(*each) for each in leads.items())[:limit]

    def _named_in(self, segment: Searched) -> Mask:
        named = np.zeros(len(segment.live), bool)
        for term in self._speakers:
            if postings := segment.by_term.get(term):
                named[postings[0]] = True
        return named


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
        # The segments lie end to end, so that a term takes one calculation, however many there are.
        self._starts = [0, *accumulate(len(segment.live) for segment in searched)]
        self._all = np.zeros(self._starts[-1])
        self.scores = [self._all[start:end] for start, end in pairwise(self._starts)]
        if not searched:
            return
        self._live = np.concatenate([segment.live for segment in searched])
        self._lengths = np.concatenate([segment.roster.lengths for segment in searched])
        self._count = int(np.count_nonzero(self._live))
        self._total_length = int((self._lengths * self._live).sum())
        for term in terms:
            self.add([term])

    def add(self, terms: Sequence[str]) -> None:
        """Scores them as spellings of one term."""
        found = [
            (postings[0] + start, postings[1])
            for segment, start in zip(self._segments, self._starts, strict=False)
            if (postings := segment.postings(terms))
        ]
        if not found:
            return
        numbers, counts = (np.concatenate(each) for each in zip(*found, strict=True))
        holders = int(np.count_nonzero(self._live[numbers]))
        if not holders:
            return
        weight = log(1 + (self._count - holders + 0.5) / (holders + 0.5))
        self.weights = dict.fromkeys(terms, weight) | self.weights
        per_term = _SATURATION * _LENGTH_WEIGHT * self._count / max(self._total_length, 1)
        damping = self._lengths[numbers] * per_term
        damping += _SATURATION * (1 - _LENGTH_WEIGHT)
        damping += counts
        self._all[numbers] += weight * (_SATURATION + 1) * counts / damping


def _best(
    searched: Sequence[Searched],
    all_scores: Sequence[Scores],
    limit: int,
    among: Collection[str] | None,
) -> list[Scored]:
    allowed = {name: digests_of(ids) for name, ids in by_type(among or ()).items()}
    matches = []
    for (entity_type, roster, live, _), scores in zip(searched, all_scores, strict=True):
        if among is not None:
            live = live & roster.mask_of(allowed.get(entity_type, digests_of(())))
        numbers = ((scores > 0) & live).nonzero()[0]
        if len(numbers):
            matches.append((entity_type, roster, numbers, scores[numbers]))
    if not matches:
        return []
    lowest = np.sort(np.concatenate([matched for *_, matched in matches]))[-limit:][0]
    found = []
    for entity_type, roster, numbers, matched in matches:
        # Of those that tie for the last place, the first have the lowest IDs.
        kept = [*(matched > lowest).nonzero()[0], *(matched == lowest).nonzero()[0][:limit]]
        for number, score in zip(numbers[kept].tolist(), matched[kept].tolist(), strict=True):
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
