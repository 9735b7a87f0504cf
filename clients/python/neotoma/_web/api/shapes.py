"""What the short routes take and give. These both check requests and describe them in OpenAPI."""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from neotoma.errors import Fault
from neotoma.operations.entities import Snapshot

Fields = Annotated[
    dict[str, Any],
    Meta(description="Plain JSON, converted by the type's schema. Null clears a field."),
]
KnownAt = Annotated[str, Meta(description="A position or a time: what this instance knew then.")]
ValidAt = Annotated[str, Meta(description="A time: what had been observed by then.")]
Conditions = Annotated[list[str], Meta(description="Each such as total>=20. All must hold.")]
Selected = Annotated[list[str], Meta(description="Only these fields.")]


class Strict(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class InSpace(Strict, kw_only=True):
    space: Annotated[str, Meta(description="Default: that of `neotoma web`.")] = ""


class GetQuery(InSpace):
    known_at: KnownAt = ""
    valid_at: ValidAt = ""
    fields: Selected = field(name="field", default_factory=list)


class ListQuery(GetQuery):
    type: Annotated[str, Meta(description="Default: all types.")] = ""
    where: Conditions = field(default_factory=list)
    sort: Annotated[str, Meta(description="FIELD, or -FIELD to descend.")] = ""
    only_conflicted: bool = False
    include_deleted: bool = False
    page_size: Annotated[int, Meta(description="Default 100, at most 1,000.")] = 0
    page_token: str = ""


class SearchQuery(InSpace, kw_only=True):
    text: Annotated[str, Meta(description="Words, or a question.")] = field(name="q")
    types: list[str] = field(name="type", default_factory=list)
    where: Conditions = field(default_factory=list)
    limit: Annotated[int, Meta(description="At most 1,000.")] = 10
    mode: Annotated[str, Meta(description="keyword, semantic or hybrid.")] = ""


class WatchQuery(InSpace):
    types: list[str] = field(name="type", default_factory=list)
    entities: list[str] = field(name="entity", default_factory=list)
    kinds: list[str] = field(name="kind", default_factory=list)
    subscription: Annotated[str, Meta(description="In place of type, entity and kind.")] = ""
    start: Annotated[
        str, Meta(description="start, now or a cursor. A Last-Event-ID header goes before it.")
    ] = field(name="from", default="")


class Actor(Strict):
    """The outside person that this is written for."""

    provider: str
    id: str
    name: str | None = None
    verified_by: str | None = None


class StoreRequest(Strict):
    """The entity is named by `key`, `entity_id` or `new`, or else by its identifying fields."""

    type: str
    fields: Fields = field(default_factory=dict)
    key: str | None = None
    entity_id: str | None = None
    new: bool = False
    remove: Annotated[dict[str, list[Any]], Meta(description="Elements to take out of sets.")] = (
        field(default_factory=dict)
    )
    observed_at: Annotated[str | None, Meta(description="A day, or a time with its zone.")] = None
    source: str | None = None
    locator: str | None = None
    source_id: str | None = None
    on_behalf_of: Actor | None = None
    reason: str | None = None
    priority: int = 0
    supersedes: list[str] = field(default_factory=list)
    idempotency_key: Annotated[str, Meta(description="Makes it safe to send again.")] = ""
    expected_version: Annotated[int | None, Meta(description="0 means create only.")] = None
    dry_run: bool = False


class SubmitRequest(Strict):
    type: str
    fields: Fields
    name: Annotated[str, Meta(description="The guest's name. Nobody checks it.")] = ""
    on_behalf_of: Actor | None = None
    idempotency_key: Annotated[
        str, Meta(description="Without a bearer token, a secret of 16 or more random characters.")
    ] = ""


@dataclass
class EntityPage:
    """A watch from `cursor` misses nothing that the list lacks."""

    entities: list[Snapshot]
    next_page_token: str
    cursor: str


@dataclass
class Error:
    """`code` is the name of a gRPC status, and `reason` says more."""

    code: str
    reason: str
    message: str
    faults: list[Fault]
    fault_count: int


@dataclass
class Failure:
    """The body of every response with a status from 400 up."""

    error: Error
