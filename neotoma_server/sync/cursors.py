"""Where a receiver stands in a sender's log. The sender keeps no cursor of its own.

Sync starts again from zero, and the receiver skips what it knows, in two cases:

- Either side's *scope* has changed, so that something passed over before may pass now.
- The sender's log lacks the furthest place that the receiver has reached in it. The sender has
  been restored from a backup.

A write is not echoed to the peer that it came from. But a peer that was restored needs its lost
writes back, and may already have been moved past them. So noticing a rollback raises the *echo
floor* to the end of this log; only what lies above the floor is left out; and the floor is part of
the sender's scope, so raising it starts that direction again too. Where no rollback could be
noticed, because the peer does not send, nothing is left out.
"""

from hashlib import sha256

from neotoma.v1.replication_service_pb2 import Batch, LogPlace, Resume
from neotoma_server.core.flows import PeerGrant


def place_of(position: int, chain: bytes, recorded_at_us: int) -> LogPlace:
    """The end of a write.

    A restored log may get the same observations back, in the same order, from another peer. What
    was left out as an echo then no longer is one, and only the time of arrival tells.
    """
    return LogPlace(position=position, chain=sha256(chain + b"%d" % recorded_at_us).digest()[:16])


def resume_under(grant: PeerGrant, stored: Resume) -> Resume:
    """Where this instance stands in the peer's log, given the grant of today."""
    resume = Resume(
        furthest=stored.furthest,
        sender_scope=stored.sender_scope,
        receiver_scope=grant.incoming.scope,
        also_sends=grant.outgoing.is_open,
    )
    is_same_scope = stored.receiver_scope == resume.receiver_scope
    resume.at.CopyFrom(stored.at if is_same_scope else Resume().at)
    return resume


def starts_from_zero(batch: Batch) -> bool:
    before = batch.answers
    return batch.rolled_back or batch.sender_scope != before.sender_scope or not before.at.position


def advanced(batch: Batch) -> Resume:
    """Where a receiver stands once it has taken the batch."""
    before = batch.answers
    is_furthest = batch.rolled_back or batch.end.position >= before.furthest.position
    return Resume(
        at=batch.end,
        furthest=batch.end if is_furthest else before.furthest,
        sender_scope=batch.sender_scope,
        receiver_scope=before.receiver_scope,
        also_sends=before.also_sends,
    )
