"""Scores, and their order.

BM25's statistics count exactly the live entities of the searched types. So a score depends neither
on how the index happens to be divided, nor on anything that the caller may not read.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import log
from typing import NamedTuple

import numpy as np

from neotoma_server.core.names import type_of
from neotoma_server.core.search.segments import Mask, Page, Roster, digests_of

# BM25's usual constants, k1 and b.
_SATURATION = 1.2
_LENGTH_WEIGHT = 0.75


class Scored(NamedTuple):
    entity_id: str
    score: float


class Searched(NamedTuple):
    """A segment, with the page on which each of the query's terms would be."""

    entity_type: str
    roster: Roster
    live: Mask
    pages: Mapping[str, Page]


class KeywordScores:
    def __init__(self, terms: Sequence[str], segments: Sequence[Searched]) -> None:
        # How much each term that occurs counts for.
        self.weights: dict[str, float] = {}
        self._segments = segments
        self._scores = [np.zeros(len(segment.live)) for segment in segments]
        self._count = sum(int(np.count_nonzero(segment.live)) for segment in segments)
        self._total_length = sum(int((s.roster.lengths * s.live).sum()) for s in segments)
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


def by_type(entity_ids: Iterable[str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for entity_id in entity_ids:
        grouped[type_of(entity_id)].append(entity_id)
    return grouped


def best_first(found: Iterable[Scored]) -> list[Scored]:
    return sorted(found, key=lambda hit: (-hit.score, type_of(hit.entity_id), hit.entity_id))


def fused(*rankings: Sequence[Scored]) -> list[Scored]:
    """The mean of each ranking's scores, scaled from 0 for its last to 1 for its first."""
    totals: dict[str, float] = defaultdict(float)
    for ranking in filter(None, rankings):
        highest, lowest = ranking[0].score, ranking[-1].score
        for entity_id, score in ranking:
            scaled = (score - lowest) / (highest - lowest) if highest > lowest else 1
            totals[entity_id] += scaled / len(rankings)
    return best_first(Scored(*total) for total in totals.items())
