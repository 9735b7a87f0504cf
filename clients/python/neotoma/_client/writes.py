"""Signing and sending writes.

`check`, `send` and `log_entries` serve callers with many observations at once. They keep to
protobuf messages, which spares decoding them.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self

from neotoma._client.connection import Session
from neotoma._client.drafts import Draft, ExternalActor, Removals, facts
from neotoma._client.entities import Snapshot
from neotoma._client.reasons import source_id_of, store_reason, store_reason_anew
from neotoma._client.steps import Method, Operation, Page, exchange, handshake, pages
from neotoma._client.values import Words, checked_text
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._protocol.identity import minted_key
from neotoma._protocol.limits import MAX_WRITE_BYTES, MAX_WRITE_OBSERVATIONS
from neotoma._protocol.signing import IncreasingClock, sign_write
from neotoma.v1 import snapshot_pb2
from neotoma.v1 import write_service_pb2 as service
from neotoma.v1.history_service_pb2 import (
    ListObservationsRequest,
    ListObservationsResponse,
    LogEntry,
)
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import SignedWrite

_WRITE = Method("WriteService/Write", service.WriteResponse)
_BATCHABLE_WRITE = replace(_WRITE, is_batchable=True)
RULES = Words(service.Rule.DESCRIPTOR)
_WARNING_KINDS = Words(service.WarningKind.DESCRIPTOR)
# One for the process, so that writes through different clients keep their order too.
_CLOCK = IncreasingClock()
# These reply once they have been applied to every entity that they reach.
_SLOW_STATEMENTS = ("schema", "revert", "unrevert")
_SLOW_EXTRA_SECONDS = 3600

_CHECK = Method("WriteService/CheckObservations", service.CheckObservationsResponse)
_LIST_OBSERVATIONS = Method("HistoryService/ListObservations", ListObservationsResponse)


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
    # For a link, a delete and the like: the later observation that overrides this one.
    outranked_by: str | None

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
            [Outranked(o.field, o.observation_id, RULES[o.rule]) for o in message.outranked[:]],
            message.conflicts[:],
            [
                WriteWarning(_WARNING_KINDS[warning.kind], warning.message, warning.fields[:])
                for warning in message.warnings[:]
            ],
            message.possible_duplicates[:],
            message.outranked_by or None,
        )


@dataclass(frozen=True, slots=True)
class WriteResult:
    position: int
    replayed: bool
    results: list[ObservationResult]
    # After a dry run: the entities as the write would leave them, and how many more did not fit.
    snapshots: list[Snapshot] = field(default_factory=list)
    omitted_snapshots: int = 0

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
    """Store observations, all of them or none. Make them with `facts`, `link` and the like."""
    drafts = checked_drafts(drafts)
    idempotency_key = checked_text(idempotency_key or "", "idempotency_key")
    if not session.instance_id:
        yield from handshake(session)
    observations = _placed(drafts, session, idempotency_key)
    reasons = dict.fromkeys(draft.cited_reason for draft in drafts if draft.cited_reason)
    if reasons and not dry_run:
        # A write that would be refused must not leave its reasons behind. A retry under an
        # idempotency key is not tried out, since its first attempt may have changed the answer.
        if not idempotency_key:
            yield from _send(session, observations, "", dry_run=True)
        erased = []
        for reason in reasons:
            _cite(drafts, observations, reason, source_id_of(reason))
            if not (yield from store_reason(session, reason)):
                erased.append(reason)
        if erased and idempotency_key:
            # If this repeats the write whose reason was erased, it must not bring that back.
            try:
                return (yield from _send(session, observations, idempotency_key, dry_run=False))
            except NeotomaError as error:
                if error.reason not in ("SOURCE_NOT_FOUND", "IDEMPOTENCY_KEY_REUSED"):
                    raise
        for reason in erased:
            source_id = yield from store_reason_anew(session, reason, idempotency_key)
            _cite(drafts, observations, reason, source_id)
    return (yield from _send(session, observations, idempotency_key, dry_run=dry_run))


def _cite(
    drafts: Sequence[Draft], observations: list[Observation], reason: str, source_id: str
) -> None:
    for draft, observation in zip(drafts, observations, strict=True):
        if draft.cited_reason == reason:
            observation.source.source_id = source_id


def signed(session: Session, observations: list[Observation], idempotency_key: str) -> SignedWrite:
    return sign_write(
        session.key,
        observations,
        instance_id=session.instance_id,
        space=session.space,
        written_at_us=_CLOCK.now_us(),
        idempotency_key=idempotency_key,
    )


def _send(
    session: Session, observations: list[Observation], idempotency_key: str, *, dry_run: bool
) -> Operation[WriteResult]:
    signed_write = signed(session, observations, idempotency_key)
    request = service.WriteRequest(space=session.space, signed=signed_write, dry_run=dry_run)
    is_slow = any(each.WhichOneof("statement") in _SLOW_STATEMENTS for each in observations)
    return _outcome(session, request, _SLOW_EXTRA_SECONDS if is_slow else 0)


def write_unsigned(
    session: Session, observation: Observation, idempotency_key: str, *, dry_run: bool
) -> Operation[WriteResult]:
    """For a session that has a bearer token but not its key."""
    request = service.WriteRequest(space=session.space, dry_run=dry_run)
    request.plain.observations.append(observation)
    request.plain.idempotency_key = checked_text(idempotency_key, "idempotency_key")
    return _outcome(session, request)


def _outcome(
    session: Session, request: service.WriteRequest, extra_seconds: float = 0
) -> Operation[WriteResult]:
    is_ordinary = request.HasField("signed") and not (request.dry_run or extra_seconds)
    method = _BATCHABLE_WRITE if is_ordinary else _WRITE
    try:
        response = yield from exchange(session, method, request, extra_seconds)
    except NeotomaError as error:
        if error.reason in ("UNREACHABLE", "TIMED_OUT") and not request.dry_run:
            error.message += " The write may or may not have been stored."
        raise
    if not request.dry_run:
        session.saw(response.position)
    results = [ObservationResult.from_message(result) for result in response.results[:]]
    snapshots = list(map(Snapshot.from_message, response.snapshots))
    return WriteResult(
        response.position, response.replayed, results, snapshots, response.omitted_snapshots
    )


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
    source_id: str | None = None,
    on_behalf_of: ExternalActor | None = None,
    reason: str | None = None,
    priority: int = 0,
    supersedes: Iterable[str] = (),
    based_on: Iterable[str] = (),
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
        source_id=source_id,
        on_behalf_of=on_behalf_of,
        reason=reason,
        priority=priority,
        supersedes=supersedes,
        based_on=based_on,
        expected_version=expected_version,
    )
    return write(session, [draft], idempotency_key=idempotency_key, dry_run=dry_run)


def supersede(
    observation: Observation,
    replaced: Sequence[snapshot_pb2.StandingClaim | snapshot_pb2.Provenance],
) -> None:
    """Make an observation name those that it replaces, and come after them all."""
    observation.supersedes.extend(sorted({claim.observation_id for claim in replaced}))
    latest_us = max((claim.observed_at.ToMicroseconds() for claim in replaced), default=0)
    if latest_us >= _CLOCK.now_us():  # Its writer's clock is ahead of ours.
        observation.observed_at.FromMicroseconds(latest_us + 1)


def checked_drafts(drafts: Iterable[Draft]) -> list[Draft]:
    listed: list[Draft] = [drafts] if isinstance(drafts, Draft) else list(drafts)
    if not all(isinstance(draft, Draft) for draft in listed):
        raise invalid("observations", "Make each with neotoma.facts, neotoma.link or the like.")
    if len(listed) > MAX_WRITE_OBSERVATIONS:
        excess = f"{len(listed):,} observations; the limit is {MAX_WRITE_OBSERVATIONS:,}"
    elif (size_bytes := sum(draft.observation.ByteSize() for draft in listed)) > MAX_WRITE_BYTES:
        excess = f"{size_bytes:,} bytes; the limit is {MAX_WRITE_BYTES:,}"
    else:
        return listed
    raise invalid("observations", f"The write holds {excess}. Split it.", "LIMIT_EXCEEDED")


def _placed(drafts: list[Draft], session: Session, idempotency_key: str) -> list[Observation]:
    """Fill in what depends on the write. The drafts stay as they are, to be written again."""
    indexes: dict[int, int] = {}
    observations = []
    for index, draft in enumerate(drafts):
        observation = draft.observation
        if draft.needs_new_key or draft.entity_of or draft.to_entity_of or draft.cited_reason:
            observation = Observation()
            observation.CopyFrom(draft.observation)
        if draft.needs_new_key:
            observation.key = new_key(session, idempotency_key, index)
        if any(end and id(end) not in indexes for end in (draft.entity_of, draft.to_entity_of)):
            description = "It names a draft that does not come earlier in the same write."
            raise invalid(f"observations[{index}]", description)
        if draft.entity_of:
            observation.entity_of = indexes[id(draft.entity_of)]
        if draft.to_entity_of:
            link = observation.link if observation.HasField("link") else observation.unlink
            link.to_entity_of = indexes[id(draft.to_entity_of)]
        indexes[id(draft)] = index
        observations.append(observation)
    return observations


def new_key(session: Session, idempotency_key: str, index: int) -> str:
    return new_key_of(session.key.public_key, idempotency_key, index)


def new_key_of(writer_key: bytes, idempotency_key: str, index: int) -> str:
    """Under an idempotency key, a retry mints the same key, and so is a replay."""
    seed = checked_text(idempotency_key, "idempotency_key").encode() or os.urandom(32)
    return minted_key(writer_key, index, seed)


def check(session: Session, observations: Sequence[Observation]) -> Operation[list[str]]:
    """The entity that each names. Raises what a write would, as far as the log has no say."""
    request = service.CheckObservationsRequest(space=session.space, observations=observations)
    return (yield from exchange(session, _CHECK, request)).entity_ids[:]


def send(
    session: Session, write: SignedWrite, *, patches_schema: bool = False
) -> Operation[service.WriteResponse]:
    request = service.WriteRequest(space=session.space, signed=write)
    return exchange(session, _WRITE, request, _SLOW_EXTRA_SECONDS if patches_schema else 0)


def log_entries(session: Session, request: ListObservationsRequest) -> Operation[Page[LogEntry]]:
    return pages(session, _LIST_OBSERVATIONS, request, lambda page: page.entries)
