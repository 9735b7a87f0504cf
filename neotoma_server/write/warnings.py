"""What a writer may not have meant, in a write that was stored all the same.

Replies are stored and outlast an erasure, so a warning names IDs and fields, and never a value.
All but `hint_at_built_in_types` judge by what the write has loaded anyway, and cost no query.
How to mend a thing depends on the interface, so the server says only what happened.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from neotoma.v1 import write_service_pb2 as pb
from neotoma.v1.event_pb2 import REFERENCE_CHANGE_GAINED
from neotoma.v1.schema_pb2 import STRATEGY_MAP, STRATEGY_UNION
from neotoma.v1.value_pb2 import Value
from neotoma_server.access.grants import Caller
from neotoma_server.core.built_in_schemas import BUILT_IN_SCHEMAS
from neotoma_server.core.conversations import MESSAGE, PARTICIPANT
from neotoma_server.core.identity import folded, identifying_text
from neotoma_server.core.kinds import CLAIM_KINDS
from neotoma_server.core.names import type_of
from neotoma_server.core.records import Record, facts_of
from neotoma_server.core.reducer import assertions_of
from neotoma_server.core.references import references_in
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import comparable
from neotoma_server.store import entities
from neotoma_server.write.workspace import Outcome, Workspace

_OTHER_NAMES = {
    "company": ("companies", "organization", "organisation", "org", "business"),
    "contact": ("person", "people", "persons"),
    "event": ("meeting", "meetings", "appointment", "calendar_event"),
    "issue": ("bug", "ticket"),
    "note": ("memo",),
    "task": ("todo", "todos", "to_do", "action_item", "reminder"),
    "transaction": ("payment", "expense"),
}
_BUILT_IN_BY_OTHER_NAME = {f"{name}s": name for name in BUILT_IN_SCHEMAS} | {
    other: name for name, others in _OTHER_NAMES.items() for other in others
}


class Warnings:
    """Of one write, which has been reduced. Ask about its outcomes in order."""

    def __init__(self, workspace: Workspace, caller: Caller) -> None:
        self._workspace = workspace
        self._caller = caller
        # By entity, the last observation that an identity rule sent there.
        self._named_by_rule: dict[str, Record] = {}

    def about(self, outcome: Outcome, schema: TypeSchema) -> Iterator[pb.Warning]:
        if outcome.record.kind in CLAIM_KINDS:
            yield from _about_entity(outcome, schema)
            yield from self._about_identity(outcome, schema)
            yield from _about_values(outcome, schema)
            if len(outcome.affected) > 1:
                yield from self._about_references(outcome)
        elif outcome.record.observation.HasField("retract"):
            yield from self._about_retraction(outcome)

    def _about_identity(self, outcome: Outcome, schema: TypeSchema) -> Iterator[pb.Warning]:
        record, affected = outcome.record, outcome.affected[0]
        if record.observation.WhichOneof("entity"):
            return
        earlier = self._named_by_rule.get(affected.entity_id)
        self._named_by_rule[affected.entity_id] = record
        if earlier and (fields := _disagreements(earlier, record, schema)):
            how = "An earlier part of this write has the same identifier, and other values"
        elif not affected.created and (fields := _replaced_identifiers(outcome, schema)):
            how = "It shares one identifier with an existing entity, and replaces another"
        else:
            return
        message = f"{how}. Both are now {affected.entity_id}."
        yield pb.Warning(kind=pb.WARNING_KIND_ENTITIES_FUSED, message=message, fields=fields)

    def _about_references(self, outcome: Outcome) -> Iterator[pb.Warning]:
        missing = defaultdict(list)
        for target in outcome.affected:
            if (
                target.reference_change == REFERENCE_CHANGE_GAINED
                and self._caller.may_read(type_of(target.entity_id))
                and not self._workspace.entity(target.entity_id).state.is_live
            ):
                missing[target.link_kind].append(target.entity_id)
        for name, ids in missing.items():
            others = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
            message = f"Stored, but it makes no link: no live entity has the ID {ids[0]}{others}."
            yield pb.Warning(kind=pb.WARNING_KIND_NO_SUCH_TARGET, message=message, fields=[name])

    def _about_retraction(self, outcome: Outcome) -> Iterator[pb.Warning]:
        affected = outcome.affected[0]
        entity = self._workspace.entity(affected.entity_id)
        if affected.change.fields_changed and entity.state.is_live and entity.has_no_fields:
            message = f"{affected.entity_id} has no fields left, but it remains."
            yield pb.Warning(kind=pb.WARNING_KIND_ENTITY_EMPTY, message=message)


def _about_entity(outcome: Outcome, schema: TypeSchema) -> Iterator[pb.Warning]:
    affected = outcome.affected[0]
    if outcome.is_hidden:
        message = f"Stored, but {affected.entity_id} is deleted. Restore it to list it again."
        yield pb.Warning(kind=pb.WARNING_KIND_ENTITY_DELETED, message=message)
    if affected.entity_id != outcome.record.entity_id:
        message = (
            f"{outcome.record.entity_id} is merged into {affected.entity_id}, which shows this."
        )
        yield pb.Warning(kind=pb.WARNING_KIND_ENTITY_MERGED, message=message)
    claimed, declared = affected.change.effects.keys(), schema.fields.keys()
    if not claimed <= declared and schema.is_defined:
        yield pb.Warning(
            kind=pb.WARNING_KIND_UNDECLARED_FIELDS,
            message=f"Stored, but not declared in the schema of {schema.entity_type}.",
            fields=sorted(claimed - declared),
        )


def _about_values(outcome: Outcome, schema: TypeSchema) -> Iterator[pb.Warning]:
    facts = facts_of(outcome.record.observation)
    if joined := [
        name
        for name, strategy in schema.strategies.items()
        if strategy == STRATEGY_UNION and name in facts.fields and _is_joined(facts.fields[name])
    ]:
        message = "Stored as one element, although it holds a comma."
        yield pb.Warning(kind=pb.WARNING_KIND_ONE_ELEMENT, message=message, fields=sorted(joined))
    if facts.removals and not outcome.reverted_by and (missed := _missed_removals(outcome, schema)):
        message = "An element to remove was not there, or the field is not a set."
        yield pb.Warning(kind=pb.WARNING_KIND_NOT_REMOVED, message=message, fields=missed)
    if (
        schema.entity_type == MESSAGE
        and schema.reference_types.get("to") == PARTICIPANT
        and "to" in facts.fields
        and any(each.text for each in references_in("to", facts.fields["to"], schema))
    ):
        message = "Stored, but a name here reaches no inbox."
        yield pb.Warning(kind=pb.WARNING_KIND_NOT_DELIVERED, message=message, fields=["to"])


def _is_joined(value: Value) -> bool:
    elements = value.list.values or [value]
    return len(elements) == 1 and "," in elements[0].text


def _missed_removals(outcome: Outcome, schema: TypeSchema) -> list[str]:
    observation, effects = outcome.record.observation, outcome.affected[0].change.effects
    assertions = assertions_of(observation, schema)
    return [
        name
        for name in sorted(facts_of(observation).removals)
        if schema.strategy(name) != STRATEGY_UNION
        or name not in effects
        or any(
            value is None and part not in effects[name].parts_before
            for part, value in assertions[name].parts.items()
        )
    ]


def _disagreements(earlier: Record, later: Record, schema: TypeSchema) -> list[str]:
    """Observations of different times tell one thing's history, and may well differ."""
    if earlier.observation.observed_at != later.observation.observed_at:
        return []
    first, second = facts_of(earlier.observation).fields, facts_of(later.observation).fields

    def meaning(name: str, value: Value) -> str:
        is_identifier = name in schema.identifying_fields
        return folded(identifying_text(value)) if is_identifier else comparable(value)

    return [
        name
        for name in sorted({*first} & {*second})
        if schema.strategy(name) not in (STRATEGY_UNION, STRATEGY_MAP)
        and meaning(name, first[name]) != meaning(name, second[name])
    ]


