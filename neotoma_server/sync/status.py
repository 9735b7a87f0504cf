"""How a link is doing: what the two sides tell each other, and what an operator is shown."""

import time
from functools import partial

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import peer_pb2 as pb
from neotoma.v1.replication_service_pb2 import Standing
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.values import is_timestamp, microseconds, timestamp
from neotoma_server.instance import Instance
from neotoma_server.store import Connection, erasures, log, peers
from neotoma_server.store import writes as stored_writes
from neotoma_server.store.peers import Contact
from neotoma_server.sync.cursors import resume_under

# How often a link reports and renews its lease, and how long either counts for.
REPORT_SECONDS = 1.5
LEASE_US = 4_000_000

_MAX_STANDING_BYTES = 1024


def wall_clock_us() -> int:
    return time.time_ns() // 1000


def own_standing(instance: Instance, space: str, grant: PeerGrant) -> Standing:
    with instance.database.reading() as connection:
        progress = peers.progress(connection, space, grant.peer_id)
        dialled = peers.contact(connection, space, grant.peer_id, is_dialled=True)
        return Standing(
            resume=resume_under(grant, progress.resume) if grant.incoming.is_open else None,
            sends=grant.outgoing.is_open,
            position=log.read_head(connection, space).position,
            clock=timestamp(instance.clock.now_us()),
            is_pulling=_is_up(dialled),
            held_back_count=progress.findings.held_back_count,
            held_back_erasure_count=progress.findings.held_back_erasure_count,
        )


def note_report(status: pb.PeerStatus, theirs: Standing, own_clock_us: int) -> None:
    if theirs.ByteSize() > _MAX_STANDING_BYTES:  # It is stored, again and again.
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "The peer's standing is malformed.")
    status.state = pb.PEER_STATE_LIVE
    status.last_contact_at.CopyFrom(timestamp(own_clock_us))
    if theirs.HasField("clock") and is_timestamp(theirs.clock):
        status.clock_skew.FromMicroseconds(microseconds(theirs.clock) - own_clock_us)


def _is_up(contact: Contact) -> bool:
    return contact.status.state == pb.PEER_STATE_LIVE and contact.until_us > wall_clock_us()


def status_of(
    connection: Connection, head: log.Head, grant: PeerGrant, *more: Contact
) -> pb.PeerStatus:
    """`more` is news that the database may not have."""
    space, peer_id = head.space, grant.peer_id
    progress = peers.progress(connection, space, peer_id)
    dialled, answered = (peers.contact(connection, space, peer_id, side) for side in (True, False))
    latest = max(dialled, answered, *more, key=lambda c: microseconds(c.status.last_contact_at))
    theirs = latest.theirs

    status = pb.PeerStatus(peer=grant.peer, instance_id=peer_id)
    status.MergeFrom(latest.status)
    if dialled.status.HasField("last_error"):
        status.last_error.CopyFrom(dialled.status.last_error)
    status.MergeFrom(progress.findings)
    if grant.incoming.is_open and theirs.sends:
        status.lag_in = max(0, theirs.position - resume_under(grant, progress.resume).at.position)
    if grant.outgoing.is_open and (theirs.HasField("resume") or not theirs.HasField("clock")):
        status.lag_out = max(0, head.position - max(0, theirs.resume.at.position))
    status.held_back_by_peer_count = theirs.held_back_count
    status.missing_source_count = peers.wanted_count(connection, space, peer_id)
    status.unapplied_erasure_count = _unapplied_erasures(connection, space, grant, theirs)

    if grant.peer.paused:
        status.state = pb.PEER_STATE_PAUSED
    elif progress.findings.HasField("last_error"):
        status.state = pb.PEER_STATE_STOPPED
    elif _is_up(dialled) or _is_up(answered):
        is_behind = max(status.lag_in, status.lag_out) > stored_writes.POSITIONS_PER_PAGE
        status.state = pb.PEER_STATE_CATCHING_UP if is_behind else pb.PEER_STATE_LIVE
    elif dialled.until_us > wall_clock_us():
        status.state = dialled.status.state
    else:
        status.state = pb.PEER_STATE_WAITING
    return status


def _unapplied_erasures(
    connection: Connection, space: str, grant: PeerGrant, theirs: Standing
) -> int:
    flow = grant.outgoing
    count = partial(
        erasures.count, connection, space, entity_types=flow.entity_types, unknown_to=grant.peer_id
    )
    taken = count(up_to=theirs.resume.at.position if flow.is_open else 0, origins=flow.origins)
    taken -= min(taken, max(0, theirs.held_back_erasure_count))
    return count() - taken
