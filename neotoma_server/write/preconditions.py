"""What the origin demands of a write, given the log: before it is reduced, and after."""

from collections.abc import Iterator

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_pb2 import ACTION_ERASE
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import Resolution
from neotoma_server.core.errors import Fault, Refusal, quoted
from neotoma_server.core.limits import MAX_CLOCK_LEAD_US
from neotoma_server.core.names import (
    EVERYTHING,
    entity_not_found,
    observation_not_found,
    source_not_found,
)
from neotoma_server.core.records import CLAIM_KINDS, observed_at_us
from neotoma_server.core.values import NULL
from neotoma_server.store import erasures, sources
from neotoma_server.write.admission import located
from neotoma_server.write.outcomes import Outcome
from neotoma_server.write.planning import Plan
from neotoma_server.write.working_entity import WorkingEntity
from neotoma_server.write.workspace import Workspace

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST


def named_observations(observation: Observation) -> list[str]:
    if observation.HasField("facts"):
        other = observation.facts.restates
    else:
        other = observation.correction.restates or _retraction_target(observation)
    return [*observation.supersedes, other] if other else list(observation.supersedes)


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
        cited = {observation.source.source_id for observation in plan.submission.observations}
        caller = self._caller = plan.submission.caller
        self._sources = sources.citable(
            workspace.connection,
            workspace.space,
            cited - {""},
            caller.public_key,
            caller.readable_types(),
        )
        self._created: set[str] = set()

    def faults(self, observation: Observation, resolution: Resolution) -> Iterator[Fault]:
        source_id = observation.source.source_id
        if source_id and source_id not in self._sources:
            yield source_not_found(source_id).at("source.source_id")
        if observation.erase.source_id:
            yield from self._source_erasure_faults(observation.erase.source_id)
        if resolution.entity_id:
            yield from self._entity_faults(observation, resolution)
        yield from self._named_faults(observation, resolution.entity_id)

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

    def _entity_faults(self, observation: Observation, resolution: Resolution) -> Iterator[Fault]:
        entity = self._workspace.entity(resolution.entity_id)
        if observation.HasField("facts") and not observation.entity_id:
            self._created.add(resolution.entity_id)
        is_erasure = observation.HasField("erase")
        for path, entity_id in (
            ("entity_id", resolution.entity_id),
            ("to_entity_id", resolution.to_entity_id),
            ("into_entity_id", observation.merge.into_entity_id),
        ):
            # Links to an entity are erased with it, even if none of its facts is here.
            is_exempt = entity_id in self._created or (is_erasure and entity.version)
            if entity_id and not is_exempt and not self._workspace.entity(entity_id).exists:
                yield entity_not_found(entity_id).at(path)
                return
        sending = entity.state.sending
        if sending and not (is_erasure or sending.is_by(self._writer)):
            message = f"Only its sender may change {entity.entity_id}. Reply to it instead."
            yield Fault(reasons.ERROR_REASON_NOT_THE_SENDER, "entity_id", message)
        expected = observation.expected_version
        version = entity.version if entity.exists or is_erasure else 0
        if observation.HasField("expected_version") and expected != version:
            state = f"is at version {version}" if version else "does not exist"
            message = f"Expected version {expected}, but {entity.entity_id} {state}. Read it again."
            yield Fault(reasons.ERROR_REASON_VERSION_MISMATCH, "expected_version", message)

    def _named_faults(self, observation: Observation, entity_id: str) -> Iterator[Fault]:
        names = named_observations(observation)
        if not (names or observation.HasField("observed_at")):
            return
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
        # A peer's fast clock can leave a claim in the future, and it must stay possible to mend.
        time_us = observed_at_us(observation, self._written_at_us)
        if time_us > self._latest_us and not any(
            known[named].observed_at_us + 1 == time_us for named in observation.supersedes
        ):
            message = "The time is over 10 minutes ahead of the server's clock."
            yield Fault(reasons.ERROR_REASON_TIME_IN_FUTURE, "observed_at", message)


def check_outcomes(outcomes: list[Outcome], workspace: Workspace) -> None:
    """A refusal here fails the transaction, since the write has been applied."""
    faults: list[Fault] = []
    claimed: dict[str, int] = {}
    for index, outcome in enumerate(outcomes):
        if outcome.objection:
            faults += located(index, [outcome.objection])
        if outcome.record.kind in CLAIM_KINDS:
            claimed[outcome.record.entity_id] = index
        if outcome.record.observation.supersedes:
            faults += located(index, _overruled_update_faults(outcome))
    for entity_id, index in claimed.items():
        entity = workspace.entity(entity_id)
        if entity.schema.required and (found := list(_required_field_faults(entity))):
            faults += located(index, found)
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
