"""What an origin demands of a write. A peer demands none of it, or peers would diverge.

`resolve` needs only the schemas, and works out which entity each observation is about.
`check_against_log` comes before the write is reduced, and `check_outcomes` after.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_pb2 import ACTION_ERASE, ACTION_LINK
from neotoma.v1.observation_pb2 import Observation, Revert, Unrevert
from neotoma.v1.write_pb2 import TIER_SIGNED, Resolution, SignedWrite, Writer
from neotoma.v1.write_service_pb2 import CheckObservationsRequest, CheckObservationsResponse
from neotoma_server.access.grants import Caller
from neotoma_server.core.conversations import MESSAGE, Sending
from neotoma_server.core.errors import Fault, Refusal, quoted
from neotoma_server.core.identity import entity_id_by_key, entity_ids_by_rules, scoped_entity_id
from neotoma_server.core.kinds import (
    CLAIM_KINDS,
    DELETION_KINDS,
    ERASABLE_KINDS,
    NOT_ERASABLE,
    kind_of,
)
from neotoma_server.core.limits import MAX_CLOCK_LEAD_US
from neotoma_server.core.names import (
    EVERYTHING,
    entity_not_found,
    observation_not_found,
    source_not_found,
    type_of,
)
from neotoma_server.core.records import Values, facts_of, lasting_key, observed_at_us, order_of
from neotoma_server.core.schema_checks import facts_faults, patched_schema_faults
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.core.values import NULL
from neotoma_server.core.well_formed import has_unknown_fields, is_of_an_entity, observation_faults
from neotoma_server.store import erasures, lineage, log, sources
from neotoma_server.store.working_entity import WorkingEntity
from neotoma_server.write.admission import Submission, check_size, located
from neotoma_server.write.workspace import Outcome, Workspace

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST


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
        elif not is_of_an_entity(observation):
            found = []
        else:
            found = list(facts_faults(facts_of(observation), submission.values[index], schema))
            found += _resolve_ends(submission, schema, resolutions, index)
        if found:
            faults += located(index, found)
    if faults:
        raise Refusal.of(faults)
    for far_type in {type_of(r.to_entity_id) for r in resolutions if r.to_entity_id}:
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


def named_observations(observation: Observation) -> list[str]:
    if observation.HasField("facts"):
        other = observation.facts.restates
    else:
        other = observation.correction.restates or _retraction_target(observation)
        other = other or observation.erase.observation_id
    superseded = observation.supersedes[:]  # Slicing is much faster than iterating.
    return [*superseded, other] if other else superseded


def _retraction_target(observation: Observation) -> str:
    return observation.retract.observation_id or observation.reinstate.observation_id


def check_against_log(plan: Plan, workspace: Workspace) -> None:
    """Changes nothing, so a refusal here does not disturb the transaction."""
    checks = _Checks(plan, workspace)
    faults: list[Fault] = []
    for index, observation in enumerate(plan.submission.observations):
        if found := list(checks.faults(observation, plan.resolutions[index])):
            faults += located(index, found)
    if faults:
        raise Refusal.of(faults)


class _Checks:
    def __init__(self, plan: Plan, workspace: Workspace) -> None:
        self._workspace = workspace
        self._writer = plan.submission.writer
        self._written_at_us = plan.submission.written_at_us
        self._latest_us = workspace.instance.clock.now_us() + MAX_CLOCK_LEAD_US
        if self._written_at_us > self._latest_us:
            raise Refusal(
                reasons.ERROR_REASON_TIME_IN_FUTURE,
                "header.written_at is over 10 minutes ahead of the server. Check the clock.",
            )
        observations = plan.submission.observations
        cited = {each.source.source_id for each in observations if each.HasField("source")}
        caller = self._caller = plan.submission.caller
        self._sources = sources.citable(
            workspace.connection,
            workspace.space,
            cited - {""},
            caller.public_key,
            caller.readable_types(),
        )
        self._bases = self._citable(
            {named for each in observations for named in each.based_on or ()}
        )
        self._created: set[str] = set()

    def _citable(self, observation_ids: set[str]) -> dict[str, lineage.Cited]:
        if not observation_ids:
            return {}
        workspace, types = self._workspace, self._caller.readable_types()
        workspace.flush()
        found = lineage.cited(workspace.connection, workspace.space, observation_ids, types)
        return {named: cited for named, cited in found.items() if cited.has_body}

    def faults(self, observation: Observation, resolution: Resolution) -> Iterator[Fault]:
        source_id = observation.source.source_id
        if source_id and source_id not in self._sources:
            yield source_not_found(source_id).at("source.source_id")
        if observation.based_on:
            yield from self._basis_faults(observation)
        if entity_id := resolution.entity_id:
            yield from self._entity_faults(observation, resolution)
        elif observation.erase.source_id:
            yield from self._source_erasure_faults(observation.erase.source_id)
        elif observation.HasField("revert"):
            yield from self._revert_faults(observation.revert)
        elif observation.HasField("unrevert"):
            yield from self._unrevert_faults(observation.unrevert)
        if (names := named_observations(observation)) or observation.HasField("observed_at"):
            yield from self._named_faults(observation, entity_id, names)

    def _basis_faults(self, observation: Observation) -> Iterator[Fault]:
        """One that may not be read is refused just as one that is not here."""
        unknown = set(observation.based_on) - self._bases.keys()
        if unknown and (restated := facts_of(observation).restates):
            # A split passes on what the original rested on, whatever has become of that.
            positions = [cited.position for cited in self._citable({restated}).values()]
            for record in log.records_at(
                self._workspace.connection, self._workspace.space, positions
            ):
                unknown -= set(record.observation.based_on)
        if unknown:
            yield observation_not_found(min(unknown)).at("based_on")

    def _source_erasure_faults(self, source_id: str) -> Iterator[Fault]:
        connection, space = self._workspace.connection, self._workspace.space
        types = list(erasures.citations(connection, space, source_id, readable_types=None))
        # One that has yet to come from a peer is cited, and one that was erased may be again.
        is_known = types or any(
            find(connection, space, [source_id])
            for find in (sources.existing, erasures.erased_sources)
        )
        may_erase = [self._caller.may(ACTION_ERASE, name) for name in types or [EVERYTHING]]
        if not is_known or not any(may_erase):
            yield source_not_found(source_id).at("erase.source_id")
        elif not all(may_erase):
            message = "The source is also cited by a type that this key may not erase."
            yield Fault(reasons.ERROR_REASON_NOT_GRANTED, "erase.source_id", message)

    def _revert_faults(self, revert: Revert) -> Iterator[Fault]:
        known = self._workspace.observations(revert.observation_ids)
        for named in revert.observation_ids:
            found = known.get(named)
            if not found or found.entity_type not in (revert.entity_types or [found.entity_type]):
                yield observation_not_found(named).at("revert.observation_ids")
                return

    def _unrevert_faults(self, unrevert: Unrevert) -> Iterator[Fault]:
        revert = self._workspace.catalog.reverts.by_id.get(unrevert.revert_id)
        if revert is None:
            message = f"There is no revert {unrevert.revert_id}. `neotoma reverts` lists them."
            yield Fault(reasons.ERROR_REASON_OBSERVATION_NOT_FOUND, "unrevert.revert_id", message)
        elif revert.entity_types != set(unrevert.entity_types):
            yield Fault(_INVALID, "unrevert.entity_types", "They must be those of the revert.")

    def _entity_faults(self, observation: Observation, resolution: Resolution) -> Iterator[Fault]:
        own_id, statement = resolution.entity_id, observation.WhichOneof("statement")
        entity, is_erasure = self._workspace.entity(own_id), statement == "erase"
        if statement == "facts" and not observation.entity_id:
            self._created.add(own_id)
        ends = [("entity_id", own_id)]
        if statement in ("link", "unlink"):
            ends.append(("to_entity_id", resolution.to_entity_id))
        elif statement == "merge":
            ends.append(("into_entity_id", observation.merge.into_entity_id))
        for path, entity_id in ends:
            # Links to an entity are erased with it, even if none of its facts is here.
            is_exempt = entity_id in self._created or (is_erasure and entity.version)
            if not is_exempt and not self._workspace.entity(entity_id).exists:
                yield entity_not_found(entity_id).at(path)
                return
        sending = entity.state.sending
        is_moderation = self._caller.is_admin and kind_of(observation) in DELETION_KINDS
        if sending and not (is_erasure or is_moderation or sending.is_by(self._writer)):
            message = f"Only its sender may change {entity.entity_id}. Reply to it instead."
            yield Fault(reasons.ERROR_REASON_NOT_THE_SENDER, "entity_id", message)
        elif sending and statement == "restore" and not is_moderation:
            yield from self._restoration_faults(own_id, sending)
        if not observation.HasField("expected_version"):
            return
        expected = observation.expected_version
        version = entity.version if entity.exists or is_erasure else 0
        if expected != version:
            state = f"is at version {version}" if version else "does not exist"
            message = f"Expected version {expected}, but {entity.entity_id} {state}. Read it again."
            yield Fault(reasons.ERROR_REASON_VERSION_MISMATCH, "expected_version", message)

    def _restoration_faults(self, message_id: str, sending: Sending) -> Iterator[Fault]:
        """The sender's own deletes are left aside, or one more would make the hiding its own."""
        workspace = self._workspace
        workspace.flush()
        said = log.statements_by(
            workspace.connection, workspace.space, [message_id], DELETION_KINDS
        )
        by_admins = (
            record
            for record in said
            if not (
                sending.is_by(record.write.writer) or workspace.catalog.reverts.covering(record)
            )
        )
        latest = max(by_admins, key=lambda record: record.order, default=None)
        if latest and latest.observation.HasField("delete"):
            message = f"An admin has hidden {message_id}, so only an admin may restore it."
            yield Fault(reasons.ERROR_REASON_NOT_GRANTED, "entity_id", message)

    def _named_faults(
        self, observation: Observation, entity_id: str, names: list[str]
    ) -> Iterator[Fault]:
        known = self._workspace.observations(names)
        for named in names:
            if named not in known or known[named].entity_type != observation.entity_type:
                path = "supersedes" if named in observation.supersedes else "observation_id"
                yield observation_not_found(named).at(path)
                return
        for other in {known[named].entity_id for named in observation.supersedes} - {entity_id}:
            if not (other and entity_id) or (
                self._workspace.entity(other) is not self._workspace.entity(entity_id)
            ):
                yield Fault(_INVALID, "supersedes", "It names an observation of another entity.")
                return
        if target := known.get(_retraction_target(observation)):
            if target.kind not in CLAIM_KINDS:
                message = "Only facts and corrections can be retracted. Write the opposite kind."
                yield Fault(_INVALID, "observation_id", message)
            elif target.entity_id != entity_id:
                yield Fault(_INVALID, "entity_id", f"That observation is on {target.entity_id}.")
        if target := known.get(observation.erase.observation_id):
            if target.kind not in ERASABLE_KINDS:
                yield Fault(_INVALID, "erase.observation_id", NOT_ERASABLE)
            elif target.entity_id != entity_id:
                yield Fault(_INVALID, "entity_id", f"That observation is on {target.entity_id}.")
        # A peer's fast clock can leave a claim in the future, and it must stay possible to mend.
        time_us = observed_at_us(observation, self._written_at_us)
        outdone_us = [known[named].observed_at_us for named in observation.supersedes]
        if revert := self._workspace.catalog.reverts.by_id.get(observation.unrevert.revert_id):
            outdone_us.append(revert.record.observed_at_us)
        if time_us > self._latest_us and time_us - 1 not in outdone_us:
            message = "The time is over 10 minutes ahead of the server's clock."
            yield Fault(reasons.ERROR_REASON_TIME_IN_FUTURE, "observed_at", message)


