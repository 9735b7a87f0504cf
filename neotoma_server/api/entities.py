"""EntityService: snapshots, one at a time or by query."""

from neotoma.v1 import entity_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.parts import Parts
from neotoma_server.read import conflicts, entities, identifiers, listing, notes, prefixes
from neotoma_server.rpc.service import Service

service = Service(pb.DESCRIPTOR)

service.read_state(pb.BatchGetEntitiesRequest, Rule.READER_OR_GUEST)(entities.batch_get_entities)
service.read_state(pb.ListEntitiesRequest, Rule.READER_OR_GUEST)(listing.list_entities)
service.read_state(pb.CountEntitiesRequest, Rule.READER_OR_GUEST)(listing.count_entities)
service.read_state(pb.ExplainQueryRequest, Rule.READER_OR_GUEST)(notes.explain_query)
service.read_state(pb.ListEntityTypesRequest, Rule.READER)(listing.list_entity_types)
service.read_state(pb.LookUpEntitiesRequest, Rule.READER)(identifiers.look_up_entities)
service.read_state(pb.ListDuplicatesRequest, Rule.READER)(identifiers.list_duplicates)
service.read_state(pb.ListConflictsRequest, Rule.READER)(conflicts.list_conflicts)
service.read(pb.CompleteIdRequest, Rule.READER_OR_GUEST)(prefixes.complete_id)


@service.unary(pb.GetEntityRequest, Rule.READER_OR_GUEST)
async def get_entity(
    parts: Parts, caller: Caller, request: pb.GetEntityRequest
) -> pb.GetEntityResponse:
    """Not a plain `read_state`, since gets that arrive together share one query."""
    return await parts.read_state(caller, request, lambda reader: reader.get(caller, request))
