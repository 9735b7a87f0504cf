"""Snapshots in the shape that `--json` and exports give them."""

from typing import TYPE_CHECKING

from neotoma._cli.text import as_document

if TYPE_CHECKING:
    from neotoma.operations.entities import Claim, Snapshot


def snapshot_document(snapshot: "Snapshot") -> dict[str, object]:
    claims = {name: list(map(claim_document, found)) for name, found in snapshot.conflicts.items()}
    return as_document(snapshot) | {"conflicts": claims}


def claim_document(claim: "Claim") -> dict[str, object]:
    map_key = {} if claim.map_key is None else {"map_key": claim.map_key}
    return {"value": claim.value, **map_key, **as_document(claim.provenance)}
