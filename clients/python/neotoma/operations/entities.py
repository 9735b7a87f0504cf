"""Reading snapshots. However the server pages them, the caller gets each one whole."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Self

from neotoma.enums import Words
from neotoma.errors import NeotomaError
from neotoma.limits import MAX_PAGE_SIZE
from neotoma.operations.exchange import exchange
from neotoma.operations.steps import Method, Operation, Page
from neotoma.session import Session
from neotoma.v1 import entity_service_pb2 as service
from neotoma.v1 import snapshot_pb2
from neotoma.v1.observation_pb2 import ObservationKind
from neotoma.v1.write_pb2 import Tier
from neotoma.values import checked_integer, checked_text, checked_texts, from_time, from_value

KINDS = Words(ObservationKind.DESCRIPTOR)
TIERS = Words(Tier.DESCRIPTOR, upper_case=True)

_GET = Method("EntityService/GetEntity", service.GetEntityResponse)
_BATCH_GET = Method("EntityService/BatchGetEntities", service.BatchGetEntitiesResponse)
_LIST = Method("EntityService/ListEntities", service.ListEntitiesResponse)
_MAX_REREADS = 5


@dataclass(frozen=True, slots=True)
class Provenance:
    """Who said it, when, and on what evidence."""

    observation_id: str
    position: int
    kind: str
    writer: str
    writer_key: bytes
    tier: str
    origin: str
    source: str | None
    locator: str | None
    observed_at: datetime
    priority: int

    @classmethod
    def from_message(cls, message: snapshot_pb2.Provenance) -> Self:
        writer, source = message.writer, message.source
        return cls(
            message.observation_id,
            message.position,
            KINDS[message.kind],
            writer.name,
            writer.public_key,
            TIERS[writer.tier],
            writer.origin,
            source.name or None,
            source.locator or None,
            from_time(message.observed_at),
            message.priority,
        )


@dataclass(frozen=True, slots=True)
class Claim:
    """One observation's value for a field, or for one key of a map field."""

    value: Any
    provenance: Provenance
    map_key: str | None

    @classmethod
    def from_message(cls, message: snapshot_pb2.Claim) -> Self:
        map_key = message.map_key if message.HasField("map_key") else None
        return cls(from_value(message.value), Provenance.from_message(message.provenance), map_key)


@dataclass(frozen=True, slots=True)
class Snapshot:
    entity_id: str
    type: str
    version: int
    keys: list[str]
    # A cleared field is None here, and keeps its provenance.
    fields: dict[str, Any]
    provenance: dict[str, Provenance]
    # Only the fields in conflict: the winner, then the other standing claims.
    conflicts: dict[str, list[Claim]]
    undeclared: list[str]
    violations: dict[str, str]

    @classmethod
    def from_message(cls, message: snapshot_pb2.Snapshot) -> Self:
        keys = list(dict.fromkeys(message.keys[:]))
        snapshot = cls(
            message.entity_id, message.entity_type, message.version, keys, {}, {}, {}, [], {}
        )
        fields = message.fields
        for name in sorted(fields):
            field = fields[name]
            snapshot.fields[name] = from_value(field.value)
            snapshot.provenance[name] = Provenance.from_message(field.provenance)
            if field.conflicts:
                snapshot.conflicts[name] = [Claim.from_message(claim) for claim in field.conflicts]
            if field.undeclared:
                snapshot.undeclared.append(name)
            if field.violation:
                snapshot.violations[name] = field.violation
        return snapshot


def get(session: Session, entity_id: str) -> Operation[Snapshot]:
    """One entity's snapshot. Raises ENTITY_NOT_FOUND if there is none."""
    return Snapshot.from_message((yield from read_whole(session, entity_id)))


def get_many(session: Session, entity_ids: Iterable[str]) -> Operation[dict[str, Snapshot]]:
    """Snapshots by ID, in the order asked for. IDs that name no entity are left out."""
    wanted = list(dict.fromkeys(checked_texts(entity_ids, "entity_ids")))
    found = {}
    for start in range(0, len(wanted), MAX_PAGE_SIZE):
        remaining = wanted[start : start + MAX_PAGE_SIZE]
        while remaining:
            request = service.BatchGetEntitiesRequest(space=session.space, entity_ids=remaining)
            response = yield from exchange(session, _BATCH_GET, request)
            for snapshot in (yield from _snapshots(session, response.snapshots)):
                found[snapshot.entity_id] = snapshot
            remaining = response.remaining_ids[:]
    return found


def list_entities(
    session: Session, type: str | None = None, *, only_conflicted: bool = False, page_size: int = 0
) -> Operation[Page[Snapshot]]:
    """Every entity of a type, or of all types, in order of ID. Pages are fetched as needed."""
    request = service.ListEntitiesRequest(
        space=session.space,
        entity_type=checked_text(type or "", "type"),
        only_conflicted=only_conflicted,
        page_size=checked_integer(page_size, "page_size", 0, 2**31 - 1),
    )
    return _list_page(session, request, "")


def read_whole(session: Session, entity_id: str) -> Operation[snapshot_pb2.Snapshot]:
    return (yield from _completed(session, (yield from _snapshot_page(session, entity_id, ""))))


def _list_page(
    session: Session, request: service.ListEntitiesRequest, page_token: str
) -> Operation[Page[Snapshot]]:
    paged = service.ListEntitiesRequest(page_token=page_token)
    paged.MergeFrom(request)
    response = yield from exchange(session, _LIST, paged)
    token = response.next_page_token
    return Page(
        (yield from _snapshots(session, response.snapshots)),
        response.cursor,
        partial(_list_page, session, request, token) if token else None,
    )


def _snapshots(
    session: Session, first_pages: Iterable[snapshot_pb2.Snapshot]
) -> Operation[list[Snapshot]]:
    snapshots = []
    for first_page in first_pages:
        snapshots.append(Snapshot.from_message((yield from _completed(session, first_page))))
    return snapshots


def _completed(
    session: Session, snapshot: snapshot_pb2.Snapshot
) -> Operation[snapshot_pb2.Snapshot]:
    """Join a snapshot's pages. If the entity changes meanwhile, start again: never mix versions."""
    rereads = 0
    while snapshot.next_page_token:
        try:
            page = yield from _snapshot_page(session, snapshot.entity_id, snapshot.next_page_token)
        except NeotomaError as error:
            if error.reason != "VERSION_MISMATCH":
                raise
            page = None
        if page is not None and page.version == snapshot.version:
            for name, field in page.fields.items():
                snapshot.fields[name].MergeFrom(field)
            snapshot.keys.extend(page.keys)
            snapshot.next_page_token = page.next_page_token
        elif (rereads := rereads + 1) <= _MAX_REREADS:
            snapshot = yield from _snapshot_page(session, snapshot.entity_id, "")
        else:
            message = f"{snapshot.entity_id} kept changing while its pages were read. Try again."
            raise NeotomaError("ABORTED", "VERSION_MISMATCH", message)
    return snapshot


def _snapshot_page(
    session: Session, entity_id: str, page_token: str
) -> Operation[snapshot_pb2.Snapshot]:
    request = service.GetEntityRequest(
        space=session.space, entity_id=checked_text(entity_id, "entity_id"), page_token=page_token
    )
    return (yield from exchange(session, _GET, request)).snapshot
