"""Finding entities: lists, counts, lookups and possible duplicates."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any, TypeAlias

from neotoma.drafts import set_fields
from neotoma.errors import invalid
from neotoma.moments import Moment, as_of
from neotoma.operations.entities import Snapshot, whole_snapshots
from neotoma.operations.exchange import exchange
from neotoma.operations.paging import checked_page_size, pages, with_token
from neotoma.operations.steps import Method, Operation, Page
from neotoma.schemas import checked_flag
from neotoma.session import Session
from neotoma.v1 import entity_service_pb2 as service
from neotoma.values import checked_text, checked_texts, set_value

# (field, operator, value), or (field, "exists") or (field, "missing").
Condition: TypeAlias = Sequence[Any]

_LIST = Method("EntityService/ListEntities", service.ListEntitiesResponse)
_COUNT = Method("EntityService/CountEntities", service.CountEntitiesResponse)
_TYPES = Method("EntityService/ListEntityTypes", service.ListEntityTypesResponse)
_LOOK_UP = Method("EntityService/LookUpEntities", service.LookUpEntitiesResponse)
_DUPLICATES = Method("EntityService/ListDuplicates", service.ListDuplicatesResponse)
_OPERATORS = {
    "=": service.OPERATOR_EQUAL,
    "!=": service.OPERATOR_NOT_EQUAL,
    "<": service.OPERATOR_LESS,
    "<=": service.OPERATOR_LESS_OR_EQUAL,
    ">": service.OPERATOR_GREATER,
    ">=": service.OPERATOR_GREATER_OR_EQUAL,
    "in": service.OPERATOR_IN,
    "contains": service.OPERATOR_CONTAINS,
    "exists": service.OPERATOR_EXISTS,
    "missing": service.OPERATOR_MISSING,
}


@dataclass(frozen=True, slots=True)
class DuplicateGroup:
    """Entities with the same values in the `fields` of an identity rule: the first 20 of them."""

    fields: list[str]
    entity_ids: list[str]
    entity_count: int


@dataclass(frozen=True, slots=True)
class EntityType:
    """A type with live entities. They are counted up to 1,000; past that, `has_more` is set."""

    name: str
    entity_count: int
    has_more: bool


def list_entities(
    session: Session,
    type: str | None = None,
    *,
    where: Iterable[Condition] = (),
    sort: str | None = None,
    fields: Iterable[str] = (),
    only_conflicted: bool = False,
    include_deleted: bool = False,
    known_at: Moment | None = None,
    valid_at: date | None = None,
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[Snapshot]]:
    """The entities of a type, or of all types, that meet every condition.

    `sort` is a field's name, after "-" to descend. Pages are fetched as needed.
    """
    sort = checked_text(sort or "", "sort")
    request = service.ListEntitiesRequest(
        space=session.space,
        query=_query(type, where, only_conflicted, include_deleted, known_at, valid_at),
        sort_field=sort.removeprefix("-"),
        descending=sort.startswith("-"),
        fields=checked_texts(fields or (), "fields"),
        page_size=checked_page_size(page_size),
    )
    return _list_page(session, request, page_token)


def count(
    session: Session,
    type: str | None = None,
    *,
    where: Iterable[Condition] = (),
    only_conflicted: bool = False,
    include_deleted: bool = False,
    known_at: Moment | None = None,
    valid_at: date | None = None,
) -> Operation[int]:
    """How many entities `list` would give."""
    query = _query(type, where, only_conflicted, include_deleted, known_at, valid_at)
    request = service.CountEntitiesRequest(space=session.space, query=query)
    return (yield from exchange(session, _COUNT, request)).count


def entity_types(
    session: Session, type: str | None = None, *, page_token: str = ""
) -> Operation[Page[EntityType]]:
    """The types that have live entities, with or without a schema, in order of name."""
    request = service.ListEntityTypesRequest(
        space=session.space, entity_type=checked_text(type or "", "type")
    )
    return pages(session, _TYPES, request, _types, page_token)


def lookup(
    session: Session, identifier: str | Mapping[str, Any], type: str | None = None
) -> Operation[list[Snapshot]]:
    """The live entities with this ID, key or identifying value, or these identifying fields."""
    request = service.LookUpEntitiesRequest(
        space=session.space, entity_type=checked_text(type or "", "type")
    )
    if isinstance(identifier, Mapping):
        request.identifying_fields.SetInParent()
        set_fields(request.identifying_fields.entries, identifier, "identifier")
    else:
        request.identifier = checked_text(identifier, "identifier")
    found: list[Snapshot] = []
    while True:
        response = yield from exchange(session, _LOOK_UP, request)
        found += yield from whole_snapshots(session, response.snapshots)
        if not response.next_page_token:
            return found
        request.page_token = response.next_page_token


def duplicates(
    session: Session, type: str | None = None, *, entity_id: str | None = None, page_size: int = 0
) -> Operation[Page[DuplicateGroup]]:
    """Groups of live entities that share an identifier. They may be one, or may not."""
    request = service.ListDuplicatesRequest(
        space=session.space,
        entity_type=checked_text(type or "", "type"),
        entity_id=checked_text(entity_id or "", "entity_id"),
        page_size=checked_page_size(page_size),
    )
    return pages(session, _DUPLICATES, request, _groups)


def _types(response: service.ListEntityTypesResponse) -> list[EntityType]:
    return [EntityType(each.name, each.entity_count, each.has_more) for each in response.types]


def _groups(response: service.ListDuplicatesResponse) -> list[DuplicateGroup]:
    return [DuplicateGroup(g.fields[:], g.entity_ids[:], g.entity_count) for g in response.groups]


def _list_page(
    session: Session, request: service.ListEntitiesRequest, page_token: str
) -> Operation[Page[Snapshot]]:
    response = yield from exchange(session, _LIST, with_token(request, page_token))
    token = response.next_page_token
    return Page(
        (yield from whole_snapshots(session, response.snapshots)),
        response.cursor,
        partial(_list_page, session, request, token) if token else None,
        token,
    )


def _query(
    type: str | None,
    where: Iterable[Condition],
    only_conflicted: bool,
    include_deleted: bool,
    known_at: Moment | None,
    valid_at: date | None,
) -> service.Query:
    return service.Query(
        entity_type=checked_text(type or "", "type"),
        filters=filters_of(where),
        only_conflicted=checked_flag(only_conflicted, "only_conflicted"),
        include_deleted=checked_flag(include_deleted, "include_deleted"),
        as_of=as_of(known_at, valid_at),
    )


def filters_of(where: Iterable[Condition]) -> list[service.Filter]:
    return [_filter(each, f"where[{index}]") for index, each in enumerate(where or ())]


def _filter(condition: Condition, path: str) -> service.Filter:
    if not isinstance(condition, list | tuple) or len(condition) not in (2, 3):
        raise invalid(path, 'Expected (field, operator, value), as in where=[("total", ">", 5)].')
    field, operator, *values = condition
    if not isinstance(operator, str) or operator not in _OPERATORS:
        raise invalid(path, f"{operator!r} is not one of {' '.join(_OPERATORS)}.")
    if operator in ("exists", "missing"):
        if values not in ([], [None], [True]):
            raise invalid(path, f'"{operator}" takes no value.')
        values = []
    elif not values:
        raise invalid(path, f'"{operator}" needs a value.')
    elif operator == "in":
        if not isinstance(values[0], list | tuple | Set):
            raise invalid(path, '"in" needs a list of values.')
        values = list(values[0])
    message = service.Filter(field=checked_text(field, path), operator=_OPERATORS[operator])
    for value in values:
        set_value(message.values.add(), value, path)
    return message
