"""Tells a writer what its write did."""

from collections.abc import Iterator

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import write_service_pb2 as pb
from neotoma.v1.observation_pb2 import Observation
from neotoma_server.access.grants import Caller
from neotoma_server.core.claims import deciding_rule
from neotoma_server.core.errors import Refusal
from neotoma_server.core.fields import HEAD
from neotoma_server.core.index_entries import identifiers_of
from neotoma_server.core.kinds import CLAIM_KINDS
from neotoma_server.core.limits import MAX_POSSIBLE_DUPLICATES
from neotoma_server.core.reducer import stamp_of
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.core.values import NULL
from neotoma_server.store import log, queries
from neotoma_server.write.admission import Submission
from neotoma_server.write.workspace import Outcome, Workspace


def fill_result(
    result: pb.ObservationResult, outcome: Outcome, catalog: Catalog, caller: Caller
) -> None:
    record, affected = outcome.record, outcome.affected[0]
    schema = catalog.schema(record.observation.entity_type)
    effects = affected.change.effects if record.kind in CLAIM_KINDS else {}
    result.observation_id, result.position = record.observation_id, record.position
    if outcome.reverted_by:
        message = f"Stored, but it counts for nothing: the revert {outcome.reverted_by} covers it."
        result.warnings.add(kind=pb.WARNING_KIND_REVERTED, message=message)
    if not caller.may_read(schema.entity_type):
        result.entity_id = record.entity_id
        result.applied.extend(effects)
        return
    result.entity_id, result.created = affected.entity_id, affected.created
    result.outranked_by = outcome.outranked_by
    applied = [name for name, effect in effects.items() if not effect.outranked_by]
    result.applied.extend(applied)
    if len(applied) < len(effects):
        result.outranked.extend(_outranked(outcome, schema))
    for name, effect in effects.items():
        if effect.in_conflict:
            result.conflicts.append(name)
        if effect.after.get(HEAD) == NULL and not effect.outranked_by:
            result.cleared.append(name)
    if record.kind in CLAIM_KINDS:
        result.warnings.extend(_warnings(outcome, schema))


def _outranked(outcome: Outcome, schema: TypeSchema) -> Iterator[pb.Outranked]:
    stamp = stamp_of(outcome.record)
    for name, effect in outcome.affected[0].change.effects.items():
        if winner := effect.outranked_by:
            rule = deciding_rule(winner, stamp, schema.strategy(name))
            yield pb.Outranked(field=name, observation_id=winner.observation_id, rule=rule)


def _warnings(outcome: Outcome, schema: TypeSchema) -> Iterator[pb.Warning]:
    affected = outcome.affected[0]
    if outcome.is_hidden:
        message = f"Stored, but {affected.entity_id} is deleted. Restore it to list it again."
        yield pb.Warning(kind=pb.WARNING_KIND_ENTITY_DELETED, message=message)
    if affected.entity_id != outcome.record.entity_id:
        message = (
            f"{outcome.record.entity_id} is merged into {affected.entity_id}, which shows this."
        )
        yield pb.Warning(kind=pb.WARNING_KIND_ENTITY_MERGED, message=message)
    undeclared = [name for name in affected.change.effects if name not in schema.fields]
    if undeclared and schema.is_defined:
        yield pb.Warning(
            kind=pb.WARNING_KIND_UNDECLARED_FIELDS,
            message=f"Stored, but not declared in the schema of {schema.entity_type}.",
            fields=undeclared,
        )


def name_possible_duplicates(workspace: Workspace, results: list[pb.ObservationResult]) -> None:
    """Add, to the results of new entities, the others that share an identifier with them."""
    identifiers = []
    for result in results:
        entity = workspace.entity(result.entity_id)
        identifiers.append(identifiers_of(entity.state, entity.schema))
    wanted = {identifier for of_entity in identifiers for identifier in of_entity}
    if not wanted:
        return
    workspace.flush()
    holders = queries.holders_of(
        workspace.connection, workspace.space, wanted, most_each=MAX_POSSIBLE_DUPLICATES + 1
    )
    for result, of_entity in zip(results, identifiers, strict=True):
        others = {holder for identifier in of_entity for holder in holders[identifier]}
        others.discard(result.entity_id)
        result.possible_duplicates.extend(sorted(others)[:MAX_POSSIBLE_DUPLICATES])


def replay_of(
    first: pb.WriteResponse, submission: Submission, workspace: Workspace
) -> pb.WriteResponse:
    """The first reply again, provided that the write says the same as the first."""
    stored = log.records(
        workspace.connection,
        workspace.space,
        after=first.results[0].position - 1,
        up_to=first.position,
    )
    # What has been erased since cannot be compared, and must not be stored again.
    sent = submission.observations
    if (
        submission.faults
        or len(sent) != len(first.results)
        or any(
            _content(record.observation)
            != _content(sent[record.position - first.results[0].position])
            for record in stored
        )
    ):
        raise Refusal(
            reasons.ERROR_REASON_IDEMPOTENCY_KEY_REUSED,
            "This idempotency key was used for a write with other content. Use a new key.",
        )
    first.replayed = True
    return first


def _content(observation: Observation) -> Observation:
    content = Observation()
    content.CopyFrom(observation)
    content.ClearField("salt")
    return content
