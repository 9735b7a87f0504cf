"""Brings the derived state up to date with newly appended records."""

from collections import defaultdict
from itertools import groupby
from typing import assert_never

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Fault
from neotoma_server.core.kinds import KINDS, Family
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import Change, apply_claims, apply_deletion, assertions_of
from neotoma_server.store import lineage
from neotoma_server.write.erasure import apply_erasures
from neotoma_server.write.links import add_reference_targets, apply_links
from neotoma_server.write.replay import apply_merge, apply_retractions, refit
from neotoma_server.write.reverts import apply_revert, apply_reverted
from neotoma_server.write.workspace import Affected, Outcome, Workspace


def reduce_records(workspace: Workspace, records: list[Record]) -> list[Outcome]:
    lineage.queue(workspace.changes, workspace.space, records)
    outcomes: list[Outcome] = []
    for kind, run in groupby(records, key=lambda record: record.kind):
        for reverted_by, alike in groupby(run, key=workspace.catalog.reverts.covering):
            if reverted_by:
                outcomes += [apply_reverted(workspace, record) for record in alike]
            else:
                outcomes += _reduce_run(workspace, KINDS[kind].family, list(alike))
    add_reference_targets(workspace, outcomes)
    return outcomes


def _reduce_run(workspace: Workspace, family: Family, run: list[Record]) -> list[Outcome]:
    """The type checker insists on a case for each family."""
    match family:
        case Family.CLAIM:
            return _add_claims(workspace, run)
        case Family.RETRACTION:
            return apply_retractions(workspace, run)
        case Family.LINK:
            return apply_links(workspace, run)
        case Family.MERGE:
            return [apply_merge(workspace, record) for record in run]
        case Family.DELETION:
            return [_set_deletion(workspace, record) for record in run]
        case Family.SCHEMA:
            return [_patch_schema(workspace, record) for record in run]
        case Family.ERASURE:
            return apply_erasures(workspace, run)
        case Family.REVERT:
            return [apply_revert(workspace, record) for record in run]
    assert_never(family)


def _add_claims(workspace: Workspace, records: list[Record]) -> list[Outcome]:
    workspace.load_entities(record.entity_id for record in records)
    known = workspace.observations(
        named for record in records for named in record.observation.supersedes or ()
    )
    by_entity = defaultdict(list)
    for record in records:
        by_entity[workspace.entity(record.entity_id)].append(record)
    outcomes = {}
    # One entity at a time, so that only one's cells need be at hand.
    for entity, own in by_entity.items():
        assertions = [
            assertions_of(record.observation, entity.schema, record.values) for record in own
        ]
        entity.load_for(assertions)
        for record, asserted in zip(own, assertions, strict=True):
            not_arrived = [
                named
                for named in record.observation.supersedes or ()
                if named not in known
                or known[named].position > record.position
                or not entity.has_member(known[named].entity_id)
            ]
            created = not entity.exists
            change = apply_claims(entity.state, record, asserted, entity.schema, not_arrived)
            affected = [Affected(entity.entity_id, change, created)]
            outcomes[record.position] = Outcome(record, affected, is_hidden=entity.state.is_deleted)
            entity.claimed |= record.values or {}
            workspace.advance(entity, record.position)
        workspace.release(entity)
    return [outcomes[record.position] for record in records]


def _set_deletion(workspace: Workspace, record: Record) -> Outcome:
    entity = workspace.entity(record.entity_id)
    outcome = Outcome(record, [Affected(entity.entity_id)])
    if entity.entity_id == record.entity_id:
        entity.load_everything()  # All of its index entries come or go.
        outcome.decided_by(apply_deletion(entity.state, record))
    else:
        message = f"It is merged into {entity.entity_id}. Act on that, or unmerge this first."
        outcome.objection = Fault(reasons.ERROR_REASON_ENTITY_MERGED, "entity_id", message)
    workspace.advance(entity, record.position)
    workspace.release(entity)
    return outcome


def _patch_schema(workspace: Workspace, record: Record) -> Outcome:
    entity_type, patch = record.observation.entity_type, record.observation.schema
    before = workspace.catalog.schema(entity_type)
    workspace.catalog = workspace.catalog.patched([record])
    changed = refit(workspace, before, workspace.catalog.schema(entity_type))
    affected = Affected("", Change(fields_changed=sorted(patch.fields)), entities_changed=changed)
    return Outcome(record, [affected])
