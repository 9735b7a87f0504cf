"""The OpenAPI document, from the same descriptors and shapes that make the routes."""

import inspect
import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import msgspec
from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor

from neotoma._web.api import rpc
from neotoma._web.api.rest import SHORT_ROUTES, Failure, ShortRoute

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_INT32 = {"type": "integer", "format": "int32"}
_INT64 = {"type": "string", "format": "int64"}
_SCALARS: dict[int, Json] = {
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number", "format": "double"},
    FieldDescriptor.TYPE_FLOAT: {"type": "number", "format": "float"},
    FieldDescriptor.TYPE_INT32: _INT32,
    FieldDescriptor.TYPE_UINT32: {"type": "integer", "minimum": 0},
    FieldDescriptor.TYPE_INT64: _INT64,
    FieldDescriptor.TYPE_UINT64: _INT64,
    FieldDescriptor.TYPE_STRING: {"type": "string"},
}
_WELL_KNOWN: dict[str, Json] = {
    "google.protobuf.Duration": {"type": "string", "examples": ["1.5s"]},
    "google.protobuf.FieldMask": {"type": "string", "examples": ["paused,entityTypes"]},
    "google.protobuf.NullValue": {"type": "null"},
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
}


def openapi_document() -> Json:
    schemas = _plain_schemas()
    paths: Json = {}
    for route in SHORT_ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _short_operation(route)
    for method in rpc.unary_methods():
        paths[rpc.path_of(method)] = {"post": _rpc_operation(method, schemas)}
    token = {"type": "http", "scheme": "bearer", "description": "`neotoma token` prints one."}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Neotoma",
            "version": version("neotoma"),
            "description": "Short routes with plain JSON, and every unary RPC in protobuf's JSON.",
        },
        "servers": [{"url": "/"}],
        "security": [{"token": []}, {}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": token}},
    }


def _plain_schemas() -> Json:
    shapes = {Failure, *(shape for r in SHORT_ROUTES for shape in (r.body, r.reply) if shape)}
    ordered = sorted(shapes, key=lambda shape: shape.__name__)
    _, schemas = msgspec.json.schema_components(ordered, ref_template=_SCHEMAS + "{name}")
    for schema in schemas.values():
        for member in schema["properties"].values():
            if "contentEncoding" in member:
                member["contentEncoding"] = "base16"
    # Where the `..._document` functions depart from the client's own classes.
    claim = {"properties": {"value": {}, "map_key": {"type": "string"}}, "required": ["value"]}
    schemas["Claim"] = {"allOf": [_reference("Provenance"), claim]}
    result = schemas["ObservationResult"]["properties"]
    result["overridden_by"], result["outranked_by"] = result["outranked_by"], result["outranked"]
    result["outranked"] = result["advice"] = result["applied"]
    for name in ("ExplainedClaim", "StaleValue", "LogEntry"):
        _flatten(schemas[name], "provenance", schemas["Provenance"])
    _flatten(schemas["Dependent"], "entry", schemas.pop("LogEntry"))
    return schemas


def _flatten(outer: Json, key: str, inner: Json) -> None:
    del outer["properties"][key]
    outer["properties"] |= inner["properties"]
    outer["required"] = sorted({*outer["required"], *inner["required"]} - {key})


def _short_operation(route: ShortRoute) -> Json:
    reply = {} if route.reply is bytes else _reference(route.reply.__name__)
    if route.media_type == "text/event-stream":
        reply = {"type": "string", "description": "The data of each event is an Event, in JSON."}
    operation = {
        "operationId": route.handler.__name__,
        "summary": inspect.getdoc(route.handler),
        "tags": ["Short routes"],
        "parameters": list(_parameters(route)),
        "responses": _responses(route.media_type, reply),
    }
    return operation | (_request_body(_reference(route.body.__name__)) if route.body else {})


def _parameters(route: ShortRoute) -> Iterator[Json]:
    for name in re.findall(r"{(\w+)}", route.path):
        yield {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
    query = msgspec.json.schema(route.query)["$defs"][route.query.__name__]
    for name, schema in query["properties"].items():
        about = {"description": schema.pop("description")} if "description" in schema else {}
        is_required = name in query["required"]
        yield {"name": name, "in": "query", "required": is_required, "schema": schema, **about}


def _rpc_operation(method: MethodDescriptor, schemas: Json) -> Json:
    return {
        "operationId": method.name,
        "summary": method.full_name,
        "tags": [method.containing_service.name],
        **_request_body(_message_schema(method.input_type, schemas)),
        "responses": _responses("application/json", _message_schema(method.output_type, schemas)),
    }


def _message_schema(message: Descriptor, schemas: Json) -> Json:
    """Adds the message to `schemas`, with those that it holds, and refers to it."""
    name = message.full_name
    if name in _WELL_KNOWN:
        return _WELL_KNOWN[name]
    if name not in schemas:
        # Entered before its fields, since a Value holds Values.
        schema = schemas[name] = {"type": "object", "additionalProperties": False}
        schema["properties"] = {f.name: _field_schema(f, schemas) for f in message.fields}
        choices = [[f.name for f in o.fields] for o in message.oneofs if len(o.fields) > 1]
        if choices:
            schema["description"] = " ".join(f"At most one of {', '.join(c)}." for c in choices)
    return _reference(name)


def _field_schema(field: Any, schemas: Json) -> Json:
    if message := field.message_type:
        if message.GetOptions().map_entry:
            values = _field_schema(message.fields_by_name["value"], schemas)
            return {"type": "object", "additionalProperties": values}
        schema = _message_schema(message, schemas)
    elif enum := field.enum_type:
        words = {"type": "string", "enum": [value.name for value in enum.values]}
        schema = _WELL_KNOWN.get(enum.full_name, words)
    else:
        schema = _SCALARS[field.type]
    return {"type": "array", "items": schema} if field.is_repeated else schema


def _request_body(schema: Json) -> Json:
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _responses(media_type: str, schema: Json) -> Json:
    failure = {"application/json": {"schema": _reference(Failure.__name__)}}
    return {
        "200": {"description": "Done.", "content": {media_type: {"schema": schema}}},
        "default": {"description": "Refused, or failed.", "content": failure},
    }


def _reference(name: str) -> Json:
    return {"$ref": _SCHEMAS + name}
