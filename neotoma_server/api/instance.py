"""InstanceService: who this server is."""

from importlib.metadata import version

from neotoma._protocol.signing import NEWEST_FORMAT_VERSION
from neotoma.v1 import instance_service_pb2 as pb
from neotoma_server.access.grants import Caller
from neotoma_server.instance import Instance
from neotoma_server.parts import Parts
from neotoma_server.rpc.service import Service
from neotoma_server.store import log

_SERVER_VERSION = version("neotoma")

service = Service(pb.DESCRIPTOR)


@service.public(pb.GetInfoRequest)
async def get_info(
    parts: Parts, caller: Caller | None, request: pb.GetInfoRequest
) -> pb.GetInfoResponse:
    info = pb.GetInfoResponse(
        instance_id=parts.instance.instance_id,
        public_key=parts.instance.key.public_key,
        server_version=_SERVER_VERSION,
        format_version=NEWEST_FORMAT_VERSION,
    )
    if caller and caller.types_by_action:
        head = await parts.database.read(_read_head, parts.instance, caller.space)
        info.position = head.position
        info.time.FromMicroseconds(max(parts.instance.clock.now_us(), head.recorded_at_us))
    return info


def _read_head(instance: Instance, space: str) -> log.Head:
    with instance.database.reading() as connection:
        return log.read_head(connection, space)
