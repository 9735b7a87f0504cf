"""SchemaService: the schemas in force. They change only through writes."""

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import schema_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.core.built_in_schemas import BUILT_IN_SCHEMAS
from neotoma_server.core.errors import Refusal
from neotoma_server.core.names import check_entity_type
from neotoma_server.read.past import Past, moment_of
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.rpc.service import Service

service = Service(pb.DESCRIPTOR)


@service.read_state(pb.GetSchemaRequest, Rule.MEMBER)
def get_schema(view: View, request: pb.GetSchemaRequest) -> pb.GetSchemaResponse:
    check_entity_type(request.entity_type)
    schema = Past(view, moment_of(view, request.as_of)).catalog.schema_or_built_in(
        request.entity_type
    )
    if not schema.is_defined or not view.caller.may_use(request.entity_type):
        raise Refusal(
            reasons.ERROR_REASON_SCHEMA_NOT_FOUND, f"The type {request.entity_type} has no schema."
        )
    return pb.GetSchemaResponse(schema=schema.message, as_of=request.as_of)


@service.read_state(pb.ListSchemasRequest, Rule.MEMBER)
def list_schemas(view: View, request: pb.ListSchemasRequest) -> pb.ListSchemasResponse:
    tokens = PageTokens(str, view, request)
    after, size = tokens.place() or "", page_size_of(request.page_size)
    catalog = Past(view, moment_of(view, request.as_of)).catalog
    schemas = (
        (entity_type, schema.message)
        for entity_type in sorted({*catalog.recorded, *BUILT_IN_SCHEMAS})
        if entity_type > after and view.caller.may_use(entity_type)
        if (schema := catalog.schema_or_built_in(entity_type)).is_defined
    )
    response = pb.ListSchemasResponse(as_of=request.as_of)
    response.next_page_token = fill(response.schemas, schemas, tokens, size)
    return response
