"""Hashes of reduced state, which are equal wherever the state is.

They cover what a snapshot shows and nothing local: no position, version or time of arrival. An
observation's ID already fixes its bytes, so provenance adds only what the receipt says.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256

from neotoma.v1.snapshot_pb2 import Provenance
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.fields import HEAD, Element, FieldState, shown_claims
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.values import comparable

DIGEST_TAG = b"neotoma.digest.v1\n"


def entity_digest(
    entity_id: str,
    state: EntityState,
    cells: Iterable[tuple[tuple[str, str], FieldState | Element]],
    links: Iterable[tuple[str, str, str]],
    reference_types: Mapping[str, str],
) -> bytes:
    """Cells and links come in order. A link is its kind, its far end and its observation's ID."""
    digest = sha256(_line("deleted" if state.is_deleted else "live", entity_id, *state.merged_ids))
    head: FieldState | None = None
    for (name, part), cell in cells:
        if part == HEAD:
            assert not isinstance(cell, Element)
            head = cell
            if name in reference_types:  # The schema makes links of its texts.
                digest.update(_line("reference", name, reference_types[name]))
        assert head
        for claim in shown_claims(head, cell):
            value = comparable(Value.FromString(claim.value))
            digest.update(_line("claim", name, part, value, _origin_of(claim.stamp.provenance)))
    for link in links:
        digest.update(_line("link", *link))
    return digest.digest()


# The fields of one observation mostly follow each other.
@lru_cache(maxsize=64)
def _origin_of(encoded_provenance: bytes) -> str:
    provenance = Provenance.FromString(encoded_provenance)
    writer = provenance.writer
    return f"{provenance.observation_id} {writer.origin} {writer.tier} {writer.name}"


def _line(*parts: str) -> bytes:
    # No part can hold a NUL.
    encoded = "\0".join(parts).encode()
    return len(encoded).to_bytes(4) + encoded
