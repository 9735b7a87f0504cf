"""ArchiveService: a space's signed log, out and in."""

import asyncio
from functools import partial

from neotoma.v1 import archive_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.parts import Parts
from neotoma_server.proofs import archives
from neotoma_server.rpc.service import Service
from neotoma_server.signals.streams import Receiver

service = Service(pb.DESCRIPTOR)


@service.stream(pb.ExportRequest, Rule.AUDITOR)
async def export(
    parts: Parts, caller: Caller, request: pb.ExportRequest, receiver: Receiver
) -> None:
    await receiver.send_all(archives.export(parts.instance, caller, request))


@service.unary(pb.ImportRequest, Rule.ADMIN)
async def import_(parts: Parts, caller: Caller, request: pb.ImportRequest) -> pb.ImportResponse:
    arrivals = await asyncio.to_thread(archives.arrivals_of, caller, request)
    commit = partial(archives.commit_import, parts.instance, caller.space, arrivals)
    return await parts.committer.commit_alone(caller.space, commit)
