"""Reading snapshots. However the server pages them, the caller gets each one whole."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Self

from neotoma._client.connection import Session
from neotoma._client.drafts import ExternalActor
from neotoma._client.steps import Method, Operation, exchange
from neotoma._client.values import (
    Moment,
    Words,
    as_of,
    checked_text,
    checked_texts,
    from_time,
    from_value,
)
from neotoma._protocol.limits import MAX_PAGE_SIZE
from neotoma.v1 import entity_service_pb2 as service
from neotoma.v1 import snapshot_pb2
from neotoma.v1.observation_pb2 import ObservationKind
from neotoma.v1.write_pb2 import Tier

KINDS = Words(ObservationKind.DESCRIPTOR)
TIERS = Words(Tier.DESCRIPTOR, upper_case=True)

_GET = Method("EntityService/GetEntity", service.GetEntityResponse)
_BATCH_GET = Method("EntityService/BatchGetEntities", service.BatchGetEntitiesResponse)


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
    source_id: str | None
    observed_at: datetime
    priority: int
    on_behalf_of: ExternalActor | None

    @classmethod
    def from_message(cls, message: snapshot_pb2.Provenance) -> Self:
        writer, source = message.writer, message.source
        has_actor = message.HasField("on_behalf_of")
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
            source.source_id or None,
            from_time(message.observed_at),
            message.priority,
            ExternalActor.from_message(message.on_behalf_of) if has_actor else None,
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
    deleted: bool
    # The entities that have been merged into this one.
    merged_ids: list[str]
    # A cleared field is None here, and keeps its provenance.
    fields: dict[str, Any]
    provenance: dict[str, Provenance]
    # Only the fields in conflict: the winner, then the other standing claims.
    conflicts: dict[str, list[Claim]]
    undeclared: list[str]
    violations: dict[str, str]
    # Guests submitted it, and all that is merged into it.
    by_guest: bool = False

    @classmethod
    def from_message(cls, message: snapshot_pb2.Snapshot) -> Self:
        snapshot = cls(
            message.entity_id,
            message.entity_type,
            message.version,
            list(dict.fromkeys(message.keys[:])),
            message.deleted,
            list(dict.fromkeys(message.merged_ids[:])),
            fields={},
            provenance={},
            conflicts={},
            undeclared=[],
            violations={},
            by_guest=message.by_guest,
        )
        fields = message.fields
        for name in sorted(fields):
            field = fields[name]
            snapshot.fields[name] = from_value(field.value)
            if field.HasField("provenance"):  # A guest is shown none.
                snapshot.provenance[name] = Provenance.from_message(field.provenance)
            if field.conflicts:
                snapshot.conflicts[name] = [Claim.from_message(claim) for claim in field.conflicts]
            if field.undeclared:
                snapshot.undeclared.append(name)
            if field.violation:
                snapshot.violations[name] = field.violation
        return snapshot


def get(
    session: Session,
    entity_id: str,
    *,
    known_at: Moment | None = None,
    valid_at: date | None = None,
    fields: Iterable[str] = (),
) -> Operation[Snapshot]:
    """One entity's snapshot, or its survivor's. Raises ENTITY_NOT_FOUND if there is none.

    `known_at` reads what this instance knew then; `valid_at`, what had been observed by then.
    """
    moment = as_of(known_at, valid_at)
    return Snapshot.from_message((yield from read_whole(session, entity_id, moment, fields)))


def get_many(
    session: Session,
    entity_ids: Iterable[str],
    *,
    known_at: Moment | None = None,
    valid_at: date | None = None,
    fields: Iterable[str] = (),
) -> Operation[dict[str, Snapshot]]:
    """Snapshots by the ID asked for, in that order. IDs that name no entity are left out."""
    wanted = list(dict.fromkeys(checked_texts(entity_ids, "entity_ids")))
    moment, names = as_of(known_at, valid_at), checked_texts(fields or (), "fields")
    found: dict[str, Snapshot] = {}
    for start in range(0, len(wanted), MAX_PAGE_SIZE):
        asked = wanted[start : start + MAX_PAGE_SIZE]
        while asked:
            request = service.BatchGetEntitiesRequest(
                space=session.space, entity_ids=asked, as_of=moment, fields=names
            )
            response = yield from exchange(session, _BATCH_GET, request)
            unanswered = {*response.missing_ids, *response.remaining_ids}
            answered = [entity_id for entity_id in asked if entity_id not in unanswered]
            snapshots = yield from whole_snapshots(session, response.snapshots)
            found.update(zip(answered, snapshots, strict=True))
            asked = response.remaining_ids[:]
    return found


def read_whole(
    session: Session,
    entity_id: str,
    moment: snapshot_pb2.AsOf | None = None,
    fields: Iterable[str] = (),
) -> Operation[snapshot_pb2.Snapshot]:
    request = service.GetEntityRequest(
        space=session.space,
        entity_id=checked_text(entity_id, "entity_id"),
        as_of=moment,
        fields=checked_texts(fields or (), "fields"),
    )
    first_page = (yield from exchange(session, _GET, request)).snapshot
    return (yield from _completed(session, first_page))


def whole_snapshots(
    session: Session, first_pages: Iterable[snapshot_pb2.Snapshot]
) -> Operation[list[Snapshot]]:
    snapshots = []
    for first_page in first_pages:
        snapshots.append(Snapshot.from_message((yield from _completed(session, first_page))))
    return snapshots


def _completed(
    session: Session, snapshot: snapshot_pb2.Snapshot
) -> Operation[snapshot_pb2.Snapshot]:
    """Join a snapshot's pages, which are all of one version."""
    while snapshot.next_page_token:
        request = service.GetEntityRequest(
            space=session.space, entity_id=snapshot.entity_id, page_token=snapshot.next_page_token
        )
        page = (yield from exchange(session, _GET, request)).snapshot
        for name, field in page.fields.items():
            snapshot.fields[name].MergeFrom(field)
        snapshot.keys.extend(page.keys)
        snapshot.merged_ids.extend(page.merged_ids)
        snapshot.next_page_token = page.next_page_token
    return snapshot
