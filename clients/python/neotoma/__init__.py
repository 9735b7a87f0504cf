"""The Neotoma client.

Names load on first use: the server and the CLI import parts of this package, and should not wait
for the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from neotoma.actors import ExternalActor
    from neotoma.async_client import AsyncClient, AsyncListing, AsyncStream
    from neotoma.client import Client, Listing, Stream
    from neotoma.drafts import Draft, correction, facts, schema_patch
    from neotoma.errors import Fault, NeotomaError
    from neotoma.guest_client import AsyncGuestClient, GuestClient
    from neotoma.keys import Key
    from neotoma.operations.access import Agent
    from neotoma.operations.archives import Imported
    from neotoma.operations.entities import Claim, Provenance, Snapshot
    from neotoma.operations.erasing import Erased, ErasurePlan
    from neotoma.operations.events import Event
    from neotoma.operations.explanations import Diff, Difference, ExplainedClaim, Explanation
    from neotoma.operations.graph import Link, TimelineEntry, Traversal
    from neotoma.operations.history import LogEntry
    from neotoma.operations.instance import Info
    from neotoma.operations.messages import TALK_GRANTS, Message
    from neotoma.operations.peers import Peer, PeerStatus
    from neotoma.operations.policies import GuestLimits, Policy
    from neotoma.operations.proofs import Continuity, Proof
    from neotoma.operations.queries import DuplicateGroup, EntityType
    from neotoma.operations.read_back import Submission, SubmissionThread
    from neotoma.operations.rotation import Rotation
    from neotoma.operations.searching import SearchHit, SearchResults
    from neotoma.operations.sending import Sent
    from neotoma.operations.snapshot_exports import ExportedSnapshots
    from neotoma.operations.sources import Source, UploadResult
    from neotoma.operations.spaces import AuditEntry
    from neotoma.operations.submitting import GuestType, Replied, Submitted
    from neotoma.operations.subscriptions import Connection, Subscription
    from neotoma.operations.syncing import Comparison, Digest, Synced, SyncProgress
    from neotoma.operations.verifying import Damage, Verification
    from neotoma.operations.writes import ObservationResult, WriteResult
    from neotoma.proofs.archives import Archive, check_archive
    from neotoma.proofs.checkpoints import Checkpoint
    from neotoma.proofs.evidence import Evidence, check_evidence
    from neotoma.schemas import Schema
    from neotoma.statements import (
        deletion,
        link,
        merge,
        reinstatement,
        restoration,
        retraction,
        unlink,
        unmerge,
    )
    from neotoma.values import Reference
else:
    _HOMES = {
        "actors": ("ExternalActor",),
        "async_client": ("AsyncClient", "AsyncListing", "AsyncStream"),
        "client": ("Client", "Listing", "Stream"),
        "drafts": ("Draft", "correction", "facts", "schema_patch"),
        "errors": ("Fault", "NeotomaError"),
        "guest_client": ("AsyncGuestClient", "GuestClient"),
        "keys": ("Key",),
        "operations.access": ("Agent",),
        "operations.archives": ("Imported",),
        "operations.entities": ("Claim", "Provenance", "Snapshot"),
        "operations.erasing": ("Erased", "ErasurePlan"),
        "operations.events": ("Event",),
        "operations.explanations": ("Diff", "Difference", "ExplainedClaim", "Explanation"),
        "operations.graph": ("Link", "TimelineEntry", "Traversal"),
        "operations.history": ("LogEntry",),
        "operations.instance": ("Info",),
        "operations.messages": ("TALK_GRANTS", "Message"),
        "operations.peers": ("Peer", "PeerStatus"),
        "operations.policies": ("GuestLimits", "Policy"),
        "operations.proofs": ("Continuity", "Proof"),
        "operations.queries": ("DuplicateGroup", "EntityType"),
        "operations.read_back": ("Submission", "SubmissionThread"),
        "operations.rotation": ("Rotation",),
        "operations.searching": ("SearchHit", "SearchResults"),
        "operations.sending": ("Sent",),
        "operations.snapshot_exports": ("ExportedSnapshots",),
        "operations.sources": ("Source", "UploadResult"),
        "operations.spaces": ("AuditEntry",),
        "operations.submitting": ("GuestType", "Replied", "Submitted"),
        "operations.subscriptions": ("Connection", "Subscription"),
        "operations.syncing": ("Comparison", "Digest", "SyncProgress", "Synced"),
        "operations.verifying": ("Damage", "Verification"),
        "operations.writes": ("ObservationResult", "WriteResult"),
        "proofs.archives": ("Archive", "check_archive"),
        "proofs.checkpoints": ("Checkpoint",),
        "proofs.evidence": ("Evidence", "check_evidence"),
        "schemas": ("Schema",),
        "statements": (
            "deletion",
            "link",
            "merge",
            "reinstatement",
            "restoration",
            "retraction",
            "unlink",
            "unmerge",
        ),
        "values": ("Reference",),
    }

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                found = globals()[name] = getattr(import_module(f"neotoma.{module}"), name)
                return found
        raise AttributeError(f"module 'neotoma' has no attribute {name!r}")


__all__ = [
    "TALK_GRANTS", "Agent", "Archive", "AsyncClient", "AsyncGuestClient", "AsyncListing",
    "AsyncStream", "AuditEntry", "Checkpoint", "Claim", "Client", "Comparison", "Connection",
    "Continuity", "Damage", "Diff", "Difference", "Digest", "Draft", "DuplicateGroup", "EntityType",
    "Erased", "ErasurePlan", "Event", "Evidence", "ExplainedClaim", "Explanation",
    "ExportedSnapshots", "ExternalActor", "Fault", "GuestClient", "GuestLimits", "GuestType",
    "Imported", "Info", "Key", "Link", "Listing", "LogEntry", "Message", "NeotomaError",
    "ObservationResult", "Peer", "PeerStatus", "Policy", "Proof", "Provenance", "Reference",
    "Replied", "Rotation", "Schema", "SearchHit", "SearchResults", "Sent", "Snapshot", "Source",
    "Stream", "Submission", "SubmissionThread", "Submitted", "Subscription", "SyncProgress",
    "Synced", "TimelineEntry", "Traversal", "UploadResult", "Verification", "WriteResult",
    "check_archive", "check_evidence", "correction", "deletion", "facts", "link", "merge",
    "reinstatement", "restoration", "retraction", "schema_patch", "unlink", "unmerge",
]  # fmt: skip
