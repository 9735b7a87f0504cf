"""Brings the derived state up to date with newly appended records."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_SCHEMA
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import Change, apply_claims, assertions_of
from neotoma_server.write.refitting import refit
from neotoma_server.write.workspace import Workspace


@dataclass(slots=True)
class Outcome:
    record: Record
    change: Change
    created: bool = False
    entities_changed: int = 0


def reduce_records(workspace: Workspace, records: list[Record]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for kind, run in groupby(records, key=lambda record: record.kind):
        if kind == OBSERVATION_KIND_SCHEMA:
            outcomes += [_patch_schema(workspace, record) for record in run]
        else:
            outcomes += _add_claims(workspace, list(run))
    return outcomes


def _add_claims(workspace: Workspace, records: list[Record]) -> list[Outcome]:
    workspace.load_entities(record.entity_id for record in records)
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
        change = apply_claims(entity.state, record, asserted, entity.schema)
        outcomes.append(Outcome(record, change, created=not entity.exists))
        workspace.touch(entity, record.position)
    return outcomes


def _patch_schema(workspace: Workspace, record: Record) -> Outcome:
    entity_type, patch = record.observation.entity_type, record.observation.schema
    before = workspace.catalog.schema_or_built_in(entity_type)
    is_first_use = patch.built_in and workspace.catalog.lacks_built_in(entity_type)
    workspace.catalog = workspace.catalog.patched([record])
    outcome = Outcome(record, Change(fields_changed=sorted(patch.fields)))
    if not is_first_use:
        outcome.entities_changed = refit(workspace, before, workspace.catalog.schema(entity_type))
    return outcome
