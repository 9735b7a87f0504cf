"""The keyword index's format, and its rows.

A *segment* indexes up to 65,536 entities of one type. Its *roster* lists them in order of ID, and
their place there is their number. Its *postings* say which of them has which term, how often. They
are spread over small *pages* by the term's hash, so a query reads one page for each term.

When an entity changes, it is marked dead in its segment and enters a new one. Merging segments
leaves out the dead, and keeps the number of segments logarithmic.

A segment's ID is random, and its rows in `search_pages` follow on from it: the roster at the ID
itself, and then the pages. A roster never changes and holds no words, so it is cached. For a
sequence, the last ID of the segment's range holds each entity's place in it. Only an erasure
changes that row, and only for the dead, so it is cached with the roster.

After the pages come the *word lists*, by which an unfinished word is completed. They hold the
pages' terms in order, spread by the hash of how they start, so a query reads one of them.

Why not the engines' own full-text search? FTS5 and tsvector rank differently from each other, and
FTS5's statistics count rows that a caller may not read. It is also slower to ask. Among 20,000
notes of 20 words drawn by Zipf's law, the best 10 for any of five words take 0.8 ms of CPU here
and 18 ms in FTS5, both in memory, and either index is built in about a third of a second.
"""

import re
import secrets
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, groupby, islice, pairwise
from operator import itemgetter
from typing import NamedTuple, Self
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, delete, select

from neotoma_server.store.packing import compress, decompress, encode
from neotoma_server.store.row_changes import RowChanges
from neotoma_server.store.statements import Lookup
from neotoma_server.store.tables import search_pages, search_segments

MAX_ENTITIES = 2**16
_ROWS_PER_SEGMENT = 2**16
_PLACES_ROW = _ROWS_PER_SEGMENT - 1
_PAGES_PER_WORD_LIST = 8
# It leaves room for their word lists.
MAX_PAGES = 56_000
MIN_PREFIX_CHARACTERS = 2
_PAGE_BYTES = 1800
_POSTING_BYTES = 3
_TERM_BYTES = 12
_MAX_COUNT = 255

Mask = NDArray[np.bool_]
Numbers = NDArray[np.intp]
_DIGEST = np.dtype("S16")
_LENGTH = np.dtype("<u4")
_NUMBER = np.dtype("<u2")
_PLACE = np.dtype([("group", "<u8"), ("order", "<f8")])
Place = tuple[int, float]
NO_PLACE: Place = 0, 0.0

# About 60 MB, or 110 MB if all are in sequences.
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


class Roster(NamedTuple):
    # Each ID without its type, as bytes.
    digests: NDArray[np.bytes_]
    # In terms.
    lengths: NDArray[np.uint32]
    # None if no entity has one.
    places: NDArray[np.void] | None = None

    def places_or_none(self) -> NDArray[np.void]:
        """One for each entity, which may be NO_PLACE."""
        return np.zeros(len(self.digests), _PLACE) if self.places is None else self.places

    def encoded(self) -> bytes:
        return self.digests.tobytes() + self.lengths.astype(_LENGTH).tobytes()

    @classmethod
    def decoded(cls, data: bytes, places: bytes | None) -> Self:
        count = len(data) // (_DIGEST.itemsize + _LENGTH.itemsize)
        lengths = np.frombuffer(data, _LENGTH, offset=count * _DIGEST.itemsize)
        digests = np.frombuffer(data, _DIGEST, count)
        return cls(digests, lengths, np.frombuffer(places, _PLACE) if places else None)

    def entity_id(self, entity_type: str, number: int) -> str:
        # A slice, since NumPy drops the zero bytes at the end of a single item.
        return f"{entity_type}_{self.digests[number : number + 1].tobytes().hex()}"

    def mask_of(self, digests: NDArray[np.bytes_]) -> Mask:
        places = self.digests.searchsorted(digests).clip(max=len(self.digests) - 1)
        mask = np.zeros(len(self.digests), bool)
        mask[places[self.digests[places] == digests]] = True
        return mask


def digests_of(entity_ids: Collection[str]) -> NDArray[np.bytes_]:
    return np.frombuffer(bytes.fromhex("".join(each[-32:] for each in entity_ids)), _DIGEST)


