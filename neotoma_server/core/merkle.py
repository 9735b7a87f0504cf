"""Proofs from a stored Merkle tree. `neotoma.merkle` grows the tree and checks the proofs.

The log stores one hash with each position: that of the largest full subtree that ends there. Every
left child is such a subtree. A right child is made from its own children, down to a leaf.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from neotoma._protocol.merkle import root_over


class Span(NamedTuple):
    """The leaves after `start`, up to and with `end`, as positions."""

    start: int
    end: int

    def halves(self) -> "tuple[Span, Span]":
        middle = self.start + (1 << (self.end - self.start - 1).bit_length() - 1)
        return Span(self.start, middle), Span(middle, self.end)

    @property
    def is_stored(self) -> bool:
        return self.end - self.start == self.end & -self.end


def inclusion_path(position: int, size: int) -> list[Span]:
    path, span = [], Span(0, size)
    while span.end - span.start > 1:
        left, right = span.halves()
        span, sibling = (left, right) if position <= left.end else (right, left)
        path.append(sibling)
    return path[::-1]


def consistency_path(old_size: int, size: int) -> list[Span]:
    if not 0 < old_size < size:
        return []
    path, span = [], Span(0, size)
    while span.end != old_size:
        left, right = span.halves()
        span, sibling = (left, right) if old_size <= left.end else (right, left)
        path.append(sibling)
    # The verifier has the root of the old tree, but no part of it.
    return ([span] if span.start else []) + path[::-1]


def pieces_of(span: Span) -> Iterator[Span]:
    """The stored subtrees, and perhaps a last leaf, that its hash is made from."""
    while not span.is_stored and span.end - span.start > 1:
        left, span = span.halves()
        yield left
    yield span


def hashes_of(path: Sequence[Span], pieces: Mapping[Span, bytes]) -> list[bytes]:
    return [root_over([pieces[piece] for piece in pieces_of(span)]) for span in path]
