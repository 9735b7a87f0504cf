"""SearchService: entities by their words or their meaning."""

from neotoma.v1 import search_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.parts import Parts
from neotoma_server.rpc.service import Service

service = Service(pb.DESCRIPTOR)


@service.unary(pb.SearchRequest, Rule.READER)
async def search(parts: Parts, caller: Caller, request: pb.SearchRequest) -> pb.SearchResponse:
    return await parts.searching.search(caller, request)
