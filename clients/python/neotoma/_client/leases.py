"""Leases: the right to work on something, which passes on when its holder stops renewing it.

A lease is an ordinary entity, keyed by its name. Whoever holds it knows its version, and every
write under it also writes the lease at that `expected_version`. That renews the lease, and it is
the whole of the safety: once another has taken it, the write is refused, whatever any clock says.

Time only decides when another may take it: `seconds` after the server recorded the last renewal,
by the server's clock. The worker's clock orders nothing either, since a write under a lease is
stamped with the server's time, or just after the claims that it replaces.
"""

import asyncio
import os
import socket
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar

from neotoma._client.access import whoami
from neotoma._client.connection import Session
from neotoma._client.drafts import Draft, facts, schema_patch
from neotoma._client.entities import Snapshot, get
from neotoma._client.history import claims_of, read_entry
from neotoma._client.own_types import OwnType, evolving
from neotoma._client.queries import list_entities
from neotoma._client.revisions import read_fields, replaced_by
from neotoma._client.runners import AsyncRunner, BlockingRunner
from neotoma._client.schemas import get_schema
from neotoma._client.steps import GET_INFO, Operation, exchange
from neotoma._client.values import checked_text, from_time, from_value
from neotoma._client.writes import WriteResult, check, checked_drafts, supersede, write
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.identity import entity_id_by_key
from neotoma.v1.instance_service_pb2 import GetInfoRequest
from neotoma.v1.observation_pb2 import Observation

T = TypeVar("T")

DEFAULT_SECONDS = 30.0
_MIN_SECONDS, _MAX_SECONDS = 0.1, 86_400
_TICK = timedelta(microseconds=1)
_DESCRIPTION = "The right to work on something, for a while."
_FIELDS = {
    "name": evolving("text"),
    "process": evolving("text"),
    "seconds": evolving("number"),
    "attempts": evolving("integer"),
    "finished": evolving("integer"),
}


@dataclass(frozen=True, slots=True)
class LeaseHolder:
    """`writer` is its key's name, `process` is HOST:PID, and the time is on the server's clock."""

    writer: str
    process: str
    expires_at: datetime


class Tenure:
    """One holder's knowledge of one lease. Only one of its operations may run at a time."""

    def __init__(self, session: Session, type_prefix: str, name: str, seconds: float) -> None:
        self.session = session
        self.type = lease_type(type_prefix)
        self.name = checked_text(name, "name")
        if not name:
            raise invalid("name", "A lease needs a name.")
        self.entity_id = entity_id_by_key(self.type, name)
        self.seconds = checked_duration(seconds)
        self.position = 0
        self.attempts = 0
        self.is_lost = False

    def read(self) -> Operation[Snapshot | None]:
        return found(get(self.session, self.entity_id))

    def take(self, seen: Snapshot | None, **fields: Any) -> Operation[bool]:
        """False if the lease has been written since it was seen."""
        self.position = seen.version if seen else 0
        process = f"{socket.gethostname()}:{os.getpid()}"
        try:
            yield from self.write((), name=self.name, process=process, **fields)
        except NeotomaError as error:
            if error.reason != "LEASE_LOST":
                raise
        return not self.is_lost

    def write(self, drafts: Iterable[Draft], **fields: Any) -> Operation[WriteResult]:
        if self.is_lost:
            raise self._loss()
        fields = {"seconds": self.seconds, **fields}
        # Last, so that a fault's path is the one that the caller would expect.
        renewal = facts(self.type, fields, key=self.name, expected_version=self.position)
        drafts = yield from _prevailing(self.session, [*checked_drafts(drafts), renewal])
        try:
            result = yield from write(self.session, drafts)
        except NeotomaError as error:
            fence = f"observations[{len(drafts) - 1}].expected_version"
            if any(fault.field == fence for fault in error.faults):
                self.is_lost = True
                raise self._loss() from None
            raise
        self.position = result.position
        return replace(result, results=result.results[:-1])

    def end(self, drafts: Iterable[Draft], **fields: Any) -> Operation[None]:
        yield from self.write(drafts, **{"process": None, "seconds": 0, **fields})
        self.is_lost = True

    def release(self, pause_seconds: float = 0) -> Operation[None]:
        try:
            yield from self.end((), seconds=pause_seconds)
        except NeotomaError as error:
            if error.reason != "LEASE_LOST":
                raise

    def _loss(self) -> NeotomaError:
        message = f"The lease {excerpt(self.name)} is no longer held, so this write was not stored."
        return NeotomaError("ABORTED", "LEASE_LOST", message)