def check_outcomes(outcomes: list[Outcome], workspace: Workspace) -> None:
    """A refusal here fails the transaction, since the write has been applied."""
    faults: list[Fault] = []
    claimed: dict[str, int] = {}
    for index, outcome in enumerate(outcomes):
        if outcome.objection:
            faults += located(index, [outcome.objection])
        if outcome.record.kind in CLAIM_KINDS and not outcome.reverted_by:
            claimed[outcome.record.entity_id] = index
        if outcome.record.observation.supersedes:
            faults += located(index, _overruled_update_faults(outcome))
    for entity_id, index in claimed.items():
        entity = workspace.entity(entity_id)
        if entity.schema.required and (found := list(_required_field_faults(entity))):
            faults += located(index, found)
        workspace.release(entity)
    if faults:
        raise Refusal.of(faults)


def _overruled_update_faults(outcome: Outcome) -> Iterator[Fault]:
    if outcome.record.observation.HasField("facts"):
        for name, effect in outcome.affected[0].change.effects.items():
            winner = effect.outranked_by
            if winner and winner.is_correction and effect.in_conflict:
                yield Fault(
                    reasons.ERROR_REASON_OUTRANKED_BY_CORRECTION,
                    f"fields.{name}",
                    f"The correction {winner.observation_id} would outrank this update. Change "
                    "the field with `correct`, or `retract` that correction.",
                )


