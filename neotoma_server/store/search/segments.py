"""Stored segments of the keyword index.

A segment's ID is random, and its rows in `search_pages` follow on from it: the roster at the ID
itself, and then the pages. A roster never changes and holds no words, so it is cached.
"""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection, bindparam, select

from neotoma_server.core.search.ranking import Searched
from neotoma_server.core.search.segments import MAX_PAGES, Mask, Page, Roster, page_number
from neotoma_server.store.packing import compress, decompress, encode
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.statements import Lookup
from neotoma_server.store.tables import search_pages, search_segments

# About 60 MB.
_MAX_CACHED_ENTITIES = 3_000_000
_CACHE_OVERHEAD_ENTITIES = 30

_IN_SPACE = select(search_segments).where(search_segments.c.space == bindparam("space"))
_ALL = Lookup(_IN_SPACE)
_OF_TYPES = Lookup(_IN_SPACE, by=search_segments.c.entity_type)
_PAGES = Lookup(
    select(search_pages.c.page_id, search_pages.c.body).where(
        search_pages.c.space == bindparam("space")
    ),
    by=search_pages.c.page_id,
)
_decode_page = msgspec.msgpack.Decoder(Page).decode


class Segment(NamedTuple):
    space: str
    entity_type: str
    segment_id: int
    page_count: int
    size_bytes: int
    live: Mask
    roster: Roster

    @property
    def page_ids(self) -> range:
        return range(self.segment_id + 1, self.segment_id + 1 + self.page_count)


class _Rosters:
    """The most recently used, by space and segment."""

    def __init__(self) -> None:
        self._rosters: OrderedDict[tuple[str, int], Roster] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, connection: Connection, space: str, segment_id: int) -> Roster:
        key = space, segment_id
        with self._lock:
            if key in self._rosters:
                self._rosters.move_to_end(key)
                return self._rosters[key]
        roster = Roster.decoded(decompress(_PAGES.rows(connection, space, [segment_id])[0][1]))
        with self._lock:
            if self._rosters.setdefault(key, roster) is roster:
                self._size += len(roster.lengths) + _CACHE_OVERHEAD_ENTITIES
            while self._size > _MAX_CACHED_ENTITIES:
                _, oldest = self._rosters.popitem(last=False)
                self._size -= len(oldest.lengths) + _CACHE_OVERHEAD_ENTITIES
        return roster


_rosters = _Rosters()


def of_types(connection: Connection, space: str, types: Collection[str] | None) -> list[Segment]:
    """None means all."""
    rows = (
        _ALL.rows(connection, space) if types is None else _OF_TYPES.rows(connection, space, types)
    )
    segments = []
    for _, entity_type, segment_id, page_count, size_bytes, bits in rows:
        roster = _rosters.get(connection, space, segment_id)
        packed = np.frombuffer(decompress(bits), np.uint8)
        live = np.unpackbits(packed, count=len(roster.lengths)).view(bool)
        segments.append(
            Segment(space, entity_type, segment_id, page_count, size_bytes, live, roster)
        )
    return segments


def pages(connection: Connection, space: str, page_ids: Iterable[int]) -> dict[int, Page]:
    rows = _PAGES.rows(connection, space, page_ids)
    return {page_id: _decode_page(decompress(body)) for page_id, body in rows}


def searched(
    connection: Connection, space: str, types: Collection[str] | None, terms: Sequence[str]
) -> list[Searched]:
    segments = of_types(connection, space, types)
    wanted = [
        {term: segment.segment_id + 1 + page_number(term, segment.page_count) for term in terms}
        for segment in segments
    ]
    found = pages(connection, space, {page_id for ids in wanted for page_id in ids.values()})
    return [
        Searched(each.entity_type, each.roster, each.live, {t: found[ids[t]] for t in terms})
        for each, ids in zip(segments, wanted, strict=True)
    ]


def add(
    changes: RowChanges, space: str, entity_type: str, roster: Roster, pages: Sequence[Page]
) -> None:
    segment_id = secrets.randbits(47) * (MAX_PAGES + 1)
    bodies = [compress(roster.encoded()), *(compress(encode(page)) for page in pages)]
    rows = ((space, page_id, body) for page_id, body in enumerate(bodies, segment_id))
    changes.inserts[search_pages] += rows
    size_bytes = sum(
        len(page.steps) + len(page.counts) + sum(map(len, page.terms)) for page in pages
    )
    live = np.ones(len(roster.lengths), bool)
    segment = Segment(space, entity_type, segment_id, len(pages), size_bytes, live, roster)
    changes.inserts[search_segments].append(_row(segment))


def mark_dead(changes: RowChanges, segment: Segment, dead: Mask) -> bool:
    """False if that leaves nothing of the segment."""
    live = segment.live & ~dead
    if not live.any():
        drop(changes, segment)
        return False
    if (live != segment.live).any():
        changes.upserts[search_segments].append(_row(segment._replace(live=live)))
    return True


def replace_page(changes: RowChanges, space: str, page_id: int, page: Page) -> None:
    changes.upserts[search_pages].append((space, page_id, compress(encode(page))))


def drop(changes: RowChanges, segment: Segment) -> None:
    changes.deletions[search_segments].append(segment[:3])
    page_ids = (segment.segment_id, *segment.page_ids)
    changes.deletions[search_pages] += ((segment.space, page_id) for page_id in page_ids)


def _row(segment: Segment) -> tuple[object, ...]:
    return *segment[:5], compress(np.packbits(segment.live).tobytes())