class _Held:
    def __init__(self, tenure: Tenure) -> None:
        self._tenure = tenure

    @property
    def name(self) -> str:
        return self._tenure.name

    @property
    def position(self) -> int:
        """The fencing token. It grows with each write, and any later holder's is higher."""
        return self._tenure.position

    @property
    def attempts(self) -> int:
        """In `work`: how often the entity has been taken since it was last finished, from 1."""
        return self._tenure.attempts

    @property
    def is_lost(self) -> bool:
        """Whether it is known to be released or taken. Only a write finds out."""
        return self._tenure.is_lost


class Lease(_Held):
    """A lease that was taken. Threads may share it. The end of a `with` block releases it."""

    def __init__(self, client: BlockingRunner, tenure: Tenure) -> None:
        super().__init__(tenure)
        self._client = client
        self._turn = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def write(self, drafts: Iterable[Draft]) -> WriteResult:
        """Store observations and renew the lease, or raise LEASE_LOST and store nothing.

        Facts replace the claims that they find, as in `update`, unless they give `observed_at`.
        """
        with self._turn:
            return self._client._run(self._tenure.write(drafts))

    def renew(self) -> None:
        self.write(())

    def release(self) -> None:
        """Let another take it at once. If it is lost, this does nothing."""
        self._run(self._tenure.release())

    def _run(self, operation: Operation[None]) -> None:
        with self._turn:
            self._client._run(operation)


class AsyncLease(_Held):
    """The calls of `Lease`, to be awaited."""

    def __init__(self, client: AsyncRunner, tenure: Tenure) -> None:
        super().__init__(tenure)
        self._client = client
        self._turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.release()

    async def write(self, drafts: Iterable[Draft]) -> WriteResult:
        async with self._turn:
            return await self._client._run(self._tenure.write(drafts))

    async def renew(self) -> None:
        await self.write(())

    async def release(self) -> None:
        await self._run(self._tenure.release())

    async def _run(self, operation: Operation[None]) -> None:
        async with self._turn:
            await self._client._run(operation)


def take_lease(session: Session, name: str, seconds: float, type_prefix: str) -> Operation[Tenure]:
    tenure = Tenure(session, type_prefix, name, seconds)
    yield from define(session, tenure.type)
    seen = yield from tenure.read()
    if seen and (term := (yield from remaining(session, seen))):
        writer, until = seen.provenance["seconds"].writer, term.end.isoformat(timespec="seconds")
        state = f"is held by {writer}" if seen.fields.get("process") else "rests, after a failure,"
        state += f" until {until}"
    elif (yield from tenure.take(seen)):
        return tenure
    else:
        state = "has just been taken"
    raise NeotomaError("ABORTED", "LEASE_HELD", f"The lease {excerpt(name)} {state}.")


def lease_holder(
    session: Session, name: str, *, type_prefix: str = ""
) -> Operation[LeaseHolder | None]:
    """Who holds a lease. None if it was never taken, is released, or has run out."""
    tenure = Tenure(session, type_prefix, name, DEFAULT_SECONDS)
    if not (seen := (yield from tenure.read())):
        yield from require_reading(session, tenure.type)
    elif (process := seen.fields.get("process")) and (
        term := (yield from remaining(session, seen))
    ):
        return LeaseHolder(seen.provenance["seconds"].writer, process, term.end)
    return None


@dataclass(frozen=True, slots=True)
class Term:
    end: datetime
    seconds_left: float


def remaining(session: Session, lease: Snapshot) -> Operation[Term | None]:
    """None if anybody may take the lease."""
    seconds = lease.fields.get("seconds")
    if not isinstance(seconds, int | float) or seconds <= 0:
        return None
    renewal = yield from read_entry(session, lease.provenance["seconds"].observation_id)
    end = from_time(renewal.recorded_at) + timedelta(seconds=min(seconds, _MAX_SECONDS))
    seconds_left = (end - (yield from _server_time(session))).total_seconds()
    return Term(end, seconds_left) if seconds_left > 0 else None


