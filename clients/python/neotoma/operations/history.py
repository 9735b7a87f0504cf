"""Reading the log: an entity's history, a space's changes, and single observations."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Self

from neotoma.errors import invalid
from neotoma.moments import time_range
from neotoma.operations.entities import KINDS, Provenance
from neotoma.operations.exchange import exchange
from neotoma.operations.paging import checked_page_size, pages
from neotoma.operations.steps import Method, Operation, Page
from neotoma.schemas import checked_flag, settings_of
from neotoma.session import Session
from neotoma.v1 import history_service_pb2 as service
from neotoma.v1.observation_pb2 import Facts, Observation
from neotoma.values import checked_text, checked_texts, from_time, from_value, from_values

_GET = Method("HistoryService/GetObservation", service.GetObservationResponse)
_LIST = Method("HistoryService/ListObservations", service.ListObservationsResponse)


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
    # The observation that this one retracts, reinstates or, in a split, restates.
    target_observation_id: str | None
    # The far end of a link, or the entity merged into.
    other_entity_id: str | None
    link_kind: str | None
    erased_source_id: str | None
    retracted: bool
    recorded_at: datetime
    provenance: Provenance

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
            or claims.restates
            or None,
            message.to_entity_id or observation.merge.into_entity_id or None,
            observation.link.kind or observation.unlink.kind or None,
            observation.erase.source_id or None,
            message.retracted,
            from_time(message.recorded_at),
            provenance,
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
    request = service.GetObservationRequest(
        space=session.space, observation_id=checked_text(observation_id, "observation_id")
    )
    return (yield from exchange(session, _GET, request)).entry


def claims_of(observation: Observation) -> Facts:
    """Empty unless the observation is facts or a correction."""
    return observation.correction if observation.HasField("correction") else observation.facts


def _fields(observation: Observation) -> dict[str, Any]:
    if observation.HasField("schema"):
        patched: Mapping[str, Any] = observation.schema.fields
        return {name: settings_of(patched[name], with_lifted=True) for name in sorted(patched)}
    return from_values(observation.link.properties or claims_of(observation).fields)
