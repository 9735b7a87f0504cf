"""The tree and its proofs against a slow version that is written straight from RFC 9162."""

from functools import cache
from hashlib import sha256

import pytest

from neotoma.merkle import Frontier, is_consistent, is_included, leaf_hash
from neotoma_server.core.merkle import consistency_path, hashes_of, inclusion_path, pieces_of
from tests.proofs.part_files import flipped

SIZES = [*range(1, 19), 31, 32, 33]
RECEIPT_HASH = sha256(b"a receipt").digest()
DATA = tuple(RECEIPT_HASH + n.to_bytes(4) + (n * 1000).to_bytes(8) for n in range(max(SIZES) + 1))
LEAVES = [leaf_hash(RECEIPT_HASH, n, n * 1000) for n in range(len(DATA))]


def split(d):
    return max(2**power for power in range(len(d)) if 2**power < len(d))


@cache
def mth(d):
    """Section 2.1.1."""
    if len(d) <= 1:
        return sha256(b"\0" + d[0] if d else b"").digest()
    k = split(d)
    return sha256(b"\1" + mth(d[:k]) + mth(d[k:])).digest()


def path(m, d):
    """Section 2.1.3.1."""
    if len(d) == 1:
        return []
    k = split(d)
    return [*path(m, d[:k]), mth(d[k:])] if m < k else [*path(m - k, d[k:]), mth(d[:k])]


def subproof(m, d, b=True):
    """Section 2.1.4.1."""
    if m == len(d):
        return [] if b else [mth(d)]
    k = split(d)
    if m <= k:
        return [*subproof(m, d[:k], b), mth(d[k:])]
    return [*subproof(m - k, d[k:], False), mth(d[:k])]


def served(spans):
    """From only what the log stores: one hash for each position, and the leaves."""
    frontier = Frontier()
    stored = [frontier.add(leaf) for leaf in LEAVES]
    pieces = {piece for span in spans for piece in pieces_of(span)}
    return hashes_of(spans, {p: (stored if p.is_stored else LEAVES)[p.end - 1] for p in pieces})


def wrong_versions(proof):
    yield [*proof, LEAVES[0]]
    yield [LEAVES[0], *proof]
    for at, node in enumerate(proof):
        yield proof[:at] + proof[at + 1 :]
        yield [*proof[:at], flipped(node), *proof[at + 1 :]]
        yield [*proof[:at], node[:-1], *proof[at + 1 :]]
    if len(proof) > 1:
        yield proof[::-1]


def test_a_tree_that_is_put_away_after_each_leaf_has_the_roots_of_the_rfc():
    frontier = Frontier()
    for size, leaf in enumerate(LEAVES):
        assert frontier.root() == mth(DATA[:size])
        frontier.add(leaf)
        frontier = Frontier(size + 1, frontier.packed())


@pytest.mark.parametrize("size", SIZES)
def test_inclusion(size):
    root = mth(DATA[:size])
    for index, leaf in enumerate(LEAVES[:size]):
        proof = path(index, DATA[:size])
        assert served(inclusion_path(index + 1, size)) == proof
        assert [i for i in range(-1, size + 1) if is_included(leaf, i, size, proof, root)] == [
            index
        ]
        assert not is_included(LEAVES[index + 1], index, size, proof, root)
        assert not is_included(leaf, index, size, proof, flipped(root))
        assert not any(is_included(leaf, index, size, p, root) for p in wrong_versions(proof))


@pytest.mark.parametrize("size", SIZES)
def test_consistency(size):
    root = mth(DATA[:size])
    for old_size in range(size + 1):
        old_root = mth(DATA[:old_size])
        proof = subproof(old_size, DATA[:size]) if old_size else []
        assert served(consistency_path(old_size, size)) == proof
        assert is_consistent(old_size, old_root, size, root, proof)
        assert not is_consistent(old_size, flipped(old_root), size, root, proof)
        assert not old_size or not is_consistent(old_size, old_root, size, flipped(root), proof)
        assert old_size == size or not is_consistent(size, root, old_size, old_root, proof)
        for wrong in wrong_versions(proof):
            assert not is_consistent(old_size, old_root, size, root, wrong)


def test_only_hashes_are_leaves_and_roots():
    empty, leaf = sha256().digest(), LEAVES[0]
    assert is_included(leaf, 0, 1, [], leaf)
    assert is_consistent(0, empty, 0, empty, [])
    assert is_consistent(0, empty, 1, leaf, [])
    for other in (b"", leaf[:31], leaf + b"\0"):
        assert not is_included(other, 0, 1, [], other)
        assert not is_consistent(1, other, 1, other, [])
        assert not is_consistent(0, empty, 1, other, [])
        assert not is_consistent(1, other, 2, sha256(b"\1" + other + leaf).digest(), [leaf])
    assert not is_consistent(0, leaf, 0, leaf, [])
    assert not is_consistent(0, empty, 0, leaf, [])
    assert not is_consistent(-1, leaf, -1, leaf, [])
