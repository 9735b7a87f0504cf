"""Applies links and unlinks, and finds the far ends of the links that references make."""

from itertools import islice

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.event_pb2 import REFERENCE_CHANGE_GAINED, REFERENCE_CHANGE_LOST
from neotoma_server.core.errors import Fault
from neotoma_server.core.limits import MAX_REFERENCE_EVENTS
from neotoma_server.core.names import type_of
from neotoma_server.core.records import Record
from neotoma_server.core.references import reference_changes
from neotoma_server.store import links
from neotoma_server.store.links import LinkRow
from neotoma_server.write.workspace import Affected, Outcome, Workspace


def apply_links(workspace: Workspace, records: list[Record]) -> list[Outcome]:
    workspace.load_entities(end for r in records for end in (r.entity_id, r.to_entity_id))
    rows = [row_of(workspace, record) for record in records]
    if links.are_queued(workspace.changes):
        workspace.flush()
    # Rows by the survivors that they join, then by the entities that they name.
    groups: dict[tuple[str, str, str], dict[tuple[str, str], LinkRow]] = {
        _survivors(row): {} for row in rows
    }
    for stored in links.between(workspace.connection, workspace.space, groups):
        groups[_survivors(stored)][stored.from_id, stored.to_id] = stored

    outcomes = []
    unsaved: dict[tuple[str, str, str], LinkRow] = {}
    for record, row in zip(records, rows, strict=True):
        group = groups[_survivors(row)]
        deciding = max(group.values(), key=lambda other: other.sort_order, default=None)
        outcomes.append(_outcome(workspace, record, row, deciding))
        named = row.from_id, row.to_id
        if named not in group or group[named].sort_order < row.sort_order:
            group[named] = unsaved[row.from_id, row.kind, row.to_id] = row
    if unsaved:
        links.queue(workspace.changes, unsaved.values())
    return outcomes


def row_of(workspace: Workspace, record: Record) -> LinkRow:
    near, far = workspace.entity(record.entity_id), workspace.entity(record.to_entity_id)
    return LinkRow.of(workspace.space, record, near.entity_id, far.entity_id)


def _survivors(row: LinkRow) -> tuple[str, str, str]:
    return row.from_survivor, row.kind, row.to_survivor


def _outcome(
    workspace: Workspace, record: Record, row: LinkRow, deciding: LinkRow | None
) -> Outcome:
    near, far = workspace.entity(row.from_survivor), workspace.entity(row.to_survivor)
    outcome = Outcome(
        record, [Affected(near.entity_id, other_entity_id=far.entity_id, link_kind=row.kind)]
    )
    workspace.advance(near, record.position)
    if far is not near:
        outcome.affected.append(
            Affected(
                far.entity_id, other_entity_id=near.entity_id, is_target=True, link_kind=row.kind
            )
        )
        workspace.touch(far, record.position)
    if deciding and deciding.sort_order > row.sort_order:
        outcome.decided_by(deciding.observation_id)
    if row.is_linked and (deleted := [end for end in (near, far) if end.state.is_deleted]):
        message = f"{deleted[0].entity_id} is deleted. Restore it first."
        outcome.objection = Fault(reasons.ERROR_REASON_ENTITY_DELETED, "link", message)
    elif not row.is_linked and deciding is None:
        message = "There is no such link. One that comes from a reference goes with its field."
        outcome.objection = Fault(reasons.ERROR_REASON_LINK_NOT_FOUND, "unlink", message)
    return outcome


def add_reference_targets(workspace: Workspace, outcomes: list[Outcome]) -> None:
    """An entity is affected when another starts or stops referring to it by ID."""
    found = []
    for outcome in outcomes:
        for referrer in filter(lambda affected: affected.change.effects, outcome.affected):
            schema = workspace.catalog.schema(type_of(referrer.entity_id))
            changes = islice(reference_changes(referrer.change, schema), MAX_REFERENCE_EVENTS)
            found += [(outcome, referrer.entity_id, *change) for change in changes]
    workspace.load_entities(target for *_, target, _ in found)
    for outcome, referrer_id, field, target, is_gained in found:
        outcome.affected.append(
            Affected(
                workspace.entity(target).entity_id,
                other_entity_id=referrer_id,
                is_target=True,
                link_kind=field,
                reference_change=REFERENCE_CHANGE_GAINED if is_gained else REFERENCE_CHANGE_LOST,
            )
        )
