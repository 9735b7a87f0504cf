"""Writes that read first, so as to take the place of what is there.

An update, a correction or a resolution supersedes the claims that it read. A retraction, a link, a
merge or a deletion is decided by its latest observation. Whoever gives no time for one means "from
now on", so it must take effect even if the one before it came from a clock that is ahead.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import Enum
from typing import Any

from neotoma._client import drafts as statements
from neotoma._client.connection import Session
from neotoma._client.drafts import Draft, ExternalActor, Removals, correction, facts
from neotoma._client.entities import Claim, Provenance, read_whole
from neotoma._client.history import claims_of, read_entry
from neotoma._client.steps import Operation
from neotoma._client.values import checked_text, checked_texts, from_value
from neotoma._client.writes import WriteResult, supersede, write
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.limits import MAX_NAME_BYTES, MAX_SELECTED_FIELDS
from neotoma.v1 import snapshot_pb2
from neotoma.v1.history_service_pb2 import LogEntry
from neotoma.v1.observation_pb2 import Observation


class _Omitted(Enum):
    VALUE = "omitted"  # None is a value: it clears the field.


def update(
    session: Session,
    entity_id: str,
    fields: Mapping[str, Any] | None = None,
    *,
    remove: Removals | None = None,
    source: str | None = None,
    locator: str | None = None,
    source_id: str | None = None,
    on_behalf_of: ExternalActor | None = None,
    reason: str | None = None,
    priority: int = 0,
    based_on: Iterable[str] = (),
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
        source_id=source_id,
        on_behalf_of=on_behalf_of,
        reason=reason,
        priority=priority,
        based_on=based_on,
        expected_version=expected_version,
    )
    snapshot = yield from read_fields(session, entity_id, fields or {})
    return (yield from _write_over(session, draft, snapshot, fields or {}, dry_run))


def correct(
    session: Session,
    entity_id: str,
    fields: Mapping[str, Any],
    *,
    reason: str | None = None,
    source: str | None = None,
    locator: str | None = None,
    source_id: str | None = None,
    on_behalf_of: ExternalActor | None = None,
    based_on: Iterable[str] = (),
    expected_version: int | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """As `update`, but the values outrank ordinary facts until corrected again or retracted."""
    draft = correction(
        entity_id,
        fields,
        reason=reason,
        source=source,
        locator=locator,
        source_id=source_id,
        on_behalf_of=on_behalf_of,
        based_on=based_on,
        expected_version=expected_version,
    )
    snapshot = yield from read_fields(session, entity_id, fields)
    return (yield from _write_over(session, draft, snapshot, fields, dry_run))


def resolve(
    session: Session,
    entity_id: str,
    field: str,
    value: Any = _Omitted.VALUE,
    *,
    observation_id: str | None = None,
    pin: bool = False,
    reason: str | None = None,
    expected_version: int | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Settle a conflict with a value, or with what an observation claimed, citing its source.

    A later claim may change the value again, unless `pin` makes this a correction.
    """
    if (value is _Omitted.VALUE) == (observation_id is None):
        raise invalid("", "Give either a value or the ID of the observation to side with.")
    snapshot, cited = (yield from _read_field(session, entity_id, field)), None
    if observation_id is not None:
        value, cited = yield from _claimed_value(session, snapshot, field, observation_id)
    options: dict[str, Any] = {"reason": reason, "expected_version": expected_version}
    settling = _settle(session, entity_id, snapshot, field, value, cited, pin, dry_run, **options)
    return (yield from settling)


def side_with(
    session: Session,
    entity_id: str,
    field: str,
    claim: Claim,
    *,
    pin: bool,
    reason: str,
    expected_version: int | None,
) -> Operation[WriteResult]:
    """As `resolve`, by one claim of a snapshot. Of a map, that settles one key."""
    snapshot, cited = (yield from _read_field(session, entity_id, field)), claim.provenance
    value = claim.value if claim.map_key is None else {claim.map_key: claim.value}
    options: dict[str, Any] = {"reason": reason, "expected_version": expected_version}
    return (yield from _settle(session, entity_id, snapshot, field, value, cited, pin, **options))


def _settle(
    session: Session,
    entity_id: str,
    snapshot: snapshot_pb2.Snapshot,
    field: str,
    value: Any,
    cited: Provenance | None,
    pin: bool,
    dry_run: bool = False,
    **options: Any,
) -> Operation[WriteResult]:
    fields = {field: value}
    options["priority"] = snapshot.fields[field].provenance.priority
    if cited:
        options |= {"source": cited.source, "locator": cited.locator, "source_id": cited.source_id}

    def written() -> Operation[WriteResult]:
        if pin:
            draft = correction(entity_id, fields, **options)
        else:
            draft = facts("", fields, entity_id=entity_id, **options)
        return _write_over(session, draft, snapshot, fields, dry_run)

    try:
        return (yield from written())
    except NeotomaError as error:
        if error.reason != "SOURCE_NOT_FOUND":  # It was erased, or a peer has yet to send it.
            raise
    options["source_id"] = None
    return (yield from written())


