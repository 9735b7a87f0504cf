"""Tells a writer what its write did."""

from collections.abc import Iterator

from neotoma._protocol.identity import minted_key
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import write_service_pb2 as pb
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import WriteHeader
from neotoma_server.access.grants import Caller
from neotoma_server.core.claims import deciding_rule
from neotoma_server.core.errors import Refusal
from neotoma_server.core.index_entries import identifiers_of
from neotoma_server.core.kinds import CLAIM_KINDS
from neotoma_server.core.limits import MAX_POSSIBLE_DUPLICATES
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import stamp_of
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.core.values import NULL
from neotoma_server.store import log
from neotoma_server.write.admission import Submission
from neotoma_server.write.warnings import Warnings, hint_at_built_in_types
from neotoma_server.write.workspace import Outcome, Workspace


class Replies:
    """Of one group of writes. What takes a query waits for `finish`, and is asked once for all."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        # Of entities that are new, or have another identifier than before.
        self._identified: list[pb.ObservationResult] = []

    def fill(self, reply: pb.WriteResponse, outcomes: list[Outcome], caller: Caller) -> None:
        catalog, warnings = self._workspace.catalog, Warnings(self._workspace, caller)
        for outcome in outcomes:
            result, affected = reply.results.add(), outcome.affected[0]
            schema = catalog.schema(outcome.record.observation.entity_type)
            is_readable = caller.may_read(schema.entity_type)
            _fill_result(result, outcome, catalog, schema, is_readable)
            if not is_readable:
                continue
            for warning in warnings.about(outcome, schema):
                result.warnings.append(warning)
            is_identified = affected.created or (
                outcome.record.kind in CLAIM_KINDS
                and not schema.identifying_fields.isdisjoint(affected.change.fields_changed)
            )
            if is_identified and not caller.is_guest:
                self._identified.append(result)

    def finish(self) -> None:
        _name_possible_duplicates(self._workspace, self._identified)
        hint_at_built_in_types(self._workspace, (r for r in self._identified if r.created))


def _fill_result(
    result: pb.ObservationResult,
    outcome: Outcome,
    catalog: Catalog,
    schema: TypeSchema,
    is_readable: bool,
) -> None:
    record, affected = outcome.record, outcome.affected[0]
    effects = affected.change.effects if record.kind in CLAIM_KINDS else {}
    result.observation_id, result.position = record.observation_id, record.position
    if outcome.reverted_by:
        message = f"Stored, but it counts for nothing: the revert {outcome.reverted_by} covers it."
        result.warnings.add(kind=pb.WARNING_KIND_REVERTED, message=message)
    if not is_readable:
        result.entity_id = record.entity_id
        result.applied.extend(effects)
        return
    result.entity_id, result.created = affected.entity_id, affected.created
    if outcome.outranked_by:
        result.outranked_by = outcome.outranked_by
    applied = [name for name, effect in effects.items() if not effect.outranked_by]
    result.applied.extend(applied)
    if len(applied) < len(effects):
        result.outranked.extend(_outranked(outcome, schema))
    for name, effect in effects.items():
        if effect.in_conflict:
            result.conflicts.append(name)
        if effect.after == NULL and not effect.outranked_by:
            result.cleared.append(name)
    if record.observation.HasField("schema"):
        result.outranked_by = _overriding_patch(record, catalog)


def _outranked(outcome: Outcome, schema: TypeSchema) -> Iterator[pb.Outranked]:
    stamp = stamp_of(outcome.record)
    for name, effect in outcome.affected[0].change.effects.items():
        if winner := effect.outranked_by:
            rule = deciding_rule(winner, stamp, schema.strategy(name))
            yield pb.Outranked(field=name, observation_id=winner.observation_id, rule=rule)


def _overriding_patch(record: Record, catalog: Catalog) -> str:
    """The ID of the latest patch that keeps a setting of this one from taking effect."""
    entity_type = record.observation.entity_type
    alone = TypeSchema(entity_type).patched(record.observation.schema, record.order, position=1)
    settings = catalog.schema(entity_type).settings
    ranks = [
        settings[key][0]
        for key, (rank, value) in alone.settings.items()
        if key in settings and settings[key][0] > rank and settings[key][1] != value
    ]
    if not ranks:
        return ""
    _, order = max(ranks)
    return next(each.observation_id for each in catalog.patches[entity_type] if each.order == order)


def _name_possible_duplicates(workspace: Workspace, results: list[pb.ObservationResult]) -> None:
    """Add, to each result, the other entities that share an identifier with its own."""
    identifiers = []
    for result in results:
        entity = workspace.entity(result.entity_id)
        identifiers.append(identifiers_of(entity.state, entity.schema))
    wanted = {identifier for of_entity in identifiers for identifier in of_entity}
    if not wanted:
        return
    holders = workspace.holders_of(wanted, most_each=MAX_POSSIBLE_DUPLICATES + 1)
    for result, of_entity in zip(results, identifiers, strict=True):
        others = {holder for identifier in of_entity for holder in holders[identifier]}
        others.discard(result.entity_id)
        result.possible_duplicates.extend(sorted(others)[:MAX_POSSIBLE_DUPLICATES])


def replay_of(
    first: pb.WriteResponse, submission: Submission, workspace: Workspace
) -> pb.WriteResponse:
    """The first reply again, provided that the write says the same as the first."""
    after = first.results[0].position - 1
    stored = list(
        log.records(workspace.connection, workspace.space, after=after, up_to=first.position)
    )
    # What has been erased since cannot be compared, and must not be stored again.
    sent = submission.observations
    if (
        submission.faults
        or len(sent) != len(first.results)
        or not all(_is_repeated(record, submission) for record in stored)
    ):
        raise Refusal(
            reasons.ERROR_REASON_IDEMPOTENCY_KEY_REUSED,
            "This idempotency key was used for a write with other content. Use a new key.",
        )
    first.replayed = True
    for record in stored:
        if revert_id := workspace.catalog.reverts.covering(record):
            message = f"It was stored before, and the revert {revert_id} has undone it since."
            warnings = first.results[record.position - after - 1].warnings
            warnings.add(kind=pb.WARNING_KIND_REVERTED, message=message)
    return first


def _is_repeated(record: Record, submission: Submission) -> bool:
    stored, sent = _content(record.observation), _content(submission.observations[record.index])
    if stored.key != sent.key:
        # A client mints the key of a new entity from its own, which may have been rotated since.
        seed = WriteHeader.FromString(submission.signed.header).idempotency_key.encode()
        if sent.key == minted_key(submission.writer.public_key, record.index, seed):
            sent.key = minted_key(record.write.writer.public_key, record.index, seed)
    return stored == sent


def _content(observation: Observation) -> Observation:
    content = Observation()
    content.CopyFrom(observation)
    content.ClearField("salt")
    return content
