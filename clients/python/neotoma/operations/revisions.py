"""Writes that read first, and take the place of what they read."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

from neotoma.actors import ExternalActor
from neotoma.drafts import Draft, Removals, correction, facts
from neotoma.errors import NeotomaError, excerpt, invalid
from neotoma.operations.entities import read_whole
from neotoma.operations.history import claims_of, read_entry
from neotoma.operations.steps import Operation
from neotoma.operations.writes import WriteResult, supersede, write
from neotoma.session import Session
from neotoma.v1 import snapshot_pb2
from neotoma.values import checked_text, from_value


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
        expected_version=expected_version,
    )
    snapshot = yield from read_whole(session, entity_id)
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
        expected_version=expected_version,
    )
    snapshot = yield from read_whole(session, entity_id)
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
    """Settle a conflict with a value, or with what an observation claimed.

    A later claim may change the value again, unless `pin` makes this a correction.
    """
    if (value is _Omitted.VALUE) == (observation_id is None):
        raise invalid("", "Give either a value or the ID of the observation to side with.")
    snapshot = yield from read_whole(session, entity_id)
    if checked_text(field, "field") not in snapshot.fields:
        message = f"{snapshot.entity_id} has no field {excerpt(field)}."
        raise NeotomaError("NOT_FOUND", "FIELD_NOT_FOUND", message)
    if observation_id is not None:
        value = yield from _claimed_value(session, snapshot, field, observation_id)
    fields = {field: value}
    options: dict[str, Any] = {
        "priority": snapshot.fields[field].provenance.priority,
        "reason": reason,
        "expected_version": expected_version,
    }
    if pin:
        draft = correction(entity_id, fields, **options)
    else:
        draft = facts("", fields, entity_id=entity_id, **options)
    return (yield from _write_over(session, draft, snapshot, fields, dry_run))


def _claimed_value(
    session: Session, snapshot: snapshot_pb2.Snapshot, field: str, observation_id: str
) -> Operation[Any]:
    # Of a map, only the keys in conflict: the observation's others may have moved on since.
    contested = {
        claim.map_key: from_value(claim.value)
        for claim in snapshot.fields[field].conflicts
        if claim.provenance.observation_id == observation_id and claim.HasField("map_key")
    }
    if contested:
        return contested
    entry = yield from read_entry(session, observation_id)
    claimed = claims_of(entry.observation).fields
    if entry.entity_id not in (snapshot.entity_id, *snapshot.merged_ids) or field not in claimed:
        raise invalid("observation_id", f"It makes no claim on {excerpt(field)} of this entity.")
    return from_value(claimed[field])


def _write_over(
    session: Session,
    draft: Draft,
    snapshot: snapshot_pb2.Snapshot,
    fields: Mapping[str, Any],
    dry_run: bool,
) -> Operation[WriteResult]:
    observation = draft.observation
    observation.entity_type = snapshot.entity_type
    replaced: list[snapshot_pb2.StandingClaim | snapshot_pb2.Provenance] = []
    for name in fields.keys() & snapshot.fields.keys():
        field, value = snapshot.fields[name], fields[name]
        replaced += (
            claim
            for claim in field.standing
            if not (claim.HasField("map_key") and isinstance(value, Mapping))
            or claim.map_key in value
        )
        if not field.standing and observation.HasField("correction"):
            replaced.append(field.provenance)  # To replace a set, come after its last mention.
    supersede(observation, replaced)
    return write(session, [draft], dry_run=dry_run)