def _read_field(session: Session, entity_id: str, field: str) -> Operation[snapshot_pb2.Snapshot]:
    snapshot = yield from read_fields(session, entity_id, [checked_text(field, "field")])
    if field not in snapshot.fields:
        message = f"{snapshot.entity_id} has no field {excerpt(field)}."
        raise NeotomaError("NOT_FOUND", "FIELD_NOT_FOUND", message)
    return snapshot


def read_fields(
    session: Session, entity_id: str, names: Iterable[str]
) -> Operation[snapshot_pb2.Snapshot]:
    """A name that no field can have is left for the write to refuse."""
    fit = [name for name in names if 0 < len(name.encode()) <= MAX_NAME_BYTES and "\0" not in name]
    # To select none is to select all.
    selected = [] if len(fit) > MAX_SELECTED_FIELDS else fit or ["_"]
    return read_whole(session, entity_id, fields=selected)


def _claimed_value(
    session: Session, snapshot: snapshot_pb2.Snapshot, field: str, observation_id: str
) -> Operation[tuple[Any, Provenance]]:
    entry = yield from read_entry(session, observation_id)
    provenance = Provenance.from_message(entry.provenance)
    # Of a map, only the keys in conflict: the observation's others may have moved on since.
    contested = {
        claim.map_key: from_value(claim.value)
        for claim in snapshot.fields[field].conflicts
        if claim.provenance.observation_id == observation_id and claim.HasField("map_key")
    }
    if contested:
        return contested, provenance
    claimed = claims_of(entry.observation).fields
    if entry.entity_id not in (snapshot.entity_id, *snapshot.merged_ids) or field not in claimed:
        raise invalid("observation_id", f"It makes no claim on {excerpt(field)} of this entity.")
    return from_value(claimed[field]), provenance


def _write_over(
    session: Session,
    draft: Draft,
    snapshot: snapshot_pb2.Snapshot,
    fields: Mapping[str, Any],
    dry_run: bool,
) -> Operation[WriteResult]:
    observation = draft.observation
    observation.entity_type = snapshot.entity_type
    supersede(observation, replaced_by(fields, snapshot, observation.HasField("correction")))
    return write(session, [draft], dry_run=dry_run)


def replaced_by(
    fields: Mapping[str, Any], snapshot: snapshot_pb2.Snapshot, with_sets: bool
) -> list[snapshot_pb2.StandingClaim | snapshot_pb2.Provenance]:
    replaced: list[snapshot_pb2.StandingClaim | snapshot_pb2.Provenance] = []
    for name in fields.keys() & snapshot.fields.keys():
        field, value = snapshot.fields[name], fields[name]
        replaced += (
            claim
            for claim in field.standing
            if not (claim.HasField("map_key") and isinstance(value, Mapping))
            or claim.map_key in value
        )
        if not field.standing and with_sets:
            replaced.append(field.provenance)  # To replace a set, come after its last mention.
    return replaced


def retract(
    session: Session,
    observation_id: str,
    *,
    reason: str | None = None,
    observed_at: datetime | None = None,
) -> Operation[WriteResult]:
    """Withdraw facts or a correction, as if they had never been observed."""
    entity_id = (yield from _read_claims(session, observation_id)).entity_id
    draft = statements.retraction(entity_id, observation_id, observed_at=observed_at, reason=reason)
    return (yield from decide(session, draft))


def reinstate(
    session: Session,
    observation_id: str,
    *,
    reason: str | None = None,
    observed_at: datetime | None = None,
) -> Operation[WriteResult]:
    """Make a retracted observation count again."""
    entity_id = (yield from _read_claims(session, observation_id)).entity_id
    draft = statements.reinstatement(
        entity_id, observation_id, observed_at=observed_at, reason=reason
    )
    return (yield from decide(session, draft))


def link(
    session: Session,
    from_id: str,
    kind: str,
    to_id: str,
    properties: Mapping[str, Any] | None = None,
    *,
    reason: str | None = None,
    observed_at: datetime | None = None,
    based_on: Iterable[str] = (),
) -> Operation[WriteResult]:
    """Link one entity to another. Linking again replaces the properties."""
    draft = statements.link(
        from_id, kind, to_id, properties, observed_at=observed_at, reason=reason, based_on=based_on
    )
    return decide(session, draft)


def unlink(
    session: Session,
    from_id: str,
    kind: str,
    to_id: str,
    *,
    reason: str | None = None,
    observed_at: datetime | None = None,
) -> Operation[WriteResult]:
    """End a link."""
    draft = statements.unlink(from_id, kind, to_id, observed_at=observed_at, reason=reason)
    return decide(session, draft)


