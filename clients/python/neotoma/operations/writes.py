"""Signing and sending writes."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import Any, Self

from neotoma.clock import IncreasingClock
from neotoma.drafts import Draft, Removals, facts
from neotoma.enums import Words
from neotoma.errors import NeotomaError, invalid
from neotoma.limits import MAX_WRITE_BYTES, MAX_WRITE_OBSERVATIONS
from neotoma.operations.entities import read_whole
from neotoma.operations.exchange import exchange, handshake
from neotoma.operations.steps import Method, Operation
from neotoma.session import Session
from neotoma.signing import sign_write
from neotoma.v1 import snapshot_pb2
from neotoma.v1 import write_service_pb2 as service
from neotoma.v1.observation_pb2 import Observation
from neotoma.values import checked_text

_WRITE = Method("WriteService/Write", service.WriteResponse)
_RULES = Words(service.Rule.DESCRIPTOR)
_WARNING_KINDS = Words(service.WarningKind.DESCRIPTOR)
# One for the process, so that writes through different clients keep their order too.
_CLOCK = IncreasingClock()


@dataclass(frozen=True, slots=True)
class Outranked:
    """A claim that was kept, but lost to the observation named here."""

    field: str
    observation_id: str
    rule: str


@dataclass(frozen=True, slots=True)
class WriteWarning:
    kind: str
    message: str
    fields: list[str]


@dataclass(frozen=True, slots=True)
class ObservationResult:
    entity_id: str
    observation_id: str
    position: int
    created: bool
    applied: list[str]
    cleared: list[str]
    outranked: list[Outranked]
    conflicts: list[str]
    warnings: list[WriteWarning]
    possible_duplicates: list[str]

    @classmethod
    def from_message(cls, message: service.ObservationResult) -> Self:
        # Slicing a repeated field is much faster than iterating over it.
        return cls(
            message.entity_id,
            message.observation_id,
            message.position,
            message.created,
            message.applied[:],
            message.cleared[:],
            [Outranked(o.field, o.observation_id, _RULES[o.rule]) for o in message.outranked[:]],
            message.conflicts[:],
            [
                WriteWarning(_WARNING_KINDS[warning.kind], warning.message, warning.fields[:])
                for warning in message.warnings[:]
            ],
            message.possible_duplicates[:],
        )


@dataclass(frozen=True, slots=True)
class WriteResult:
    position: int
    replayed: bool
    results: list[ObservationResult]

    @property
    def entity_id(self) -> str:
        return self.results[0].entity_id

    @property
    def observation_id(self) -> str:
        return self.results[0].observation_id


def write(
    session: Session,
    drafts: Iterable[Draft],
    *,
    idempotency_key: str | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Store observations, all of them or none. Make them with `facts` or `schema_patch`."""
    drafts = _checked(drafts)
    idempotency_key = checked_text(idempotency_key or "", "idempotency_key")
    if not session.instance_id:
        yield from handshake(session)
    observations = [
        _with_new_key(draft.observation, session, idempotency_key, index)
        if draft.needs_new_key
        else draft.observation
        for index, draft in enumerate(drafts)
    ]
    signed = sign_write(
        session.key,
        observations,
        instance_id=session.instance_id,
        space=session.space,
        written_at_us=_CLOCK.now_us(),
        idempotency_key=idempotency_key,
    )
    request = service.WriteRequest(space=session.space, signed=signed, dry_run=dry_run)
    try:
        response = yield from exchange(session, _WRITE, request)
    except NeotomaError as error:
        if error.reason in ("UNREACHABLE", "TIMED_OUT") and not dry_run:
            error.message += " The write may or may not have been stored."
        raise
    results = [ObservationResult.from_message(result) for result in response.results[:]]
    return WriteResult(response.position, response.replayed, results)


def store(
    session: Session,
    type: str,
    fields: Mapping[str, Any] | None = None,
    *,
    key: str | None = None,
    entity_id: str | None = None,
    new: bool = False,
    remove: Removals | None = None,
    observed_at: datetime | None = None,
    source: str | None = None,
    locator: str | None = None,
    priority: int = 0,
    supersedes: Iterable[str] = (),
    idempotency_key: str | None = None,
    expected_version: int | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Write one observation: `facts` and `write` in one call."""
    draft = facts(
        type,
        fields,
        key=key,
        entity_id=entity_id,
        new=new,
        remove=remove,
        observed_at=observed_at,
        source=source,
        locator=locator,
        priority=priority,
        supersedes=supersedes,
        expected_version=expected_version,
    )
    return write(session, [draft], idempotency_key=idempotency_key, dry_run=dry_run)


def update(
    session: Session,
    entity_id: str,
    fields: Mapping[str, Any] | None = None,
    *,
    remove: Removals | None = None,
    source: str | None = None,
    locator: str | None = None,
    priority: int = 0,
    expected_version: int | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Read an entity, then set fields in place of the claims read, which settles their conflicts.

    A claim that arrives in between was not seen, so it still stands.
    """
    draft = facts(
        "",
        fields,
        entity_id=entity_id,
        remove=remove,
        source=source,
        locator=locator,
        priority=priority,
        expected_version=expected_version,
    )
    snapshot = yield from read_whole(session, entity_id)
    replaced = _standing_claims(snapshot, fields or {})
    observation = draft.observation
    observation.entity_type = snapshot.entity_type
    observation.supersedes.extend(sorted({claim.observation_id for claim in replaced}))
    latest_us = max((claim.observed_at.ToMicroseconds() for claim in replaced), default=0)
    if latest_us >= _CLOCK.now_us():  # Its writer's clock is ahead of ours.
        observation.observed_at.FromMicroseconds(latest_us + 1)
    return (yield from write(session, [draft], dry_run=dry_run))


def _standing_claims(
    snapshot: snapshot_pb2.Snapshot, fields: Mapping[str, Any]
) -> list[snapshot_pb2.StandingClaim]:
    return [
        claim
        for name, value in fields.items()
        if name in snapshot.fields
        for claim in snapshot.fields[name].standing
        if not (claim.HasField("map_key") and isinstance(value, Mapping)) or claim.map_key in value
    ]


def _checked(drafts: Iterable[Draft]) -> list[Draft]:
    listed: list[Draft] = [drafts] if isinstance(drafts, Draft) else list(drafts)
    if not all(isinstance(draft, Draft) for draft in listed):
        raise invalid("observations", "Make each with neotoma.facts or neotoma.schema_patch.")
    if len(listed) > MAX_WRITE_OBSERVATIONS:
        excess = f"{len(listed):,} observations; the limit is {MAX_WRITE_OBSERVATIONS:,}"
    elif (size_bytes := sum(draft.observation.ByteSize() for draft in listed)) > MAX_WRITE_BYTES:
        excess = f"{size_bytes:,} bytes; the limit is {MAX_WRITE_BYTES:,}"
    else:
        return listed
    raise invalid("observations", f"The write holds {excess}. Split it.", "LIMIT_EXCEEDED")


def _with_new_key(
    observation: Observation, session: Session, idempotency_key: str, index: int
) -> Observation:
    """Under an idempotency key, a retry mints the same key, and so is a replay."""
    seed = idempotency_key.encode() or os.urandom(32)
    digest = sha256(b"neotoma.new.v1\n%b%d\n%b" % (session.key.public_key, index, seed))
    keyed = Observation(key=digest.hexdigest()[:32])
    keyed.MergeFrom(observation)
    return keyed
