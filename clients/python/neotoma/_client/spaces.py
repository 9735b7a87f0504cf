"""The instance and its spaces: what each demands of writes, and what it lets guests do.

The server replaces a setting whole. These calls read it first and change only what they are given,
so that leaving an argument out never lifts a restriction. The audit trail keeps every change.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Self

from neotoma._client.access import checked_seconds
from neotoma._client.connection import Session, log
from neotoma._client.entities import TIERS
from neotoma._client.steps import (
    GET_INFO,
    Method,
    Operation,
    Page,
    Send,
    ask_who_answers,
    exchange,
    find,
    handshake,
    pages,
)
from neotoma._client.values import (
    Words,
    checked_entity_id,
    checked_flag,
    checked_integer,
    checked_text,
    checked_texts,
    from_time,
)
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma.v1 import access_pb2
from neotoma.v1 import access_service_pb2 as service
from neotoma.v1.instance_service_pb2 import GetInfoRequest
from neotoma.v1.write_pb2 import TIER_ANONYMOUS

_CREATE_SPACE = Method("AccessService/CreateSpace", service.CreateSpaceResponse)
_LIST_SPACES = Method("AccessService/ListSpaces", service.ListSpacesResponse)
_LIST_AUDIT = Method("AccessService/ListAuditEntries", service.ListAuditEntriesResponse)

_SET_POLICY = Method("AccessService/SetPolicy", service.SetPolicyResponse)
_LIST_POLICIES = Method("AccessService/ListPolicies", service.ListPoliciesResponse)
_SET_LIMITS = Method("AccessService/SetGuestLimits", service.SetGuestLimitsResponse)
_REVOKE_READ_BACK = Method("AccessService/RevokeReadBack", service.RevokeReadBackResponse)
_GUEST_MODES = Words(access_pb2.GuestMode.DESCRIPTOR)
_DEFAULT_READ_BACK_LIFETIME_SECONDS = 30 * 24 * 3600
_ALL_FIELDS = "*"


@dataclass(frozen=True, slots=True)
class Info:
    instance_id: str
    public_key: bytes
    server_version: str
    # The end of the space's log. None for a caller with no grant in the space.
    position: int | None


def info(session: Session) -> Operation[Info]:
    """Who the server is, and how far its log has come."""
    if session.has_key:
        response = yield from exchange(session, GET_INFO, GetInfoRequest(space=session.space))
        session.recognise(response.instance_id)
    else:
        response = yield from handshake(session)
    position = response.position if response.HasField("position") else None
    return Info(response.instance_id, response.public_key, response.server_version, position)


def check_health(session: Session) -> Operation[None]:
    """Raises unless the server and its database answer, and its spaces take writes.

    It needs no key, and is not retried.
    """
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

    check = Method("Health/Check", HealthCheckResponse, package="grpc.health.v1")
    response = yield Send(check, b"", (), session.timeout_seconds)
    if response.status != HealthCheckResponse.SERVING:
        message = f"The server at {session.address} is stopping, or has lost its database."
        raise NeotomaError("UNAVAILABLE", "NOT_SERVING", message)
    of_writes = HealthCheckRequest(service="writes").SerializeToString()
    try:
        response = yield Send(check, of_writes, (), session.timeout_seconds)
    except NeotomaError as error:
        if error.code != "NOT_FOUND":  # The first release does not say.
            raise
    if response.status != HealthCheckResponse.SERVING:
        message = f"A space at {session.address} cannot take writes. The server's log names it."
        raise NeotomaError("UNAVAILABLE", "NOT_SERVING", message)


def trust(session: Session) -> Operation[str]:
    """Pin whichever instance answers at the address now, and return its ID."""
    response = yield from ask_who_answers(session)
    session.trust(response.instance_id)
    return response.instance_id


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
    yield from exchange(session, _CREATE_SPACE, request)


def list_spaces(session: Session) -> Operation[Page[str]]:
    """The names of the spaces in which this key is active."""
    request = service.ListSpacesRequest(space=session.space)
    return pages(session, _LIST_SPACES, request, lambda page: (space.name for space in page.spaces))


def audit(session: Session, *, newest_first: bool = False) -> Operation[Page[AuditEntry]]:
    """Every change to the space's settings."""
    request = service.ListAuditEntriesRequest(
        space=session.space, newest_first=checked_flag(newest_first, "newest_first")
    )
    return pages(
        session, _LIST_AUDIT, request, lambda page: map(AuditEntry.from_message, page.entries)
    )