def merge(
    session: Session,
    from_id: str,
    into_id: str,
    *,
    reason: str | None = None,
    observed_at: datetime | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Make one entity a member of another. Either ID then reads as the survivor."""
    draft = statements.merge(from_id, into_id, observed_at=observed_at, reason=reason)
    return decide(session, draft, dry_run)


def unmerge(
    session: Session,
    entity_id: str,
    *,
    reason: str | None = None,
    observed_at: datetime | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Take an entity out of the one that it was merged into."""
    return decide(
        session, statements.unmerge(entity_id, observed_at=observed_at, reason=reason), dry_run
    )


def delete(
    session: Session,
    entity_id: str,
    *,
    reason: str | None = None,
    observed_at: datetime | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Hide an entity from lists, links and lookups. Its history stays."""
    return decide(
        session, statements.deletion(entity_id, observed_at=observed_at, reason=reason), dry_run
    )


def restore(
    session: Session,
    entity_id: str,
    *,
    reason: str | None = None,
    observed_at: datetime | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Bring back a deleted entity."""
    draft = statements.restoration(entity_id, observed_at=observed_at, reason=reason)
    return decide(session, draft, dry_run)


def split(
    session: Session,
    observation_ids: Iterable[str],
    *,
    key: str | None = None,
    entity_id: str | None = None,
    new: bool = False,
    reason: str | None = None,
    dry_run: bool = False,
) -> Operation[WriteResult]:
    """Move facts and corrections to another entity: one write restates them and retracts them.

    The restatements come first, so the result's `entity_id` is the entity that received them.
    """
    if (key is not None) + (entity_id is not None) + bool(new) != 1:
        raise invalid("", "Name the other entity in one way: by key, by ID, or as new.")
    entries = []
    for observation_id in dict.fromkeys(checked_texts(observation_ids, "observation_ids")):
        entries.append((yield from _read_claims(session, observation_id)))
    _check_movable(entries, entity_id, new)
    entries.sort(key=lambda entry: entry.provenance.position)
    if entity_id is None:  # Only facts create an entity, so the first of them must lead.
        leader = next((n for n, e in enumerate(entries) if e.observation.HasField("facts")), 0)
        entries.insert(0, entries.pop(leader))
    first = facts(entries[0].observation.entity_type, key=key, entity_id=entity_id, new=new)
    drafts = [first, *(Draft(Observation(), entity_of=first) for _ in entries[1:])]
    for draft, entry in zip(drafts, entries, strict=True):
        _restate(entry, draft.observation)
    drafts += (
        statements.retraction(entry.entity_id, entry.provenance.observation_id, reason=reason)
        for entry in entries
    )
    # Half a split would leave claims on both entities, so look for later reinstatements first.
    trial = yield from write(session, drafts, dry_run=True)
    for draft, result in zip(drafts, trial.results, strict=True):
        if result.outranked_by:
            later = yield from read_entry(session, result.outranked_by)
            supersede(draft.observation, [later.provenance])
    return (yield from write(session, drafts, dry_run=dry_run))


def decide(session: Session, draft: Draft, dry_run: bool = False) -> Operation[WriteResult]:
    result = yield from write(session, [draft], dry_run=dry_run)
    later_id = result.results[0].outranked_by
    if not later_id or draft.observation.HasField("observed_at"):
        return result
    try:
        later = yield from read_entry(session, later_id)
    except NeotomaError as error:
        if error.code not in ("NOT_FOUND", "PERMISSION_DENIED"):
            raise
        return result  # The caller may not read it, and is told that it was outranked.
    supersede(draft.observation, [later.provenance])
    return (yield from write(session, [draft], dry_run=dry_run))


def _read_claims(session: Session, observation_id: str) -> Operation[LogEntry]:
    entry = yield from read_entry(session, observation_id)
    if entry.observation.WhichOneof("statement") not in ("facts", "correction"):
        raise invalid("", f"Observation {observation_id} is neither facts nor a correction.")
    return entry


def _check_movable(entries: list[LogEntry], entity_id: str | None, new: bool) -> None:
    if not entries:
        raise invalid("observation_ids", "Name at least one observation.")
    for entry in entries:
        name = f"Observation {entry.provenance.observation_id}"
        if entry.retracted:
            raise invalid("observation_ids", f"{name} is retracted. Reinstate it first.")
        if entry.reverted_by:
            raise invalid("observation_ids", f"{name} is reverted, by {entry.reverted_by}.")
        if entry.entity_id == entity_id:
            raise invalid("entity_id", f"{name} is on that entity already.")
    if len({entry.observation.entity_type for entry in entries}) > 1:
        raise invalid("observation_ids", "The observations are about different types.")
    if new and not any(entry.observation.HasField("facts") for entry in entries):
        raise invalid("observation_ids", "Corrections alone cannot create an entity. Add facts.")


def _restate(entry: LogEntry, target: Observation) -> None:
    original = entry.observation
    target.entity_type = original.entity_type
    target.observed_at.CopyFrom(entry.provenance.observed_at)
    target.based_on.extend(original.based_on)
    if original.HasField("source"):
        target.source.CopyFrom(original.source)
    claims = target.correction if original.HasField("correction") else target.facts
    claims.CopyFrom(claims_of(original))
    claims.restates = entry.provenance.observation_id