def define(session: Session, type: str) -> Operation[None]:
    """Leases work without their schema, so a worker needs no grant to define it."""
    yield from require_reading(session, type)
    own = OwnType(type, _DESCRIPTION, _FIELDS)
    if schema := (yield from found(get_schema(session, type))):
        if not own.fits(schema):
            raise own.in_use()
        return
    for entity in (yield from list_entities(session, type, page_size=1)).items:
        if not {"name", "process", "seconds"} <= entity.fields.keys():
            raise own.in_use()
    patch = schema_patch(type, _FIELDS, description=_DESCRIPTION, bookkeeping=True)
    yield from _server_time(session)  # An older server would only call the patch unknown.
    try:
        yield from write(session, [patch])
    except NeotomaError as error:
        if error.reason != "NOT_GRANTED":
            raise


def require_reading(session: Session, type: str) -> Operation[None]:
    """The server hides what a key may not read, so leases would seem free and work absent."""
    agent = yield from whoami(session)
    if not {f"read:{type}", "read:*"}.intersection(agent.grants):
        message = f"The key {agent.name} lacks the grant read:{type} in the space {session.space}."
        raise NeotomaError("PERMISSION_DENIED", "NOT_GRANTED", message)


def lease_type(type_prefix: str) -> str:
    return f"{checked_text(type_prefix, 'type_prefix')}lease"


def checked_duration(seconds: float) -> float:
    if not (type(seconds) in (int, float) and _MIN_SECONDS <= seconds <= _MAX_SECONDS):
        raise invalid("seconds", f"A lease lasts from {_MIN_SECONDS} to {_MAX_SECONDS:,} seconds.")
    return float(seconds)


def found(reading: Operation[T]) -> Operation[T | None]:
    try:
        return (yield from reading)
    except NeotomaError as error:
        if error.reason not in ("ENTITY_NOT_FOUND", "SCHEMA_NOT_FOUND"):
            raise
        return None


def _server_time(session: Session) -> Operation[datetime]:
    info = yield from exchange(session, GET_INFO, GetInfoRequest(space=session.space))
    if not info.HasField("time"):
        message = "This server is too old for leases. Upgrade it."
        raise NeotomaError("UNIMPLEMENTED", "SERVER_TOO_OLD", message)
    return from_time(info.time)


def _prevailing(session: Session, drafts: list[Draft]) -> Operation[list[Draft]]:
    """Copies that come after whatever they would replace, however wrong this machine's clock."""
    now = yield from _server_time(session)
    copies: dict[int, Draft] = {}
    stamped = []
    for draft in drafts:
        observation = Observation()
        observation.CopyFrom(draft.observation)
        if not observation.HasField("observed_at"):
            is_named = not (draft.needs_new_key or draft.entity_of)
            replaced = (yield from _replaced(session, observation)) if is_named else []
            supersede(observation, replaced)
            times = (from_time(claim.observed_at) + _TICK for claim in replaced)
            observation.observed_at.FromDatetime(max([now, *times]))
        copies[id(draft)] = Draft(
            observation,
            draft.needs_new_key,
            copies.get(id(draft.entity_of), draft.entity_of),
            copies.get(id(draft.to_entity_of), draft.to_entity_of),
            draft.cited_reason,
        )
        stamped.append(copies[id(draft)])
    return stamped


def _replaced(session: Session, observation: Observation) -> Operation[list[Any]]:
    claims = claims_of(observation)
    fields = dict.fromkeys(claims.removals) | {n: from_value(v) for n, v in claims.fields.items()}
    if not fields:
        return []
    if observation.key:
        entity_id = entity_id_by_key(observation.entity_type, observation.key)
    else:
        entity_id = observation.entity_id or (yield from check(session, [observation]))[0]
    snapshot = yield from found(read_fields(session, entity_id, fields))
    return replaced_by(fields, snapshot, with_sets=True) if snapshot else []