@dataclass(frozen=True, slots=True)
class Policy:
    type: str
    guests: str
    # The fields that guests may set, and see. ["*"] means all.
    writable: list[str]
    readable: list[str]
    minimum_tier: str
    read_back_lifetime_seconds: int

    @classmethod
    def from_message(cls, message: access_pb2.Policy) -> Self:
        return cls(
            message.entity_type,
            _GUEST_MODES[message.guest_mode or access_pb2.GUEST_MODE_CLOSED],
            message.guest_writable_fields[:] or [_ALL_FIELDS],
            message.guest_readable_fields[:] or [_ALL_FIELDS],
            TIERS[message.minimum_tier or TIER_ANONYMOUS],
            message.read_back_lifetime_seconds or _DEFAULT_READ_BACK_LIFETIME_SECONDS,
        )


@dataclass(frozen=True, slots=True)
class GuestLimits:
    calls_per_minute: int
    calls_per_minute_per_address: int
    writes_per_minute: int
    max_write_bytes: int
    max_streams: int

    @classmethod
    def from_message(cls, message: access_pb2.GuestLimits) -> Self:
        return cls(*(getattr(message, field.name) for field in fields(cls)))


def set_policy(
    session: Session,
    type: str,
    *,
    guests: str | None = None,
    writable: Iterable[str] | None = None,
    readable: Iterable[str] | None = None,
    minimum_tier: str | None = None,
    read_back_lifetime_seconds: int | None = None,
) -> Operation[Policy]:
    """Change a type's policy. What is left out stays as it was.

    `guests` is "closed", "read_only", "submit_only", "read_own" or "open".
    """
    checked_text(type, "type")
    request = service.ListPoliciesRequest(space=session.space)
    listing = pages(session, _LIST_POLICIES, request, lambda page: page.policies)
    found = yield from find(listing, lambda policy: policy.entity_type == type)
    policy = found or access_pb2.Policy(entity_type=type)
    if guests is not None:
        policy.guest_mode = _GUEST_MODES.number(guests, "guests")
    if writable is not None:
        policy.guest_writable_fields[:] = _field_names(writable, "writable")
    if readable is not None:
        policy.guest_readable_fields[:] = _field_names(readable, "readable")
    if minimum_tier is not None:
        tier = checked_text(minimum_tier, "minimum_tier").upper()
        policy.minimum_tier = TIERS.number(tier, "minimum_tier")
    if read_back_lifetime_seconds is not None:
        policy.read_back_lifetime_seconds = checked_seconds(
            read_back_lifetime_seconds, "read_back_lifetime_seconds"
        )
    change = service.SetPolicyRequest(space=session.space, policy=policy)
    for warning in (yield from exchange(session, _SET_POLICY, change)).warnings:
        log.warning("%s", warning)
    return Policy.from_message(policy)


def list_policies(session: Session) -> Operation[Page[Policy]]:
    """The types that have a policy, in order."""
    request = service.ListPoliciesRequest(space=session.space)
    return pages(
        session, _LIST_POLICIES, request, lambda page: map(Policy.from_message, page.policies)
    )


def guest_limits(session: Session) -> Operation[GuestLimits]:
    """What the space's guests may take of each server process."""
    return GuestLimits.from_message((yield from _read_limits(session)))


def set_guest_limits(
    session: Session,
    *,
    calls_per_minute: int | None = None,
    calls_per_minute_per_address: int | None = None,
    writes_per_minute: int | None = None,
    max_write_bytes: int | None = None,
    max_streams: int | None = None,
) -> Operation[GuestLimits]:
    """Change those limits. What is left out stays as it was."""
    limits = yield from _read_limits(session)
    for name, value in {
        "calls_per_minute": calls_per_minute,
        "calls_per_minute_per_address": calls_per_minute_per_address,
        "writes_per_minute": writes_per_minute,
        "max_write_bytes": max_write_bytes,
        "max_streams": max_streams,
    }.items():
        if value is not None:  # To the server, 0 would mean the default, and not "none".
            setattr(limits, name, checked_integer(value, name, 1, 2**31 - 1))
    request = service.SetGuestLimitsRequest(space=session.space, limits=limits)
    yield from exchange(session, _SET_LIMITS, request)
    return GuestLimits.from_message(limits)


def revoke_read_back(session: Session, submission_id: str) -> Operation[None]:
    """End a guest's access to its submission and thread, for good."""
    request = service.RevokeReadBackRequest(
        space=session.space, submission_id=checked_entity_id(submission_id, "submission_id")
    )
    yield from exchange(session, _REVOKE_READ_BACK, request)


def _read_limits(session: Session) -> Operation[access_pb2.GuestLimits]:
    request = service.ListPoliciesRequest(space=session.space, page_size=1)
    return (yield from exchange(session, _LIST_POLICIES, request)).guest_limits


def _field_names(names: Iterable[str], field: str) -> list[str]:
    listed = list(dict.fromkeys(checked_texts(names, field)))
    if listed == [_ALL_FIELDS]:
        return []
    if not listed or _ALL_FIELDS in listed:  # To the server, an empty list would mean all.
        raise invalid(field, 'Name at least one field, or give "*" alone for all.')
    return listed