class Postings(NamedTuple):
    """The three arrays run in parallel. `terms` may hold repeats, and terms that are not used."""

    terms: list[str]
    term_numbers: Numbers
    entity_numbers: Numbers
    counts: NDArray[np.uint8]

    def only_of(self, kept: Mask) -> "Postings":
        chosen = kept[self.entity_numbers]
        return Postings(
            self.terms, self.term_numbers[chosen], self.entity_numbers[chosen], self.counts[chosen]
        )


class Page(msgspec.Struct, array_like=True):
    """Stored by position: never reorder or remove a field, and add only at the end."""

    terms: list[str]
    # Where each term's postings end.
    ends: list[int]
    # From each entity number to the next, modulo 65,536. Unlike the numbers, these compress.
    steps: bytes
    counts: bytes

    def of_term(self, term: str) -> tuple[Numbers, NDArray[np.uint8]] | None:
        """The entities that have the term, and how often."""
        if term not in self.terms:
            return None
        place = self.terms.index(term)
        start, end = self.ends[place - 1] if place else 0, self.ends[place]
        return self._numbers(end)[start:], np.frombuffer(self.counts, np.uint8)[start:end]

    def postings(self) -> Postings:
        term_numbers = np.arange(len(self.terms)).repeat(np.diff([0, *self.ends]))
        counts = np.frombuffer(self.counts, np.uint8)
        return Postings(self.terms, term_numbers, self._numbers(len(counts)), counts)

    def _numbers(self, count: int) -> Numbers:
        return np.frombuffer(self.steps, _NUMBER, count).cumsum(dtype=np.uint16).astype(np.intp)


def page_number(term: str, page_count: int) -> int:
    return crc32(term.encode()) % page_count


