"""One moment of one space, as one caller may see it, a page at a time.

A page token says where to go on from, and is sealed together with its query, so that it can be
neither forged nor used with another. It grants nothing: each page is checked like the first.
"""

from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from hmac import compare_digest
from typing import Any, Generic, TypeVar

import msgspec
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.core.kinds import types_of
from neotoma_server.core.limits import (
    DEFAULT_PAGE_SIZE,
    MAX_PAGE_BYTES,
    MAX_PAGE_SIZE,
    MAX_SCOPE_ENTRIES,
)
from neotoma_server.core.names import check_entity_type, entity_not_found, is_entity_id, type_of
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.instance import Instance
from neotoma_server.store import Connection, entities, log
from neotoma_server.store.entities import CellReader, StoredEntity, add_cell
from neotoma_server.store.packing import unpack_cell

Request = TypeVar("Request")
Response = TypeVar("Response")
Place = TypeVar("Place")
Item = TypeVar("Item", bound=Message)
_CHECK_BYTES = 12


@dataclass(slots=True)
class View:
    instance: Instance
    connection: Connection
    caller: Caller
    head: log.Head
    catalog: Catalog

    @property
    def space(self) -> str:
        return self.head.space

    def cursor_at(self, position: int) -> str:
        cursors = self.instance.cursors(self.space)
        chain = self.head.chain
        if position != self.head.position:
            chain = log.chain_at(self.connection, self.space, position) or cursors.beginning.chain
        return cursors.encode(position, chain)

    def schema_of(self, entity_id: str) -> TypeSchema:
        return self.catalog.schema(type_of(entity_id))

    def may_read(self, entity_id: str) -> bool:
        return is_entity_id(entity_id) and self.caller.may_read(type_of(entity_id))

    def may_see(self, record: Record) -> bool:
        """A link needs both of its ends, and a revert every type that it may reach."""
        types = [*types_of(record.observation), type_of(record.to_entity_id)]
        return all(map(self.caller.may_read, filter(None, types)))

    def readable_among(self, entity_types: Collection[str]) -> list[str] | None:
        """Those of the types, or of all if none is given, that may be read. None means all."""
        if len(entity_types) > MAX_SCOPE_ENTRIES:
            message = f"Name at most {MAX_SCOPE_ENTRIES} types."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
        for entity_type in entity_types:
            check_entity_type(entity_type)
        if entity_types:
            return sorted(filter(self.caller.may_read, set(entity_types)))
        readable = self.caller.readable_types()
        return None if readable is None else sorted(readable)

    def survivors(self, entity_ids: Iterable[str]) -> dict[str, StoredEntity]:
        """By the ID asked for. What may not be read looks like what does not exist."""
        wanted = set(filter(self.may_read, entity_ids))
        return entities.survivors_of(self.connection, self.space, wanted)

    def survivor(self, entity_id: str) -> StoredEntity:
        if stored := self.survivors([entity_id]).get(entity_id):
            return stored
        raise entity_not_found(entity_id)

    def survivors_ever(self, entity_ids: Iterable[str]) -> dict[str, StoredEntity]:
        """With those that an erasure or a revert may have ended, and that still have a past."""
        wanted = set(filter(self.may_read, entity_ids))
        found = self.survivors(wanted)
        ended = {
            entity_id: own.survivor_id or entity_id
            for entity_id, own in self._rows(wanted - found.keys()).items()
            if own.erased_until_us or self.catalog.reverts.by_id
        }
        rows = self._rows(set(ended.values()))
        return found | {entity_id: rows[survivor_id] for entity_id, survivor_id in ended.items()}

    def _rows(self, entity_ids: Iterable[str]) -> dict[str, StoredEntity]:
        return entities.by_ids(self.connection, self.space, entity_ids)

    def survivor_ever(self, entity_id: str) -> StoredEntity:
        if stored := self.survivors_ever([entity_id]).get(entity_id):
            return stored
        raise entity_not_found(entity_id)

    def cells(self, entity_id: str) -> CellReader:
        return CellReader(self.connection, self.space, entity_id)

    def with_heads(self, stored: StoredEntity, fields: Collection[str]) -> EntityState:
        """The state, with at least these fields' heads at hand."""
        if stored.is_spilled:
            missing = set(fields) - stored.state.fields.keys()
            for key, packed in self.cells(stored.entity_id).heads(missing):
                add_cell(stored.state, key, unpack_cell(packed))
        return stored.state

    def with_fields(self, stored: StoredEntity, fields: Iterable[str] | None) -> EntityState:
        """The state, with at least these fields whole. None means all."""
        if stored.is_spilled:
            for field in [None] if fields is None else fields:
                for key, packed in self.cells(stored.entity_id).in_order(only_field=field):
                    add_cell(stored.state, key, unpack_cell(packed))
        return stored.state


