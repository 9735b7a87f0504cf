"""Brings the derived state up to date with newly appended records."""

from collections import defaultdict
from itertools import groupby

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE
from neotoma_server.core import records as kinds
from neotoma_server.core.errors import Fault
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import Change, apply_claims, apply_deletion, assertions_of
from neotoma_server.write.erasure import apply_erasures
from neotoma_server.write.links import add_reference_targets, apply_links
from neotoma_server.write.replay import apply_merge, apply_retractions, refit
from neotoma_server.write.workspace import Affected, Outcome, Workspace


def reduce_records(workspace: Workspace, records: list[Record]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for kind, same_kind in groupby(records, key=lambda record: record.kind):
        run = list(same_kind)
        if kind in kinds.CLAIM_KINDS:
            outcomes += _add_claims(workspace, run)
        elif kind in kinds.LINK_KINDS:
            outcomes += apply_links(workspace, run)
        elif kind in kinds.RETRACTION_KINDS:
            outcomes += apply_retractions(workspace, run)
        elif kind in kinds.MERGE_KINDS:
            outcomes += [apply_merge(workspace, record) for record in run]
        elif kind in kinds.DELETION_KINDS:
            outcomes += [_set_deletion(workspace, record) for record in run]
        elif kind == OBSERVATION_KIND_ERASE:
            outcomes += apply_erasures(workspace, run)
        else:
            outcomes += [_patch_schema(workspace, record) for record in run]
    add_reference_targets(workspace, outcomes)
    return outcomes


def _add_claims(workspace: Workspace, records: list[Record]) -> list[Outcome]:
    workspace.load_entities(record.entity_id for record in records)
    known = workspace.observations(
        named for record in records for named in record.observation.supersedes
    )
    entities = [workspace.entity(record.entity_id) for record in records]
    assertions = [
        assertions_of(record.observation, entity.schema)
        for record, entity in zip(records, entities, strict=True)
    ]
    by_entity = defaultdict(list)
    for entity, asserted in zip(entities, assertions, strict=True):
        by_entity[entity].append(asserted)
    for entity, all_asserted in by_entity.items():
        entity.load_for(all_asserted)

    outcomes = []
    for record, entity, asserted in zip(records, entities, assertions, strict=True):
        not_arrived = [
            named
            for named in record.observation.supersedes
            if named not in known or known[named].position > record.position
        ]
        created = not entity.exists
        change = apply_claims(entity.state, record, asserted, entity.schema, not_arrived)
        affected = Affected(entity.entity_id, change, created)
        outcomes.append(Outcome(record, [affected], is_hidden=entity.state.is_deleted))
        workspace.advance(entity, record.position)
    return outcomes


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
    return outcome


def _patch_schema(workspace: Workspace, record: Record) -> Outcome:
    entity_type, patch = record.observation.entity_type, record.observation.schema
    before = workspace.catalog.schema(entity_type)
    workspace.catalog = workspace.catalog.patched([record])
    changed = refit(workspace, before, workspace.catalog.schema(entity_type))
    affected = Affected("", Change(fields_changed=sorted(patch.fields)))
    return Outcome(record, [affected], entities_changed=changed)