def _required_field_faults(entity: WorkingEntity) -> Iterator[Fault]:
    entity.load_heads(entity.schema.required)
    for name in entity.schema.required:
        field = entity.state.fields.get(name)
        if field is None or field.winner.value == NULL:
            message = f"{quoted(name)} is required, and {entity.entity_id} would be without it."
            yield Fault(reasons.ERROR_REASON_SCHEMA_VIOLATION, f"fields.{name}", message)


def check_observations(
    caller: Caller, catalog: Catalog, now_us: int, request: CheckObservationsRequest
) -> CheckObservationsResponse:
    check_size(request.observations, request)
    if has_unknown_fields(request):
        message = "The request has protobuf fields that this server does not know. Upgrade it."
        raise Refusal(reasons.ERROR_REASON_UNKNOWN_FORMAT, message)
    observations = request.observations[:]
    caller.require_for(observations, TIER_SIGNED)
    values: list[Values] = [{} for _ in observations]
    unsent = Submission(
        caller=caller,
        writer=Writer(public_key=caller.public_key, first_key=caller.first_key),
        signed=SignedWrite(),
        write_id=bytes(32),
        written_at_us=now_us,
        replay_key=b"",
        observations=observations,
        values=values,
        faults={
            index: located(index, faults)
            for index, observation in enumerate(observations)
            if (faults := list(observation_faults(observation, index, values[index])))
        },
        size_bytes=0,
    )
    resolutions = resolve(unsent, catalog).resolutions
    return CheckObservationsResponse(entity_ids=[each.entity_id for each in resolutions])