def read(
    instance: Instance,
    caller: Caller,
    answer: Callable[[View, Request], Response],
    request: Request,
) -> Response:
    with instance.database.reading() as connection:
        return answer(_view(instance, connection, caller), request)


def scan(
    instance: Instance,
    caller: Caller,
    steps: Callable[[View, Request], Iterator[Response]],
    request: Request,
) -> AbstractAsyncContextManager[AsyncIterator[Response]]:
    """A long read, all of one moment, that goes on only as its responses are taken."""

    def in_one_transaction() -> Generator[Response]:
        with instance.database.reading() as connection:
            yield from steps(_view(instance, connection, caller), request)

    return instance.database.scanning(in_one_transaction())


def _view(instance: Instance, connection: Connection, caller: Caller) -> View:
    head = log.read_head(connection, caller.space)
    catalog = instance.catalogs.at(connection, caller.space, head.catalog_position)
    return View(instance, connection, caller, head, catalog)


def page_size_of(requested: int) -> int:
    if requested < 0:
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "page_size may not be negative.")
    return min(requested, MAX_PAGE_SIZE) or DEFAULT_PAGE_SIZE


class PageTokens(Generic[Place]):
    def __init__(self, place_type: type[Place], view: View, request: Message) -> None:
        self._place_type = place_type
        self._view = view
        self._request: Any = request

    def place(self) -> Place | None:
        """Where the request's token says to go on from; None on the first page."""
        if not self._request.page_token:
            return None
        try:
            token = bytes.fromhex(self._request.page_token)
            check, body = token[:_CHECK_BYTES], token[_CHECK_BYTES:]
            if compare_digest(check, self._check(body)):
                return msgspec.msgpack.decode(body, type=self._place_type)
        except ValueError:
            pass
        raise Refusal(
            reasons.ERROR_REASON_INVALID_PAGE_TOKEN,
            "The page token is damaged or belongs to another query. Repeat the query that gave "
            "it, or start again without one.",
        )

    def token(self, place: Place) -> str:
        body = msgspec.msgpack.encode(place)
        return (self._check(body) + body).hex()

    def _check(self, body: bytes) -> bytes:
        query = type(self._request)()
        query.CopyFrom(self._request)
        for name in ("space", "page_token", "page_size"):
            if name in query.DESCRIPTOR.fields_by_name:
                query.ClearField(name)
        preimage = f"{self._view.space} {query.DESCRIPTOR.name} ".encode()
        preimage += query.SerializeToString(deterministic=True)
        return self._view.instance.seal(preimage + body)[:_CHECK_BYTES]


def fill(
    target: "RepeatedCompositeFieldContainer[Item]",
    items: Iterable[tuple[Place, Item]],
    tokens: PageTokens[Place],
    size: int,
    budget_bytes: int = MAX_PAGE_BYTES,
) -> str:
    """Add items until the page is full, by count or by bytes. Returns the next page's token."""
    last: list[Place] = []
    for place, item in items:
        budget_bytes -= item.ByteSize()
        if last and (len(target) == size or budget_bytes < 0):
            return tokens.token(last[0])
        target.append(item)
        last = [place]
    return ""


def fill_by_name(
    target: "RepeatedCompositeFieldContainer[Item]",
    items: Mapping[str, Item],
    view: View,
    request: Any,
) -> str:
    """As `fill`, for items that are all in memory, in the order of their names."""
    tokens = PageTokens(str, view, request)
    after = tokens.place() or ""
    onward = ((name, items[name]) for name in sorted(items) if name > after)
    return fill(target, onward, tokens, page_size_of(request.page_size))
