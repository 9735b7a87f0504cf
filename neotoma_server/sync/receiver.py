"""Takes in a peer's batch: checks signatures and the grant, and nothing else."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha256

import structlog
from google.protobuf.message import DecodeError

from neotoma._protocol.signing import WRITE_TAG, instance_id_of
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.peer_pb2 import HeldBack, LinkError
from neotoma.v1.replication_service_pb2 import Batch, Resume, SendResponse
from neotoma.v1.write_pb2 import AcceptedWrite
from neotoma_server.core import limits
from neotoma_server.core.arrivals import Arrival, arrival_of, receipt_of
from neotoma_server.core.errors import Reason, Refusal
from neotoma_server.core.flows import Flow, PeerGrant
from neotoma_server.core.kinds import types_of
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance
from neotoma_server.signals.feed import announcement_of
from neotoma_server.store import erasures, peers, sources
from neotoma_server.store.peers import Progress
from neotoma_server.sync.cursors import advanced, resume_under, starts_from_zero
from neotoma_server.write.commit import Committed, Committer
from neotoma_server.write.log import receive
from neotoma_server.write.workspace import Workspace

# A smaller batch is checked in less time than a hop to a thread takes.
_LARGE_BATCH_BYTES = 4 * limits.KIB
_MAX_CURSOR_BYTES = 256

log = structlog.get_logger()


@dataclass(slots=True)
class Screened:
    batch: Batch
    arrivals: list[Arrival] = field(default_factory=list)
    held_back: list[HeldBack] = field(default_factory=list)
    held_back_erasure_count: int = 0
    # A write in a newer format. Those before it are taken, and the cursor stays where it is.
    stopped_by: Refusal | None = None


async def take(
    instance: Instance, committer: Committer, space: str, grant: PeerGrant, batch: Batch
) -> SendResponse:
    if batch.ByteSize() > _LARGE_BATCH_BYTES:
        screened = await asyncio.to_thread(screen, space, grant, batch)
    else:
        screened = screen(space, grant, batch)
    response = await committer.commit_alone(
        space, lambda: commit_batch(instance, space, grant, screened)
    )
    if screened.stopped_by:
        raise screened.stopped_by
    return response


def screen(space: str, grant: PeerGrant, batch: Batch) -> Screened:
    _check_bounds(grant, batch)
    screened = Screened(batch)
    for accepted in batch.writes:
        refused: Counter[tuple[Reason, str]] = Counter()
        try:
            screened.arrivals.append(_let_in(accepted, space, grant.incoming, refused))
        except Refusal as refusal:
            if refusal.reason == reasons.ERROR_REASON_UNKNOWN_FORMAT:
                screened.stopped_by = refusal
                break
            refused[refusal.reason, refusal.message] = sum(map(bool, accepted.write.observations))
        if refused and erases(accepted):
            screened.held_back_erasure_count += refused.total()
        for (reason, message), count in refused.items():
            write_id = sha256(WRITE_TAG + accepted.write.header).hexdigest()
            screened.held_back.append(
                HeldBack(reason=reason, message=message, write_id=write_id, observation_count=count)
            )
    return screened


def erases(accepted: AcceptedWrite) -> bool:
    """A write that erases does nothing else, so one of its observations tells."""
    try:
        body = next(filter(None, accepted.write.observations), b"")
        return Observation.FromString(body).HasField("erase")
    except DecodeError:
        return False


def _check_bounds(grant: PeerGrant, batch: Batch) -> None:
    if not grant.incoming.is_open:
        message = f"The grant of the peer {grant.peer.name} takes nothing from it."
        raise Refusal(reasons.ERROR_REASON_NOT_GRANTED, message)
    most = limits.MAX_BATCH_OBSERVATIONS
    sent = (sum(map(bool, accepted.write.observations)) for accepted in batch.writes)
    if len(batch.writes) > most or sum(sent) > most:
        message = f"A batch may hold at most {most} observations."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    if (
        not 0 <= batch.end.position <= batch.end.position + batch.remaining < 2**63
        or batch.end.ByteSize() + len(batch.sender_scope) > _MAX_CURSOR_BYTES
    ):
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "The batch's cursor is malformed.")


def _let_in(
    accepted: AcceptedWrite, space: str, flow: Flow, refused: Counter[tuple[Reason, str]]
) -> Arrival:
    # The origin comes before the format, so that a stranger's write cannot stop the link.
    receipt = receipt_of(accepted)
    if not flow.allows_origin(origin := instance_id_of(receipt.origin_key)):
        raise _not_granted(f"the origin {origin}")
    arrival = arrival_of(accepted, receipt, space)
    for index, body in enumerate(accepted.write.observations):
        if not body:
            continue
        try:
            record = arrival.record_of(index, body)
            observation = record.observation
            if not (lack := flow.lack(types_of(observation), record.kind, record.to_entity_id)):
                arrival.records.append(record)
            elif not observation.schema.built_in:  # This instance records its own.
                raise _not_granted(lack)
        except Refusal as refusal:
            refused[refusal.reason, refusal.message] += 1
    return arrival


def _not_granted(lack: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_NOT_GRANTED, f"The peer's grant lacks {lack}.")


def commit_batch(
    instance: Instance, space: str, grant: PeerGrant, screened: Screened
) -> Committed[SendResponse]:
    """The writes and the cursor commit together, so a crash or a restore keeps them in step."""
    with instance.database.writing() as connection:
        workspace = Workspace(instance, connection, space)
        before = peers.progress(connection, space, grant.peer_id)
        response = SendResponse(resume=resume_under(grant, before.resume))
        response.held_back_erasure_count = before.findings.held_back_erasure_count
        if response.resume != screened.batch.answers:
            return Committed(response, workspace.first_head, [])
        response.taken = receive(workspace, screened.arrivals, via=grant.peer_id)
        if screened.batch.offers_sources:
            response.wants_sources = _want_sources(workspace, grant.peer_id, screened.arrivals)
        after = _progress_after(before, screened, workspace)
        peers.queue_progress(workspace.changes, space, grant.peer_id, after)
        workspace.commit(announcement_of(space))
    response.resume.CopyFrom(after.resume)
    response.held_back_erasure_count = after.findings.held_back_erasure_count
    if screened.batch.rolled_back:
        log.warning("peer was rolled back", space=space, peer=grant.peer.name)
    if screened.held_back:
        log.warning("held back", space=space, peer=grant.peer.name, writes=len(screened.held_back))
    return Committed(response, workspace.first_head, workspace.event_batches)


def _progress_after(before: Progress, screened: Screened, workspace: Workspace) -> Progress:
    batch, findings = screened.batch, before.findings
    if refusal := screened.stopped_by:
        now = timestamp(workspace.instance.clock.now_us())
        error = LinkError(reason=refusal.reason, message=refusal.message, occurred_at=now)
        findings.last_error.CopyFrom(error)
        if workspace.head == workspace.first_head:
            return before
        # The cursor does not cover what was taken, so its loss by the peer would go unnoticed.
        return before._replace(echo_floor=workspace.head.position)
    findings.ClearField("last_error")
    if starts_from_zero(batch):
        findings.held_back_count = findings.held_back_erasure_count = 0
        del findings.held_back[:]
    findings.held_back_count += sum(held.observation_count for held in screened.held_back)
    findings.held_back_erasure_count += screened.held_back_erasure_count
    findings.held_back.extend(screened.held_back)
    del findings.held_back[: -limits.MAX_LISTED_HELD_BACK]
    findings.rollbacks_noticed += batch.rolled_back
    echo_floor = workspace.first_head.position if batch.rolled_back else before.echo_floor
    return Progress(echo_floor, advanced(batch), findings)


def _want_sources(workspace: Workspace, peer_id: str, arrivals: list[Arrival]) -> bool:
    connection, space = workspace.connection, workspace.space
    cited = {r.observation.source.source_id for a in arrivals for r in a.records} - {""}
    missing = cited - sources.existing(connection, space, cited)
    missing -= erasures.erased_sources(connection, space, missing)
    if missing:
        for source_id in missing - peers.wanted_among(connection, space, peer_id, missing):
            peers.queue_wanted(workspace.changes, space, peer_id, source_id)
    return bool(missing)


def start_again(instance: Instance, space: str, grant: PeerGrant) -> None:
    """Go back to the beginning of the peer's log."""
    with instance.database.writing() as connection:
        workspace = Workspace(instance, connection, space)
        progress = peers.progress(connection, space, grant.peer_id)
        progress.resume.at.CopyFrom(Resume().at)
        peers.queue_progress(workspace.changes, space, grant.peer_id, progress)
        workspace.commit("")
