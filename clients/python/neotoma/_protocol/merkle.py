"""The Merkle tree of RFC 9162 over a log: growing one, and checking its proofs."""

import struct
from collections.abc import Sequence
from hashlib import sha256

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()

_LEAF = struct.Struct(">B32sIq")


def leaf_hash(receipt_hash: bytes, index: int, recorded_at_us: int) -> bytes:
    return sha256(_LEAF.pack(0, receipt_hash, index, recorded_at_us)).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def root_over(subtrees: Sequence[bytes]) -> bytes:
    """The root of full subtrees that follow each other, from the largest to the smallest."""
    if not subtrees:
        return EMPTY_ROOT
    root = subtrees[-1]
    for left in reversed(subtrees[:-1]):
        root = node_hash(left, root)
    return root


class Frontier:
    """All that it takes to extend a tree: one full subtree for each 1 bit of its size."""

    def __init__(self, size: int = 0, packed: bytes = b"") -> None:
        self.size = size
        self._subtrees = [packed[at : at + HASH_BYTES] for at in range(0, len(packed), HASH_BYTES)]

    def add(self, leaf: bytes) -> bytes:
        """Returns the hash of the largest full subtree that ends with this leaf."""
        subtree, carries = leaf, self.size
        while carries & 1:
            subtree = node_hash(self._subtrees.pop(), subtree)
            carries >>= 1
        self._subtrees.append(subtree)
        self.size += 1
        return subtree

    def root(self) -> bytes:
        return root_over(self._subtrees)

    def packed(self) -> bytes:
        return b"".join(self._subtrees)


def is_included(leaf: bytes, index: int, size: int, path: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size:
        return False
    sides = _sides(index, size, level=0)
    if len(path) != len(sides):
        return False
    node = leaf
    for sibling, is_left in zip(path, sides, strict=True):
        node = node_hash(sibling, node) if is_left else node_hash(node, sibling)
    return node == root and _are_hashes([leaf, *path])


def is_consistent(
    old_size: int, old_root: bytes, size: int, root: bytes, path: Sequence[bytes]
) -> bool:
    """Whether the old tree is the start of the new one."""
    if not (_is_root(old_size, old_root) and _is_root(size, root)):
        return False
    if not 0 < old_size < size:
        return not path and (old_size == 0 or (old_size, old_root) == (size, root))
    # Both roots are built upwards from the last full subtree of the old tree. If that is all of
    # the old tree, the proof leaves it out.
    width = old_size & -old_size
    start, *siblings = [old_root, *path] if width == old_size else path or [b""]
    sides = _sides(old_size - 1, size, level=width.bit_length() - 1)
    if len(siblings) != len(sides):
        return False
    old = new = start
    for sibling, is_left in zip(siblings, sides, strict=True):
        old = node_hash(sibling, old) if is_left else old
        new = node_hash(sibling, new) if is_left else node_hash(new, sibling)
    return (old, new) == (old_root, root) and _are_hashes(path)


def _sides(index: int, size: int, level: int) -> list[bool]:
    """For each sibling on the way up from the leaf's ancestor at a level: is it on the left?"""
    sides = []
    node, last = index >> level, (size - 1) >> level
    while last:
        if node & 1 or node < last:  # The last node of a level may have no sibling.
            sides.append(bool(node & 1))
        node, last = node >> 1, last >> 1
    return sides


def _is_root(size: int, root: bytes) -> bool:
    return root == EMPTY_ROOT if size == 0 else size > 0 and _are_hashes([root])


def _are_hashes(path: Sequence[bytes]) -> bool:
    return all(len(node) == HASH_BYTES for node in path)
