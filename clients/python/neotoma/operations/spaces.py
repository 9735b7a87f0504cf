"""Spaces, and the audit trail of their settings."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from neotoma.operations.exchange import exchange
from neotoma.operations.paging import pages
from neotoma.operations.steps import Method, Operation, Page
from neotoma.schemas import checked_flag
from neotoma.session import Session
from neotoma.v1 import access_pb2
from neotoma.v1 import access_service_pb2 as service
from neotoma.values import checked_text, from_time

_CREATE = Method("AccessService/CreateSpace", service.CreateSpaceResponse)
_LIST = Method("AccessService/ListSpaces", service.ListSpacesResponse)
_LIST_AUDIT = Method("AccessService/ListAuditEntries", service.ListAuditEntriesResponse)


@dataclass(frozen=True, slots=True)
class AuditEntry:
    number: int
    recorded_at: datetime
    actor: str
    change: str
    subject: str
    # The setting as it was left.
    details: dict[str, Any]
    all_spaces: bool

    @classmethod
    def from_message(cls, message: access_pb2.AuditEntry) -> Self:
        return cls(
            message.number,
            from_time(message.recorded_at),
            message.actor,
            message.change,
            message.subject,
            json.loads(message.details or "{}"),
            message.all_spaces,
        )


def create_space(session: Session, name: str) -> Operation[None]:
    """Add a tenant. Only an admin of every space may."""
    request = service.CreateSpaceRequest(space=session.space, name=checked_text(name, "name"))
    yield from exchange(session, _CREATE, request)


def list_spaces(session: Session) -> Operation[Page[str]]:
    """The names of the spaces in which this key is active."""
    request = service.ListSpacesRequest(space=session.space)
    return pages(session, _LIST, request, lambda page: (space.name for space in page.spaces))


def audit(session: Session, *, newest_first: bool = False) -> Operation[Page[AuditEntry]]:
    """Every change to the space's settings."""
    request = service.ListAuditEntriesRequest(
        space=session.space, newest_first=checked_flag(newest_first, "newest_first")
    )
    return pages(
        session, _LIST_AUDIT, request, lambda page: map(AuditEntry.from_message, page.entries)
    )
