"""What rests on an observation, and which live values rest on what no longer holds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from neotoma._client.connection import Session
from neotoma._client.entities import Provenance
from neotoma._client.history import Basis, LogEntry
from neotoma._client.steps import Method, Operation, Page, checked_page_size, pages
from neotoma._client.values import checked_flag, checked_text, checked_texts, from_value
from neotoma.v1 import history_service_pb2 as service

_DEPENDENTS = Method("HistoryService/ListDependents", service.ListDependentsResponse)
_STALE = Method("HistoryService/ListStaleValues", service.ListStaleValuesResponse)


@dataclass(frozen=True, slots=True)
class Dependent:
    # 1 if it names the observation in its `based_on`, 2 if it names one that does, and so on.
    depth: int
    # Whether a snapshot still shows a value that it gave, or it is a link that stands.
    is_live: bool
    entry: LogEntry

    @classmethod
    def from_message(cls, message: service.Dependent) -> Self:
        return cls(message.depth, message.is_live, LogEntry.from_message(message.entry))


@dataclass(frozen=True, slots=True)
class StaleValue:
    """A field's value, or else a link, that rests on something which no longer holds."""

    entity_id: str
    field: str | None
    # Of a set or a map, the elements or keys that this observation gives it.
    value: Any
    link_kind: str | None
    to_entity_id: str | None
    # Only those that are withdrawn or outdated.
    bases: list[Basis]
    provenance: Provenance

    @classmethod
    def from_message(cls, message: service.StaleValue) -> Self:
        return cls(
            message.entity_id,
            message.field or None,
            from_value(message.value) if message.HasField("value") else None,
            message.link_kind or None,
            message.to_entity_id or None,
            list(map(Basis.from_message, message.bases)),
            Provenance.from_message(message.provenance),
        )


def impact(
    session: Session,
    observation_id: str,
    *,
    direct: bool = False,
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[Dependent]]:
    """What rests on an observation, the nearest first. With `direct`, only what names it."""
    request = service.ListDependentsRequest(
        space=session.space,
        observation_id=checked_text(observation_id, "observation_id"),
        direct_only=checked_flag(direct, "direct"),
        page_size=checked_page_size(page_size),
    )
    return pages(
        session,
        _DEPENDENTS,
        request,
        lambda page: map(Dependent.from_message, page.dependents),
        page_token,
    )


def stale(
    session: Session,
    *,
    types: Iterable[str] = (),
    entity_ids: Iterable[str] = (),
    page_size: int = 0,
    page_token: str = "",
) -> Operation[Page[StaleValue]]:
    """The live values and links that have a basis which is withdrawn or outdated."""
    request = service.ListStaleValuesRequest(
        space=session.space,
        entity_types=checked_texts(types or (), "types"),
        entity_ids=checked_texts(entity_ids or (), "entity_ids"),
        page_size=checked_page_size(page_size),
    )
    return pages(
        session, _STALE, request, lambda page: map(StaleValue.from_message, page.values), page_token
    )