def built(
    terms_by_entity: Mapping[str, tuple[list[str], int]], places: Mapping[str, Place]
) -> tuple[Roster, list[Page]]:
    """Each entity has its terms, and its length."""
    entity_ids = sorted(terms_by_entity)
    lists = [terms_by_entity[entity_id][0] for entity_id in entity_ids]
    lengths = np.array([terms_by_entity[entity_id][1] for entity_id in entity_ids], np.uint32)
    terms, term_numbers = _numbered(list(chain.from_iterable(lists)))
    pairs = term_numbers * MAX_ENTITIES + np.arange(len(lists)).repeat(list(map(len, lists)))
    pairs, counts = np.unique(pairs, return_counts=True)
    capped = counts.clip(max=_MAX_COUNT).astype(np.uint8)
    postings = Postings(terms, pairs // MAX_ENTITIES, pairs % MAX_ENTITIES, capped)
    placed = np.array([places.get(entity_id, NO_PLACE) for entity_id in entity_ids], _PLACE)
    return Roster(digests_of(entity_ids), lengths, _if_any(placed)), _paged(postings)


def _if_any(places: NDArray[np.void]) -> NDArray[np.void] | None:
    return places if places["group"].any() else None


def merged(parts: Sequence[tuple[Roster, Mask, list[Page]]]) -> tuple[Roster, list[Page]]:
    """One segment of those entities that each mask says are live."""
    digests = np.concatenate([roster.digests[live] for roster, live, _ in parts])
    lengths = np.concatenate([roster.lengths[live] for roster, live, _ in parts])
    places = np.concatenate([roster.places_or_none()[live] for roster, live, _ in parts])
    order = digests.argsort()
    roster = Roster(digests[order], lengths[order], _if_any(places[order]))
    renumbered = []
    for old, live, pages in parts:
        postings = _joined([page.postings() for page in pages]).only_of(live)
        numbers = roster.digests.searchsorted(old.digests)[postings.entity_numbers]
        renumbered.append(postings._replace(entity_numbers=numbers))
    return roster, _paged(_joined(renumbered))


def _purged(page: Page, erased: Mask) -> Page | None:
    """The page without those entities, or any term that only they had. None if it is the same."""
    postings = page.postings()
    if not erased[postings.entity_numbers].any():
        return None
    return _paged(postings.only_of(~erased), page_count=1)[0]


def _numbered(terms: list[str]) -> tuple[list[str], Numbers]:
    """The distinct terms, and the place among them of each of the given ones."""
    places: dict[str, int] = {}
    numbers = [places.setdefault(term, len(places)) for term in terms]
    return list(places), np.array(numbers, np.intp)


def _joined(parts: Sequence[Postings]) -> Postings:
    terms: list[str] = []
    term_numbers = []
    for part in parts:
        term_numbers.append(part.term_numbers + len(terms))
        terms += part.terms
    entity_numbers = np.concatenate([part.entity_numbers for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    return Postings(terms, np.concatenate(term_numbers), entity_numbers, counts)


def _paged(postings: Postings, page_count: int = 0) -> list[Page]:
    terms, places = _numbered(postings.terms)
    term_numbers = places[postings.term_numbers]
    sizes = np.bincount(term_numbers, minlength=len(terms))
    used = sizes.nonzero()[0]
    size_bytes = len(used) * _TERM_BYTES + len(term_numbers) * _POSTING_BYTES
    page_count = page_count or min(1 + size_bytes // _PAGE_BYTES, MAX_PAGES)
    page_numbers = np.array([page_number(term, page_count) for term in terms], np.intp)

    used = used[page_numbers[used].argsort(kind="stable")]
    ranks = np.zeros(len(terms), np.intp)
    ranks[used] = np.arange(len(used))
    order = (ranks[term_numbers] * MAX_ENTITIES + postings.entity_numbers).argsort()
    numbers, counts = postings.entity_numbers[order].astype(_NUMBER), postings.counts[order]
    terms = [terms[number] for number in used.tolist()]
    offsets = np.concatenate([[0], sizes[used].cumsum()])
    firsts = page_numbers[used].searchsorted(np.arange(page_count + 1)).tolist()

    pages = []
    for first, following in pairwise(firsts):
        start, end = offsets[first], offsets[following]
        steps = numbers[start:end].copy()
        steps[1:] -= numbers[start:end][:-1]
        ends = (offsets[first + 1 : following + 1] - start).tolist()
        pages.append(
            Page(terms[first:following], ends, steps.tobytes(), counts[start:end].tobytes())
        )
    return pages


def _word_list_ids(segment_id: int, page_count: int) -> range:
    first = segment_id + 1 + page_count
    return range(first, first + 1 + page_count // _PAGES_PER_WORD_LIST)


def _word_list_rows(
    space: str, segment_id: int, pages: Sequence[Page]
) -> list[tuple[str, int, bytes]]:
    """Each term has a line break before it."""
    ids = _word_list_ids(segment_id, len(pages))
    lists: list[list[str]] = [[""] for _ in ids]
    terms = sorted(chain.from_iterable(page.terms for page in pages))
    for start, alike in groupby(terms, itemgetter(slice(MIN_PREFIX_CHARACTERS))):
        lists[page_number(start, len(ids))] += alike
    bodies = (compress("\n".join(each).encode()) for each in lists)
    return [(space, list_id, body) for list_id, body in zip(ids, bodies, strict=True)]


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

    @property
    def word_list_ids(self) -> range:
        return _word_list_ids(self.segment_id, self.page_count)


class Searched(NamedTuple):
    """A segment, with the postings of those of the query's terms that it has."""

    entity_type: str
    roster: Roster
    live: Mask
    by_term: Mapping[str, tuple[Numbers, NDArray[np.uint8]]]

    def postings(
        self, terms: Sequence[str]
    ) -> tuple[Numbers, NDArray[np.integer | np.floating]] | None:
        """The entities that have any of the terms, and how often in all."""
        found = [self.by_term[term] for term in terms if term in self.by_term]
        if len(found) < 2:
            return found[0] if found else None
        numbers, counts = (np.concatenate(each) for each in zip(*found, strict=True))
        distinct, places = np.unique(numbers, return_inverse=True)
        return distinct, np.bincount(places, counts)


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
        rows = _PAGES.rows(connection, space, [segment_id, segment_id + _PLACES_ROW])
        bodies = {page_id - segment_id: decompress(body) for page_id, body in rows}
        roster = Roster.decoded(bodies[0], bodies.get(_PLACES_ROW))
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


def completions(
    connection: Connection, space: str, segments: Sequence[Segment], prefix: str, limit: int
) -> list[str]:
    """The first terms that start so. Some may be those of dead entities alone."""
    if len(prefix) < MIN_PREFIX_CHARACTERS:
        return []
    lists = (segment.word_list_ids for segment in segments)
    wanted = [ids[page_number(prefix[:MIN_PREFIX_CHARACTERS], len(ids))] for ids in lists]
    lines = re.compile(b"\n(" + re.escape(prefix.encode()) + b".*)")
    found = {
        line[1].decode()
        for _, body in _PAGES.rows(connection, space, wanted)
        for line in islice(lines.finditer(decompress(body)), limit)
    }
    return sorted(found)[:limit]


def searched(
    connection: Connection,
    space: str,
    segments: Sequence[Segment],
    terms_by_type: Mapping[str, Sequence[str]],
) -> list[Searched]:
    wanted = [
        {
            term: segment.segment_id + 1 + page_number(term, segment.page_count)
            for term in terms_by_type[segment.entity_type]
        }
        for segment in segments
    ]
    rows = _PAGES.rows(connection, space, (page_id for ids in wanted for page_id in ids.values()))
    bodies = {page_id: decompress(body) for page_id, body in rows}
    return [
        Searched(
            each.entity_type,
            each.roster,
            each.live,
            {
                term: postings
                for term, page_id in ids.items()
                # A rare term is in few segments, and its bytes tell without decoding the page.
                if term.encode() in bodies[page_id]
                and (postings := _decode_page(bodies[page_id]).of_term(term))
            },
        )
        for each, ids in zip(segments, wanted, strict=True)
    ]


def add(
    changes: RowChanges, space: str, entity_type: str, roster: Roster, pages: Sequence[Page]
) -> None:
    segment_id = secrets.randbits(47) * _ROWS_PER_SEGMENT
    bodies = [compress(roster.encoded()), *(compress(encode(page)) for page in pages)]
    rows = ((space, page_id, body) for page_id, body in enumerate(bodies, segment_id))
    changes.inserts[search_pages] += [*rows, *_word_list_rows(space, segment_id, pages)]
    if roster.places is not None:
        changes.inserts[search_pages].append(_places_row(space, segment_id, roster.places))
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


def drop(changes: RowChanges, segment: Segment) -> None:
    changes.deletions[search_segments].append(segment[:3])
    page_ids = [segment.segment_id, segment.segment_id + _PLACES_ROW]
    page_ids += [*segment.page_ids, *segment.word_list_ids]
    changes.deletions[search_pages] += ((segment.space, page_id) for page_id in page_ids)


def purge(changes: RowChanges, connection: Connection, segment: Segment, erased: Mask) -> None:
    """Unlike the dead, erased entities leave no term and no place behind."""
    if erased.any() and mark_dead(changes, segment, erased):
        if segment.roster.places is not None:
            # Of all the dead, since the cached roster still has those that were erased before.
            places = segment.roster.places.copy()
            places[erased | ~segment.live] = NO_PLACE
            row = _places_row(segment.space, segment.segment_id, places)
            changes.upserts[search_pages].append(row)
        kept = pages(connection, segment.space, segment.page_ids)
        for page_id, page in kept.items():
            if rest := _purged(page, erased):
                kept[page_id] = rest
                row = segment.space, page_id, compress(encode(rest))
                changes.upserts[search_pages].append(row)
        word_lists = _word_list_rows(segment.space, segment.segment_id, list(kept.values()))
        changes.upserts[search_pages] += word_lists


def drop_all(connection: Connection, space: str) -> None:
    for table in (search_segments, search_pages):
        connection.execute(delete(table).filter_by(space=space))


def _places_row(space: str, segment_id: int, places: NDArray[np.void]) -> tuple[str, int, bytes]:
    return space, segment_id + _PLACES_ROW, compress(places.tobytes())


def _row(segment: Segment) -> tuple[object, ...]:
    return *segment[:5], compress(np.packbits(segment.live).tobytes())
