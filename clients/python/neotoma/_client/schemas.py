"""Defining and reading schemas."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from neotoma._client.connection import Session
from neotoma._client.drafts import schema_patch
from neotoma._client.field_settings import Settings, sequence_of, settings_of
from neotoma._client.revisions import decide
from neotoma._client.steps import Method, Operation, exchange
from neotoma._client.values import Moment, as_of, checked_text
from neotoma._client.writes import WriteResult, write
from neotoma._protocol.errors import NeotomaError
from neotoma.v1 import schema_pb2
from neotoma.v1 import schema_service_pb2 as service

_GET = Method("SchemaService/GetSchema", service.GetSchemaResponse)
_LIST = Method("SchemaService/ListSchemas", service.ListSchemasResponse)


@dataclass(frozen=True, slots=True)
class Schema:
    """What all the patches of an entity type come to."""

    type: str
    version: int
    fields: dict[str, dict[str, Any]]
    identity: list[list[str]]
    strict: bool
    description: str
    built_in: bool
    sequence: dict[str, Any] | None = None
    bookkeeping: bool = False

    @classmethod
    def from_message(cls, message: schema_pb2.Schema) -> Self:
        return cls(
            message.entity_type,
            message.version,
            {name: settings_of(message.fields[name]) for name in sorted(message.fields)},
            [rule.fields[:] for rule in message.identity_rules],
            message.strict,
            message.description,
            message.built_in,
            sequence_of(message.sequence),
            message.bookkeeping,
        )


def define_schema(
    session: Session,
    type: str,
    fields: Mapping[str, Settings | str] | None = None,
    *,
    identity: Iterable[Sequence[str]] = (),
    retire_identity: Iterable[Sequence[str]] = (),
    strict: bool | None = None,
    description: str | None = None,
    sequence: Settings | None = None,
    bookkeeping: bool | None = None,
    idempotency_key: str | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Define a type's schema, or patch it: `schema_patch` and `write` in one call."""
    draft = schema_patch(
        type,
        fields,
        identity=identity,
        retire_identity=retire_identity,
        strict=strict,
        description=description,
        sequence=sequence,
        bookkeeping=bookkeeping,
    )
    if idempotency_key or dry_run:  # One write only, so the reply says what outranks it.
        return write(session, [draft], idempotency_key=idempotency_key, dry_run=dry_run)
    return decide(session, draft)


def get_schema(session: Session, type: str, *, known_at: Moment | None = None) -> Operation[Schema]:
    """A type's schema. Raises SCHEMA_NOT_FOUND if it has none."""
    request = service.GetSchemaRequest(
        space=session.space, entity_type=checked_text(type, "type"), as_of=as_of(known_at, None)
    )
    return Schema.from_message((yield from exchange(session, _GET, request)).schema)


def list_schemas(session: Session, *, known_at: Moment | None = None) -> Operation[list[Schema]]:
    """Every schema, built-in ones included, in order of type."""
    request = service.ListSchemasRequest(space=session.space, as_of=as_of(known_at, None))
    schemas: list[Schema] = []
    while True:
        response = yield from exchange(session, _LIST, request)
        schemas.extend(map(Schema.from_message, response.schemas))
        if not response.next_page_token:
            return schemas
        request.page_token = response.next_page_token


def field_settings(session: Session, type: str) -> Operation[dict[str, dict[str, Any]]]:
    """A type's declared fields, for converting text. Empty if it has no schema."""
    try:
        return (yield from get_schema(session, type)).fields
    except NeotomaError as error:
        if error.reason != "SCHEMA_NOT_FOUND":
            raise
        return {}


def parts_of(type: str, schemas: Iterable[Schema]) -> dict[str, dict[str, Any]]:
    """The sequences, by type, whose groups are entities of this type: a document's passages."""
    return {
        each.type: each.sequence
        for each in schemas
        if each.sequence
        and each.fields.get(each.sequence.get("group", ""), {}).get("reference_type") == type
    }
