"""WriteService: the way in for every kind of observation."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import structlog
from google.protobuf.message import Message

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import write_service_pb2 as pb
from neotoma.v1.write_pb2 import SignedWrite
from neotoma_server import monitoring
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal
from neotoma_server.parts import Parts
from neotoma_server.read.previews import add_snapshots
from neotoma_server.read.view import View
from neotoma_server.rpc.service import Service
from neotoma_server.rpc.statuses import failure_of
from neotoma_server.write import validation
from neotoma_server.write.admission import Submission, admit

T = TypeVar("T")

# Checking a larger write takes long enough to hold up other calls, so it leaves the event loop.
_LARGE_WRITE_BYTES = 64 * 1024
# A failure takes under 3 kB, so this leaves room for every write of a batch to have one.
_BATCH_REPLY_BYTES = limits.MAX_REPLY_BYTES - limits.MAX_BATCHED_WRITES * 4 * limits.KIB

log = structlog.get_logger()
service = Service(pb.DESCRIPTOR)


@service.unary(pb.WriteRequest, Rule.MEMBER)
async def write(parts: Parts, caller: Caller, request: pb.WriteRequest) -> pb.WriteResponse:
    parts.committer.check_room(caller.space)  # Before the cost of checking it.
    submission = await _checked(request, partial(admit, parts.instance, caller, request))
    if request.dry_run:
        submission.preview = partial(add_snapshots, parts.instance, caller)
    return _with_peers_in_mind(parts, caller, await parts.committer.submit(submission))


@service.unary(pb.BatchWriteRequest, Rule.MEMBER)
async def batch_write(
    parts: Parts, caller: Caller, request: pb.BatchWriteRequest
) -> pb.BatchWriteResponse:
    _check_batch_size(request)
    parts.committer.check_room(caller.space)
    admitted = await _checked(
        request, lambda: [_admitted(parts, caller, signed) for signed in request.writes]
    )
    outcomes = await asyncio.gather(*(_outcome(parts, caller, each) for each in admitted))
    room_bytes = _BATCH_REPLY_BYTES
    for outcome in outcomes:
        if (size_bytes := outcome.response.ByteSize()) <= room_bytes:
            room_bytes -= size_bytes
        else:
            outcome.send_alone = True
    return pb.BatchWriteResponse(outcomes=outcomes)


async def _checked(request: Message, check: Callable[[], T]) -> T:
    return await asyncio.to_thread(check) if request.ByteSize() > _LARGE_WRITE_BYTES else check()


def _check_batch_size(request: pb.BatchWriteRequest) -> None:
    if not request.writes:
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "A batch needs at least one write.")
    if (
        len(request.writes) > limits.MAX_BATCHED_WRITES
        or sum(signed.ByteSize() for signed in request.writes) > limits.MAX_BATCHED_WRITE_BYTES
    ):
        raise Refusal(
            reasons.ERROR_REASON_LIMIT_EXCEEDED,
            f"A batch may hold at most {limits.MAX_BATCHED_WRITES} writes, of 1 MiB together. "
            "Split it.",
        )


def _admitted(parts: Parts, caller: Caller, signed: SignedWrite) -> Submission | Refusal:
    try:
        return admit(parts.instance, caller, pb.WriteRequest(signed=signed))
    except Refusal as refusal:
        return refusal


async def _outcome(parts: Parts, caller: Caller, admitted: Submission | Refusal) -> pb.WriteOutcome:
    """It is logged and counted as a call of Write, however it happened to travel."""
    if isinstance(admitted, Refusal):
        return _refused(caller, admitted)
    if admitted.goes_alone:
        return pb.WriteOutcome(send_alone=True)
    try:
        response = await parts.committer.submit(admitted, is_batched=True)
    except Refusal as refusal:
        return _refused(caller, refusal)
    except Exception:
        log.exception("failed", rpc="BatchWrite", space=caller.space, caller=caller.name)
        message = "The server failed. See BatchWrite in its log."
        return _refused(caller, Refusal(reasons.ERROR_REASON_INTERNAL, message))
    monitoring.calls.labels("Write", "OK").inc()
    return pb.WriteOutcome(response=_with_peers_in_mind(parts, caller, response))


def _with_peers_in_mind(
    parts: Parts, caller: Caller, response: pb.WriteResponse
) -> pb.WriteResponse:
    if len(response.results) > 1 and (peers := parts.directory.settings.peers):
        entity_ids = {result.entity_id for result in response.results} - {""}
        grants = (grant for (space, _), grant in peers.items() if space == caller.space)
        if any(grant.may_get_part_of(entity_ids) for grant in grants):
            message = (
                "A peer may be sent part of this write, and with it the idempotency key and the "
                "ID of every entity in it."
            )
            response.results[0].warnings.add(kind=pb.WARNING_KIND_SENT_IN_PART, message=message)
    return response


def _refused(caller: Caller, refusal: Refusal) -> pb.WriteOutcome:
    failure = failure_of(refusal)
    log.info("refused", rpc="Write", space=caller.space, caller=caller.name, reason=failure.reason)
    monitoring.calls.labels("Write", failure.reason).inc()
    return pb.WriteOutcome(failure=failure)


@service.read(pb.CheckObservationsRequest, Rule.MEMBER)
def check_observations(
    view: View, request: pb.CheckObservationsRequest
) -> pb.CheckObservationsResponse:
    now_us = view.instance.clock.now_us()
    return validation.check_observations(view.caller, view.catalog, now_us, request)
