"""WriteService: the way in for every kind of observation."""

import asyncio
from functools import partial

from neotoma.v1 import write_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.parts import Parts
from neotoma_server.read.previews import add_snapshots
from neotoma_server.read.view import View
from neotoma_server.rpc.service import Service
from neotoma_server.write import validation
from neotoma_server.write.admission import admit

# Checking a larger write takes long enough to hold up other calls, so it leaves the event loop.
_LARGE_WRITE_BYTES = 64 * 1024

service = Service(pb.DESCRIPTOR)


@service.unary(pb.WriteRequest, Rule.MEMBER)
async def write(parts: Parts, caller: Caller, request: pb.WriteRequest) -> pb.WriteResponse:
    parts.committer.check_room(caller.space)  # Before the cost of checking it.
    if request.ByteSize() > _LARGE_WRITE_BYTES:
        submission = await asyncio.to_thread(admit, parts.instance, caller, request)
    else:
        submission = admit(parts.instance, caller, request)
    if request.dry_run:
        submission.preview = partial(add_snapshots, parts.instance, caller)
    return await parts.committer.submit(submission)


@service.read(pb.CheckObservationsRequest, Rule.MEMBER)
def check_observations(
    view: View, request: pb.CheckObservationsRequest
) -> pb.CheckObservationsResponse:
    now_us = view.instance.clock.now_us()
    return validation.check_observations(view.caller, view.catalog, now_us, request)
