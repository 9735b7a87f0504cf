"""Decides what a write is about and whether it may go ahead. Nothing here changes anything."""

from collections.abc import Iterator
from dataclasses import dataclass

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.observation_pb2 import Observation
from neotoma_server.core.errors import Fault, Refusal
from neotoma_server.core.identity import entity_id_by_key, entity_ids_by_rules
from neotoma_server.core.limits import MAX_CLOCK_LEAD_US
from neotoma_server.core.names import entity_not_found
from neotoma_server.core.records import observed_at_us, order_of
from neotoma_server.core.schema_checks import facts_faults, patched_schema_faults
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.write.admission import Submission, located
from neotoma_server.write.workspace import Workspace


@dataclass(slots=True)
class Plan:
    submission: Submission
    # One for each observation; empty for a schema patch.
    entity_ids: list[str]


def resolve(submission: Submission, catalog: Catalog) -> Plan:
    """Check each observation against its schema, and find its entity's ID."""
    patched: dict[str, TypeSchema] = {}
    entity_ids: list[str] = []
    faults: list[Fault] = []
    for index, observation in enumerate(submission.observations):
        if index in submission.faults:
            faults += submission.faults[index]
            continue
        entity_type = observation.entity_type
        schema = patched.get(entity_type) or catalog.schema_or_built_in(entity_type)
        if observation.HasField("schema"):
            order = order_of(observation, submission.written_at_us, submission.write_id, index)
            schema = patched[entity_type] = schema.patched(observation.schema, order, position=1)
            found = list(patched_schema_faults(schema, observation.schema))
            entity_ids.append("")
        else:
            found = list(facts_faults(observation.facts, schema))
            entity_ids.append(_entity_id(observation, schema))
            if not entity_ids[-1]:
                found.append(_no_identity(schema))
        faults += located(index, found)
    if faults:
        raise Refusal.of(faults)
    return Plan(submission, entity_ids)


def _entity_id(observation: Observation, schema: TypeSchema) -> str:
    if observation.entity_id:
        return observation.entity_id
    if observation.key:
        return entity_id_by_key(observation.entity_type, observation.key)
    value_of = observation.facts.fields.get
    return next(entity_ids_by_rules(observation.entity_type, schema.identity_rules, value_of), "")


def _no_identity(schema: TypeSchema) -> Fault:
    rules = ", or ".join(" and ".join(rule.fields) for rule in schema.identity_rules)
    otherwise = f"set {rules}" if rules else "add an identity rule to its schema"
    return Fault(
        reasons.ERROR_REASON_NO_IDENTITY,
        "key",
        f"Nothing says which {schema.entity_type} this is. Give a key (--key, or --new to mint "
        f"one) or an entity ID (--id), or {otherwise}.",
    )


def check_against_log(plan: Plan, workspace: Workspace) -> None:
    submission = plan.submission
    latest_us = workspace.instance.clock.now_us() + MAX_CLOCK_LEAD_US
    if submission.written_at_us > latest_us:
        raise Refusal(
            reasons.ERROR_REASON_TIME_IN_FUTURE,
            "header.written_at is over 10 minutes ahead of the server. Check the writer's clock.",
        )
    faults: list[Fault] = []
    created: set[str] = set()
    for index, observation in enumerate(submission.observations):
        entity_id = plan.entity_ids[index]
        found = list(_order_faults(observation, submission, workspace, latest_us))
        if entity_id:
            found += _entity_faults(observation, entity_id, created, workspace)
            created.add(entity_id)
        faults += located(index, found)
    if faults:
        raise Refusal.of(faults)


def _entity_faults(
    observation: Observation, entity_id: str, created: set[str], workspace: Workspace
) -> Iterator[Fault]:
    entity = workspace.entity(entity_id)
    if observation.entity_id and not entity.exists and entity_id not in created:
        refusal = entity_not_found(entity_id)
        yield Fault(refusal.reason, "entity_id", refusal.message)
    elif (
        observation.HasField("expected_version") and observation.expected_version != entity.version
    ):
        state = f"is at version {entity.version}" if entity.exists else "does not exist"
        yield Fault(
            reasons.ERROR_REASON_VERSION_MISMATCH,
            "expected_version",
            f"Expected version {observation.expected_version}, but {entity_id} {state}. "
            "Read it again.",
        )


def _order_faults(
    observation: Observation, submission: Submission, workspace: Workspace, latest_us: int
) -> Iterator[Fault]:
    known = workspace.observations(observation.supersedes)
    for named in observation.supersedes:
        if named not in known or known[named].entity_type != observation.entity_type:
            message = f"There is no observation {named} of a {observation.entity_type}."
            yield Fault(reasons.ERROR_REASON_OBSERVATION_NOT_FOUND, "supersedes", message)
            return
    # A peer with a fast clock can leave a claim in the future, and it must stay possible to mend.
    time_us = observed_at_us(observation, submission.written_at_us)
    if time_us > latest_us and not any(
        known[named].observed_at_us + 1 == time_us for named in observation.supersedes
    ):
        message = "The time is over 10 minutes ahead of the server's clock."
        yield Fault(reasons.ERROR_REASON_TIME_IN_FUTURE, "observed_at", message)
