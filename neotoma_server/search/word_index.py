"""The keyword index: a new segment for each type in each step, and merges in between."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np

from neotoma_server.core.search.ranking import by_type
from neotoma_server.core.search.segments import MAX_ENTITIES, built, digests_of, merged
from neotoma_server.core.search.words import terms_of
from neotoma_server.search.index import Documents, Index, Storing
from neotoma_server.store.database import Database
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.search import progress, segments
from neotoma_server.store.search.segments import Segment

# A merge and an erasure each go through whole segments, so this bounds their time and memory.
_MAX_MERGED_BYTES = 6_000_000
_SEGMENTS_PER_MERGE = 4


class WordIndex(Index):
    entities_per_step = 4000
    characters_per_step = 1_000_000

    def __init__(self, database: Database) -> None:
        super().__init__(database, "words")

    def prepare(self, space: str, documents: Documents) -> Storing:
        changes, ids_by_type = RowChanges(), by_type(documents)
        with self.database.reading() as connection:
            existing = segments.of_types(connection, space, ids_by_type)
        digests = {entity_type: digests_of(ids) for entity_type, ids in ids_by_type.items()}
        for segment in existing:
            outdated = segment.roster.mask_of(digests[segment.entity_type])
            segments.mark_dead(changes, segment, outdated)
        for entity_type, entity_ids in ids_by_type.items():
            terms = {
                entity_id: terms_of(" ".join(document.values()))
                for entity_id in entity_ids
                if (document := documents[entity_id])
            }
            if terms:
                segments.add(changes, space, entity_type, *built(terms))
        return partial(self.database.apply, changes=changes) if changes else lambda _: None

    def tidy(self, space: str) -> bool:
        with self.database.reading() as connection:
            group = next(_due_merges(segments.of_types(connection, space, None)), None)
            if not group:
                return False
            before = progress.of_space(connection, space)[self.name]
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
