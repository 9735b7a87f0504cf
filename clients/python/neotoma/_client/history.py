"""Reading the log: observations, how an entity changed, and why a field has its value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Literal, Self

from neotoma._client.connection import Session
from neotoma._client.entities import KINDS, Claim, Provenance, Snapshot
from neotoma._client.field_settings import settings_of
from neotoma._client.steps import Method, Operation, Page, checked_page_size, exchange, pages
from neotoma._client.values import (
    Moment,
    Words,
    as_of,
    checked_flag,
    checked_integer,
    checked_text,
    checked_texts,
    from_time,
    from_value,
    from_values,
    time_range,
)
from neotoma._client.writes import RULES
from neotoma._protocol.errors import invalid
from neotoma._protocol.limits import MAX_PAGE_SIZE
from neotoma.v1 import history_service_pb2 as service
from neotoma.v1.observation_pb2 import Facts, Observation, Revert
from neotoma.v1.schema_pb2 import STRATEGY_LAST_WRITE, Strategy

_GET = Method("HistoryService/GetObservation", service.GetObservationResponse)
_LIST = Method("HistoryService/ListObservations", service.ListObservationsResponse)
_DIFF = Method("HistoryService/DiffEntity", service.DiffEntityResponse)
_EXPLAIN = Method("HistoryService/ExplainField", service.ExplainFieldResponse)
_STRATEGIES = Words(Strategy.DESCRIPTOR)
_STATUSES = Words(service.ClaimStatus.DESCRIPTOR)
_BASIS_STATUSES = Words(service.BasisStatus.DESCRIPTOR)
_BASIS_CAUSES = Words(service.BasisCause.DESCRIPTOR)


@dataclass(frozen=True, slots=True)
class Coverage:
    """What a revert says: the IDs that it lists, and conditions that must all hold."""

    observation_ids: list[str]
    write_ids: list[str]
    types: list[str]
    writer_key: bytes
    # Only for a writer that has no key.
    writer_name: str | None
    origin: str | None
    # A revert cannot be erased, so it holds only a hash of the source's name.
    source_hash: bytes
    source_id: str | None
    since: datetime | None
    until: datetime | None
    # It also covers what is accepted later.
    ongoing: bool

    @classmethod
    def from_message(cls, message: Revert) -> Self:
        selector = message.selector
        return cls(
            message.observation_ids[:],
            message.write_ids[:],
            selector.entity_types[:] or message.entity_types[:],
            selector.writer_key,
            selector.writer_name or None,
            selector.origin or None,
            selector.source_hash,
            selector.source_id or None,
            from_time(selector.since) if selector.HasField("since") else None,
            from_time(selector.until) if selector.HasField("until") else None,
            message.HasField("selector") and not selector.HasField("until"),
        )


@dataclass(frozen=True, slots=True)
class LogEntry:
    """An observation as the log holds it. What its kind lacks is empty, or None."""

    observation_id: str
    position: int
    kind: str
    entity_type: str
    entity_id: str
    # The values claimed; for a link, its properties; for a schema patch, each field's settings.
    fields: dict[str, Any]
    removals: dict[str, list[Any]]
    reason: str | None
    supersedes: list[str]
    # The observation that this one retracts, reinstates, unreverts or, in a split, restates.
    target_observation_id: str | None
    # The far end of a link, or the entity merged into.
    other_entity_id: str | None
    link_kind: str | None
    erased_source_id: str | None
    retracted: bool
    recorded_at: datetime
    provenance: Provenance
    # The ID of a revert in force that covers it.
    reverted_by: str | None = None
    write_id: str | None = None
    # For a revert.
    covers: Coverage | None = None
    # The observations that its writer relied on.
    based_on: list[str] = field(default_factory=list)

    @classmethod
    def from_message(cls, message: service.LogEntry) -> Self:
        observation, provenance = message.observation, Provenance.from_message(message.provenance)
        claims = claims_of(observation)
        return cls(
            provenance.observation_id,
            provenance.position,
            provenance.kind,
            observation.entity_type,
            message.entity_id,
            _fields(observation),
            {
                name: [from_value(element) for element in elements.values]
                for name, elements in sorted(claims.removals.items())
            },
            claims.reason or None,
            observation.supersedes[:],
            observation.retract.observation_id
            or observation.reinstate.observation_id
            or observation.unrevert.revert_id
            or observation.erase.observation_id
            or claims.restates
            or None,
            message.to_entity_id or observation.merge.into_entity_id or None,
            observation.link.kind or observation.unlink.kind or None,
            observation.erase.source_id or None,
            message.retracted,
            from_time(message.recorded_at),
            provenance,
            reverted_by=message.reverted_by or None,
            write_id=message.write_id or None,
            covers=Coverage.from_message(observation.revert)
            if observation.HasField("revert")
            else None,
            based_on=observation.based_on[:],
        )


def observation(session: Session, observation_id: str) -> Operation[LogEntry]:
    """One observation. Raises OBSERVATION_NOT_FOUND if there is none."""
    return LogEntry.from_message((yield from read_entry(session, observation_id)))


def history(
    session: Session,
    entity_id: str,
    *,
    kinds: Iterable[str] = (),
    writer: str | None = None,
    source: str | None = None,
    source_id: str | None = None,
    since: date | None = None,
    until: date | None = None,
    observed_since: date | None = None,
    observed_until: date | None = None,
    newest_first: bool = False,
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[LogEntry]]:
    """The `changes` of one entity and of those merged into it, with the links made to them."""
    return changes(
        session,
        entity_id=checked_text(entity_id, "entity_id"),
        kinds=kinds,
        writer=writer,
        source=source,
        source_id=source_id,
        since=since,
        until=until,
        observed_since=observed_since,
        observed_until=observed_until,
        newest_first=newest_first,
        page_size=page_size,
        page_token=page_token,
    )


def changes(
    session: Session,
    *,
    entity_id: str | None = None,
    types: Iterable[str] = (),
    kinds: Iterable[str] = (),
    writer: str | None = None,
    source: str | None = None,
    source_id: str | None = None,
    since: date | None = None,
    until: date | None = None,
    observed_since: date | None = None,
    observed_until: date | None = None,
    newest_first: bool = False,
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[LogEntry]]:
    """The observations that meet every condition, in order of position.

    `since` and `until` are about when this instance stored them.
    """
    # On the wire, empty means no condition, which would list everything.
    for name, given in (("entity_id", entity_id), ("source_id", source_id)):
        if given == "":
            raise invalid(name, "The ID is empty.")
    request = service.ListObservationsRequest(
        space=session.space,
        entity_id=checked_text(entity_id or "", "entity_id"),
        entity_types=checked_texts(types or (), "types"),
        kinds=[KINDS.number(kind, "kinds") for kind in checked_texts(kinds or (), "kinds")],
        writer_name=checked_text(writer or "", "writer"),
        source_name=checked_text(source or "", "source"),
        source_id=checked_text(source_id or "", "source_id"),
        recorded=time_range(since, until, ("since", "until")),
        observed=time_range(observed_since, observed_until, ("observed_since", "observed_until")),
        newest_first=checked_flag(newest_first, "newest_first"),
        page_size=checked_page_size(page_size),
    )
    return pages(
        session, _LIST, request, lambda page: map(LogEntry.from_message, page.entries), page_token
    )


def read_entry(session: Session, observation_id: str) -> Operation[service.LogEntry]:
    return (yield from _get(session, observation_id)).entry


def with_bases(session: Session, observation_id: str) -> Operation[tuple[LogEntry, list["Basis"]]]:
    """One observation, and what has become of each that it is based on."""
    response = yield from _get(session, observation_id)
    return LogEntry.from_message(response.entry), list(map(Basis.from_message, response.bases))


def _get(session: Session, observation_id: str) -> Operation[service.GetObservationResponse]:
    request = service.GetObservationRequest(
        space=session.space, observation_id=checked_text(observation_id, "observation_id")
    )
    return exchange(session, _GET, request)


def claims_of(observation: Observation) -> Facts:
    """Empty unless the observation is facts or a correction."""
    return observation.correction if observation.HasField("correction") else observation.facts


def _fields(observation: Observation) -> dict[str, Any]:
    if observation.HasField("schema"):
        patched: Mapping[str, Any] = observation.schema.fields
        return {name: settings_of(patched[name], with_lifted=True) for name in sorted(patched)}
    return from_values(observation.link.properties or claims_of(observation).fields)


@dataclass(frozen=True, slots=True)
class Difference:
    """A field, a map's key or a set's element that differs. None means that it was not there."""

    field: str
    before: Claim | None
    after: Claim | None
    is_element: bool

    @classmethod
    def from_message(cls, message: service.Difference) -> Self:
        return cls(
            message.field,
            Claim.from_message(message.before) if message.HasField("before") else None,
            Claim.from_message(message.after) if message.HasField("after") else None,
            message.is_element,
        )


@dataclass(frozen=True, slots=True)
class Diff:
    # The entity at each moment, without its fields. None if it did not exist.
    before: Snapshot | None
    after: Snapshot | None
    differences: list[Difference]


@dataclass(frozen=True, slots=True)
class Basis:
    """An observation that another was based on, and what has become of it."""

    observation_id: str
    # "holds", "withdrawn", "outdated" or "unknown".
    status: str
    # If withdrawn: "retracted", "reverted" or "erased".
    # If outdated: "changed", "unlinked", "deleted" or "undone".
    cause: str | None
    entity_id: str | None
    changed_fields: list[str]

    @classmethod
    def from_message(cls, message: service.Basis) -> Self:
        return cls(
            message.observation_id,
            _BASIS_STATUSES[message.status],
            _BASIS_CAUSES[message.cause] if message.cause else None,
            message.entity_id or None,
            message.changed_fields[:],
        )


@dataclass(frozen=True, slots=True)
class ExplainedClaim:
    value: Any
    removals: list[Any]
    # "winning", "standing", "replaced", "retracted" or "reverted".
    status: str
    lost_by: str | None
    entity_id: str
    reason: str | None
    recorded_at: datetime
    provenance: Provenance
    bases: list[Basis] = field(default_factory=list)

    @classmethod
    def from_message(cls, message: service.ExplainedClaim) -> Self:
        return cls(
            from_value(message.value) if message.HasField("value") else None,
            [from_value(element) for element in message.removals.values],
            _STATUSES[message.status],
            RULES[message.lost_by] if message.lost_by else None,
            message.entity_id,
            message.reason or None,
            from_time(message.recorded_at),
            Provenance.from_message(message.provenance),
            list(map(Basis.from_message, message.bases)),
        )


@dataclass(frozen=True, slots=True)
class Explanation:
    entity_id: str
    field: str
    strategy: str
    # None if every claim is retracted or reverted.
    winner: Provenance | None
    # "latest", "priority" or "correction".
    rule: str | None
    in_conflict: bool
    # The most recently stored first.
    claims: list[ExplainedClaim]


def diff(
    session: Session,
    entity_id: str,
    before: Moment,
    after: Moment | None = None,
    *,
    clock: Literal["known", "valid"] = "known",
) -> Operation[Diff]:
    """How an entity differs between two positions or times. `after` is now by default.

    The "known" clock compares what this instance knew; "valid", what had been observed by then.
    """
    if clock not in ("known", "valid"):
        raise invalid("clock", 'Expected "known" or "valid".')
    ends: dict[str, Any] = {"before": before, "after": after}
    for name, moment in ends.items():
        ends[name] = as_of(moment, None, name) if clock == "known" else as_of(None, moment, name)
    request = service.DiffEntityRequest(
        space=session.space,
        entity_id=checked_text(entity_id, "entity_id"),
        page_size=MAX_PAGE_SIZE,
        **ends,
    )
    first = response = yield from exchange(session, _DIFF, request)
    differences = list(map(Difference.from_message, first.differences))
    while response.next_page_token:
        request.page_token = response.next_page_token
        response = yield from exchange(session, _DIFF, request)
        differences.extend(map(Difference.from_message, response.differences))
    return Diff(
        Snapshot.from_message(first.before) if first.HasField("before") else None,
        Snapshot.from_message(first.after) if first.HasField("after") else None,
        differences,
    )


def why(
    session: Session,
    entity_id: str,
    field: str,
    *,
    known_at: Moment | None = None,
    valid_at: date | None = None,
    limit: int | None = None,
) -> Operation[Explanation]:
    """Every claim on a field, or the `limit` last stored, and the rule that picked the winner."""
    if limit is not None:
        checked_integer(limit, "limit", 1, 2**63 - 1)
    request = service.ExplainFieldRequest(
        space=session.space,
        entity_id=checked_text(entity_id, "entity_id"),
        field=checked_text(field, "field"),
        as_of=as_of(known_at, valid_at),
        page_size=min(limit or MAX_PAGE_SIZE, MAX_PAGE_SIZE),
    )
    first = response = yield from exchange(session, _EXPLAIN, request)
    claims = list(map(ExplainedClaim.from_message, first.claims))
    while response.next_page_token and (limit is None or len(claims) < limit):
        request.page_token = response.next_page_token
        response = yield from exchange(session, _EXPLAIN, request)
        claims.extend(map(ExplainedClaim.from_message, response.claims))
    return Explanation(
        first.entity_id,
        field,
        _STRATEGIES[first.strategy or STRATEGY_LAST_WRITE],
        Provenance.from_message(first.winner) if first.HasField("winner") else None,
        RULES[first.rule] if first.rule else None,
        first.in_conflict,
        claims[:limit],
    )
