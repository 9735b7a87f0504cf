"""Checks a write against its schemas, and works out what each observation is about."""

from dataclasses import dataclass

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_pb2 import ACTION_LINK
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import Resolution
from neotoma_server.core.conversations import MESSAGE
from neotoma_server.core.errors import Fault, Refusal
from neotoma_server.core.identity import entity_id_by_key, entity_ids_by_rules, scoped_entity_id
from neotoma_server.core.names import type_of
from neotoma_server.core.records import facts_of, lasting_key, observed_at_us, order_of
from neotoma_server.core.schema_checks import facts_faults, patched_schema_faults
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.write.admission import Submission, located


@dataclass(slots=True)
class Plan:
    submission: Submission
    # One for each observation.
    resolutions: list[Resolution]


def resolve(submission: Submission, catalog: Catalog) -> Plan:
    patched: dict[str, TypeSchema] = {}
    resolutions = [Resolution() for _ in submission.observations]
    faults: list[Fault] = []
    for index, observation in enumerate(submission.observations):
        if index in submission.faults:
            faults += submission.faults[index]
            continue
        entity_type = observation.entity_type
        schema = patched.get(entity_type) or catalog.schema_or_built_in(entity_type)
        if observation.HasField("schema"):
            time_us = observed_at_us(observation, submission.written_at_us)
            order = order_of(time_us, submission.written_at_us, submission.write_id, index)
            schema = patched[entity_type] = schema.patched(observation.schema, order, position=1)
            found = list(patched_schema_faults(schema, observation.schema))
        elif observation.erase.source_id:
            found = []
        else:
            found = list(facts_faults(facts_of(observation), schema))
            found += _resolve_ends(submission, schema, resolutions, index)
        if found:
            faults += located(index, found)
    if faults:
        raise Refusal.of(faults)
    for far_type in {type_of(resolution.to_entity_id) for resolution in resolutions} - {""}:
        submission.caller.require(ACTION_LINK, far_type)
    return Plan(submission, resolutions)


def _resolve_ends(
    submission: Submission, schema: TypeSchema, resolutions: list[Resolution], index: int
) -> list[Fault]:
    observation, resolution, faults = submission.observations[index], resolutions[index], []
    if submission.guest_entity_id:
        resolution.entity_id = submission.guest_entity_id
    elif observation.HasField("entity_of"):
        resolution.entity_id = resolutions[observation.entity_of].entity_id
        if type_of(resolution.entity_id) != observation.entity_type:
            faults.append(_no_such_end("entity_of", f"a {observation.entity_type}"))
    elif entity_id := _entity_id(observation, schema):
        if observation.entity_type == MESSAGE and not observation.entity_id:
            # Then no key, on any peer, lets one writer arrive at another's message.
            entity_id = scoped_entity_id(entity_id, lasting_key(submission.writer))
        resolution.entity_id = entity_id
    else:
        faults.append(_no_identity(schema))
    if (statement := observation.WhichOneof("statement")) in ("link", "unlink"):
        link = observation.link if statement == "link" else observation.unlink
        resolution.to_entity_id = link.to_entity_id or resolutions[link.to_entity_of].entity_id
        if not resolution.to_entity_id:
            faults.append(_no_such_end("to_entity_of", "an entity"))
    return faults


def _entity_id(observation: Observation, schema: TypeSchema) -> str:
    if observation.entity_id:
        return observation.entity_id
    if observation.key:
        return entity_id_by_key(observation.entity_type, observation.key)
    value_of = facts_of(observation).fields.get
    return next(entity_ids_by_rules(observation.entity_type, schema.identity_rules, value_of), "")


def _no_such_end(path: str, wanted: str) -> Fault:
    message = f"The observation at that index does not name {wanted}."
    return Fault(reasons.ERROR_REASON_INVALID_REQUEST, path, message)


def _no_identity(schema: TypeSchema) -> Fault:
    rules = ", or ".join(" and ".join(rule.fields) for rule in schema.identity_rules)
    otherwise = f"set {rules}" if rules else "add an identity rule to its schema"
    return Fault(
        reasons.ERROR_REASON_NO_IDENTITY,
        "key",
        f"Nothing says which {schema.entity_type} this is. Give a key (--key, or --new to mint "
        f"one) or an entity ID (--id), or {otherwise}.",
    )