def _replaced_identifiers(outcome: Outcome, schema: TypeSchema) -> list[str]:
    """Ann who becomes Bob is suspect. Ann who becomes Ann Lee is not, and nor is any change that
    comes under an external ID, which another system has vouched for."""
    change = outcome.affected[0].change
    changed = schema.identifying_fields.intersection(change.fields_changed)
    if not changed or "external_id" in change.effects:
        return []
    replaced = []
    for name in sorted(changed):
        effect = change.effects[name]
        before, after = _words(effect.before), _words(effect.after)
        if before and after and before.isdisjoint(after):
            replaced.append(name)
    return replaced


def _words(encoded: bytes) -> set[str]:
    return set(folded(identifying_text(Value.FromString(encoded))).split())


def hint_at_built_in_types(workspace: Workspace, created: Iterable[pb.ObservationResult]) -> None:
    """Tell whoever makes the first `person`, with no schema for it, that there is `contact`."""
    by_type = defaultdict(list)
    for result in created:
        name = type_of(result.entity_id)
        if name in _BUILT_IN_BY_OTHER_NAME and not workspace.catalog.schema(name).is_defined:
            by_type[name].append(result)
    for name, results in by_type.items():
        # Without the lock, nothing of this group has been written yet.
        own = len(results) if workspace.is_locked else 0
        if own:
            workspace.flush()
        if entities.count_live(workspace.connection, workspace.space, name, own + 1) <= own:
            built_in = _BUILT_IN_BY_OTHER_NAME[name]
            message = (
                f"This is the first {name}. The built-in type {built_in} may be what you mean, "
                "and is where others will look."
            )
            results[0].warnings.add(kind=pb.WARNING_KIND_SIMILAR_TYPE, message=message)
