"""RevertService: what a revert would do, and those that there are. A revert itself is a write."""

from functools import partial

from neotoma.v1 import revert_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.parts import Parts
from neotoma_server.read import reverts
from neotoma_server.read.view import scan
from neotoma_server.rpc.service import Service
from neotoma_server.signals.streams import Receiver

service = Service(pb.DESCRIPTOR)

service.read_state(pb.ListRevertsRequest, Rule.READER)(reverts.list_reverts)


@service.stream(pb.PlanRevertRequest, Rule.READER)
async def plan_revert(
    parts: Parts, caller: Caller, request: pb.PlanRevertRequest, receiver: Receiver
) -> None:
    await parts.directory.refresh()
    plan = partial(reverts.plan_revert, parts.directory.settings)
    async with scan(parts.instance, caller, plan, request) as responses:
        await receiver.send_all(responses)
