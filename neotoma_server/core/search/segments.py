"""The keyword index's format.

A *segment* indexes up to 65,536 entities of one type. Its *roster* lists them in order of ID, and
their place there is their number. Its *postings* say which of them has which term, how often. They
are spread over small *pages* by the term's hash, so a query reads one page for each term.

When an entity changes, it is marked dead in its segment and enters a new one. Merging segments
leaves out the dead, and keeps the number of segments logarithmic.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, Self
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

MAX_ENTITIES = 2**16
MAX_PAGES = 2**16 - 1
_PAGE_BYTES = 1800
_POSTING_BYTES = 3
_TERM_BYTES = 12
_MAX_COUNT = 255

Mask = NDArray[np.bool_]
Numbers = NDArray[np.intp]
_DIGEST = np.dtype("S16")
_LENGTH = np.dtype("<u4")
_NUMBER = np.dtype("<u2")


class Roster(NamedTuple):
    # Each ID without its type, as bytes.
    digests: NDArray[np.bytes_]
    # In terms.
    lengths: NDArray[np.uint32]

    def encoded(self) -> bytes:
        return self.digests.tobytes() + self.lengths.astype(_LENGTH).tobytes()

    @classmethod
    def decoded(cls, data: bytes) -> Self:
        count = len(data) // (_DIGEST.itemsize + _LENGTH.itemsize)
        lengths = np.frombuffer(data, _LENGTH, offset=count * _DIGEST.itemsize)
        return cls(np.frombuffer(data, _DIGEST, count), lengths)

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


def built(terms_by_entity: Mapping[str, list[str]]) -> tuple[Roster, list[Page]]:
    entity_ids = sorted(terms_by_entity)
    lists = [terms_by_entity[entity_id] for entity_id in entity_ids]
    lengths = np.array(list(map(len, lists)), np.uint32)
    terms, term_numbers = _numbered(list(chain.from_iterable(lists)))
    pairs = term_numbers * MAX_ENTITIES + np.arange(len(lists)).repeat(lengths)
    pairs, counts = np.unique(pairs, return_counts=True)
    capped = counts.clip(max=_MAX_COUNT).astype(np.uint8)
    postings = Postings(terms, pairs // MAX_ENTITIES, pairs % MAX_ENTITIES, capped)
    return Roster(digests_of(entity_ids), lengths), _paged(postings)


def merged(parts: Sequence[tuple[Roster, Mask, list[Page]]]) -> tuple[Roster, list[Page]]:
    """One segment of those entities that each mask says are live."""
    digests = np.concatenate([roster.digests[live] for roster, live, _ in parts])
    lengths = np.concatenate([roster.lengths[live] for roster, live, _ in parts])
    order = digests.argsort()
    roster = Roster(digests[order], lengths[order])
    renumbered = []
    for old, live, pages in parts:
        postings = _joined([page.postings() for page in pages]).only_of(live)
        numbers = roster.digests.searchsorted(old.digests)[postings.entity_numbers]
        renumbered.append(postings._replace(entity_numbers=numbers))
    return roster, _paged(_joined(renumbered))


def purged(page: Page, erased: Mask) -> Page | None:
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
