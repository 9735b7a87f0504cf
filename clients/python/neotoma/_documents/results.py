"""Results as JSON for programs, and values as harmless text for people.

A result's attributes are its JSON keys, so most results go to `to_json` as they are. The functions
named `..._document` are the exceptions. Programs rely on every key, so keys may only be added.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neotoma import (
        Claim,
        Coverage,
        Dependent,
        Diff,
        Difference,
        Erased,
        ErasurePlan,
        Evidence,
        Explanation,
        GuestType,
        Link,
        LogEntry,
        NeotomaError,
        PeerStatus,
        Proof,
        RevertPlan,
        SearchResults,
        Snapshot,
        SubmissionThread,
        Synced,
        Traversal,
        Verification,
        WriteResult,
    )

Document = dict[str, Any]

# The fields that hold what a person would call an entity, the best first.
NAMING_FIELDS = ("name", "title", "subject")
# How much of another instance's ID is shown beside its writers' names.
ORIGIN_DIGITS = 12

# Control characters, line separators, and marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def to_json(document: object) -> str:
    """Integers are exact numbers. Decimals, dates, times and references are strings."""
    return json.dumps(document, default=jsonable)


def jsonable(value: Any) -> object:
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return value.hex()
    from neotoma._client.values import Reference

    if isinstance(value, Reference):
        return str(value)
    return as_document(value)


def as_document(result: Any) -> Document:
    return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}


def flattened(result: Any) -> Document:
    """A result with the keys of its provenance among its own."""
    document = as_document(result)
    provenance = document.pop("provenance")
    return document | as_document(provenance)


def snapshot_document(snapshot: Snapshot) -> Document:
    claims = {name: list(map(claim_document, found)) for name, found in snapshot.conflicts.items()}
    return as_document(snapshot) | {"conflicts": claims}


def claim_document(claim: Claim) -> Document:
    map_key = {} if claim.map_key is None else {"map_key": claim.map_key}
    return {"value": claim.value, **map_key, **as_document(claim.provenance)}


def write_document(result: WriteResult) -> Document:
    results = [
        as_document(outcome)
        | {"outranked": [loss.field for loss in outcome.outranked]}
        | {"outranked_by": outcome.outranked, "overridden_by": outcome.outranked_by}
        for outcome in result.results
    ]
    return as_document(result) | {
        "results": results,
        "snapshots": list(map(snapshot_document, result.snapshots)),
    }


def hit_documents(found: SearchResults) -> list[Document]:
    """Each hit says how it was found, so that it can stand alone on a line."""
    return [
        as_document(hit) | {"mode": found.mode, "is_current": found.is_current} for hit in found
    ]


def explanation_document(explanation: Explanation) -> Document:
    return as_document(explanation) | {"claims": list(map(flattened, explanation.claims))}


def dependent_document(dependent: Dependent) -> Document:
    return {"depth": dependent.depth, "is_live": dependent.is_live} | flattened(dependent.entry)


def diff_document(diff: Diff) -> Document:
    return {
        "before": _state_document(diff.before),
        "after": _state_document(diff.after),
        "differences": list(map(_difference_document, diff.differences)),
    }


def link_document(link: Link) -> Document:
    names = {"from_id": "from", "to_id": "to"}
    return {names.get(name, name): value for name, value in as_document(link).items()}


def traversal_document(reached: Traversal) -> Document:
    entities = [{"entity_id": name, "depth": steps} for name, steps in reached.depths.items()]
    links = [
        {
            "from": link.from_id,
            "kind": link.kind,
            "to": link.to_id,
            "is_reference": link.is_reference,
        }
        for link in reached.links
    ]
    return {"entities": entities, "links": links}


def erasure_document(erased: Erased, plan: ErasurePlan, *, dry_run: bool) -> Document:
    return {"erased": not dry_run} | as_document(erased) | as_document(plan)


def revert_document(plan: RevertPlan, result: WriteResult | None) -> Document:
    """There is no result after a dry run."""
    document = as_document(plan)
    del document["drafts"]
    for name in ("dependents", "erasures", "own_reverts", "own_unreverts"):
        document[name] = list(map(flattened, document[name]))
    document["entities"] = [
        as_document(entity)
        | {"before": entity.before and snapshot_document(entity.before)}
        | {"after": entity.after and snapshot_document(entity.after)}
        for entity in plan.entities
    ]
    return {"revert_id": result and result.observation_id} | document


def guest_type_document(guest_type: GuestType) -> Document:
    return as_document(guest_type.policy) | {"fields": guest_type.fields}


def thread_document(thread: SubmissionThread) -> Document:
    return as_document(thread.submission) | {"messages": thread.messages}


def peer_status_document(status: PeerStatus) -> Document:
    document = as_document(status)
    return as_document(document.pop("peer")) | document


def synced_document(synced: Synced) -> Document:
    return as_document(synced) | {"status": peer_status_document(synced.status)}


def proof_document(proof: Proof) -> Document:
    return as_document(proof) | {"observation": _proven_document(proof.observation)}


def evidence_document(evidence: Evidence) -> Document:
    return as_document(evidence) | {
        "observations": [
            _proven_document(entry) | {"reverted_by": entry.reverted_by}
            for entry in evidence.observations
        ]
    }


def verification_document(verification: Verification) -> Document:
    return {"sound": verification.sound} | as_document(verification)


def error_document(error: NeotomaError) -> Document:
    names = ("code", "reason", "message", "faults", "fault_count")
    return {"error": {name: getattr(error, name) for name in names}}


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def shown(value: object) -> str:
    """A value as a person reads it. It may still need `printable`."""
    if isinstance(value, str):
        return value or '""'
    if value is None or isinstance(value, int | float | list | dict):
        return json.dumps(value, default=jsonable, ensure_ascii=False)
    plain = jsonable(value)
    return shown(plain) if isinstance(plain, dict) else str(plain)


def assigned(values: Mapping[str, object]) -> str:
    return "  ".join(f"{name}={shown(value)}" for name, value in values.items())


def coverage_in_words(
    covers: Coverage, writer: str | None = None, source: str | None = None
) -> str:
    """`writer` and `source` are the names behind its key and its hash, if they are known."""
    source = source or f"with the hash {covers.source_hash.hex()[:ORIGIN_DIGITS]}"
    who = writer or covers.writer_name or covers.writer_key.hex()[:ORIGIN_DIGITS]
    conditions = [
        who and f"by {who if writer or covers.writer_name else f'the key {who}'}",
        covers.origin and f"from the instance {covers.origin[:ORIGIN_DIGITS]}",
        covers.source_hash and f"from the source {source}",
        covers.source_id and f"citing {covers.source_id}",
        covers.types and f"of {', '.join(covers.types)}",
        covers.since and f"since {shown(covers.since)}",
        covers.until and f"before {shown(covers.until)}",
        covers.ongoing and "and whatever follows",
    ]
    selected = " ".join(["all", *(str(condition) for condition in conditions if condition)])
    parts = [
        (covers.ongoing or covers.until) and selected,
        covers.observation_ids and counted(len(covers.observation_ids), "listed observation"),
        covers.write_ids and counted(len(covers.write_ids), "listed write"),
    ]
    return "; ".join(part for part in parts if isinstance(part, str))


def clipped(text: str, max_characters: int) -> str:
    return text if len(text) <= max_characters else text[: max_characters - 1] + "…"


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def _state_document(snapshot: Snapshot | None) -> Document | None:
    names = ("entity_id", "version", "deleted", "merged_ids")
    return {name: getattr(snapshot, name) for name in names} if snapshot else None


def _difference_document(difference: Difference) -> Document:
    return as_document(difference) | {
        "before": difference.before and claim_document(difference.before),
        "after": difference.after and claim_document(difference.after),
    }


def _proven_document(entry: LogEntry) -> Document:
    """A proof shows that an observation is in the log, not whether it was withdrawn since."""
    unproven = ("retracted", "reverted_by")
    return {key: value for key, value in flattened(entry).items() if key not in unproven}
