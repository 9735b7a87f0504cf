"""Judges bases, and says what a dependent still gives, at one moment and for one caller.

Nothing of this is stored. A basis goes stale by what happens to *its* entity, and finding the
dependents then would make a write's cost depend on who has cited what.

Each basis is looked into once, whoever cites it, and gives a `_Finding`. The verdict for one
dependent is that finding, less whatever the dependent has itself replaced.
"""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from neotoma.v1 import history_service_pb2 as pb
from neotoma.v1 import observation_pb2 as kinds
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.claims import Register, Stamp
from neotoma_server.core.fields import Assertion, FieldState
from neotoma_server.core.kinds import CLAIM_KINDS, DELETION_KINDS, LINK_KINDS, RETRACTION_KINDS
from neotoma_server.core.lineage import MAX_CHANGED_FIELD_BYTES, changed_parts, live_value, replaces
from neotoma_server.core.records import Record
from neotoma_server.core.reducer import assertions_of, stamp_of
from neotoma_server.core.replay import Retracted, retracted_by
from neotoma_server.core.values import NULL, agree, encode
from neotoma_server.read.past import Past
from neotoma_server.store import lineage, links, log
from neotoma_server.store.entities import StoredEntity, add_cell
from neotoma_server.store.history import Moment
from neotoma_server.store.packing import unpack_cell

# The survivors at a link's two ends, with its kind between them.
_Ends = tuple[str, str, str]

_STATUS_BY_CAUSE = {
    pb.BASIS_CAUSE_UNSPECIFIED: pb.BASIS_STATUS_HOLDS,
    pb.BASIS_CAUSE_RETRACTED: pb.BASIS_STATUS_WITHDRAWN,
    pb.BASIS_CAUSE_REVERTED: pb.BASIS_STATUS_WITHDRAWN,
    pb.BASIS_CAUSE_ERASED: pb.BASIS_STATUS_WITHDRAWN,
    pb.BASIS_CAUSE_CHANGED: pb.BASIS_STATUS_OUTDATED,
    pb.BASIS_CAUSE_UNLINKED: pb.BASIS_STATUS_OUTDATED,
    pb.BASIS_CAUSE_DELETED: pb.BASIS_STATUS_OUTDATED,
    pb.BASIS_CAUSE_UNDONE: pb.BASIS_STATUS_OUTDATED,
}


@dataclass(slots=True)
class _Finding:
    entity_id: str
    cause: pb.BasisCause.ValueType = pb.BASIS_CAUSE_UNSPECIFIED
    # The parts that have changed, by field or by a link's property.
    changed: dict[str, set[str]] = field(default_factory=dict)
    # By these a dependent is seen to replace a claim, or a link.
    stamp: Stamp | None = None
    ends: _Ends | None = None


class Bases:
    """It remembers the entities that it has read, so use one for a bounded number of records."""

    def __init__(self, past: Past) -> None:
        self._past, self._view = past, past.view
        self._is_present = past.moment == Moment(past.view.head.position)
        self._findings: dict[str, _Finding | None] = {}
        self._survivors: dict[str, StoredEntity | None] = {}

    def look_into(self, basis_ids: Iterable[str]) -> None:
        """Many at once take no more queries than one."""
        if not (wanted := set(basis_ids) - self._findings.keys()):
            return
        connection, space = self._view.connection, self._view.space
        self._findings |= dict.fromkeys(wanted)
        present = []
        found = lineage.cited(connection, space, wanted, self._view.caller.readable_types())
        for basis_id, cited in found.items():
            if cited.position > self._past.moment.position:
                continue
            if cited.has_body:
                present.append(cited)
            else:
                self._findings[basis_id] = _Finding(cited.entity_id, pb.BASIS_CAUSE_ERASED)
        self.load(end for cited in present for end in (cited.entity_id, cited.target or ""))
        # A basis may itself be a retraction, which goes by what has become of its target.
        targets = {*found, *(cited.target for cited in present if cited.target)}
        retractions = log.statements_about(connection, space, targets, RETRACTION_KINDS)
        retracted = retracted_by(filter(self._past.history.counts, retractions))
        for record in log.records_at(connection, space, [cited.position for cited in present]):
            if self._past.history.knows(record):
                self._findings[record.observation_id] = self._examine(record, retracted)

    def may_fail(self, basis_id: str) -> bool:
        """False if it holds, or is unknown, for every dependent. It must have been looked into."""
        finding = self._findings[basis_id]
        return bool(finding and finding.cause)

    def of(self, dependent: Record) -> list[pb.Basis]:
        basis_ids = dict.fromkeys(dependent.observation.based_on)
        self.look_into(basis_ids)
        return [self._verdict(basis_id, dependent) for basis_id in basis_ids]

    def load(self, entity_ids: Iterable[str]) -> None:
        if missing := set(entity_ids) - self._survivors.keys():
            self._survivors |= dict.fromkeys(missing) | self._past.survivors(missing)

    def survivor(self, entity_id: str) -> StoredEntity | None:
        self.load([entity_id])
        return self._survivors[entity_id]

    def survivor_id(self, entity_id: str) -> str:
        stored = self.survivor(entity_id)
        return stored.entity_id if stored else entity_id

    def live_values(self, record: Record) -> dict[str, Value]:
        """By field, what a snapshot shows that these facts or this correction gave."""
        stored = self.survivor(record.entity_id)
        if not (stored and stored.state.is_live):
            return {}
        assertions = self._assertions(record)
        fields = self._fields(stored, assertions)
        return {
            name: value
            for name, assertion in assertions.items()
            if (value := live_value(record.observation_id, assertion, fields.get(name))) is not None
        }

    def is_live_link(self, record: Record) -> bool:
        return (
            record.kind == kinds.OBSERVATION_KIND_LINK
            and all(map(self._is_live, (record.entity_id, record.to_entity_id)))
            and (deciding := self._deciding_link(self._ends(record))) is not None
            and deciding.position == record.position
        )

    def _verdict(self, basis_id: str, dependent: Record) -> pb.Basis:
        if (finding := self._findings[basis_id]) is None:
            return pb.Basis(observation_id=basis_id, status=pb.BASIS_STATUS_UNKNOWN)
        cause, changed = finding.cause, sorted(finding.changed)
        if finding.stamp and changed and self._is_claim_on(dependent, finding.entity_id):
            schema = self._past.schema_of(dependent.entity_id)
            stamp, own = stamp_of(dependent), self._assertions(dependent)
            changed = [
                name
                for name in changed
                if name not in own
                or not replaces(
                    stamp, own[name], finding.stamp, finding.changed[name], schema.strategy(name)
                )
            ]
        elif finding.ends and dependent.to_entity_id and self._ends(dependent) == finding.ends:
            cause, changed = pb.BASIS_CAUSE_UNSPECIFIED, []
        if cause == pb.BASIS_CAUSE_CHANGED and not changed:
            cause = pb.BASIS_CAUSE_UNSPECIFIED
        sizes = list(accumulate(len(name.encode()) for name in changed))
        return pb.Basis(
            observation_id=basis_id,
            status=_STATUS_BY_CAUSE[cause],
            cause=cause,
            entity_id=finding.entity_id,
            changed_fields=changed[: bisect_right(sizes, MAX_CHANGED_FIELD_BYTES)],
        )

    def _examine(self, record: Record, retracted: set[Retracted]) -> _Finding:
        finding = _Finding(self.survivor_id(record.entity_id))
        ends = filter(None, (record.entity_id, record.to_entity_id))
        if self._past.history.reverts.covering(record):
            finding.cause = pb.BASIS_CAUSE_REVERTED
        elif (record.entity_id, record.observation_id) in retracted:
            finding.cause = pb.BASIS_CAUSE_RETRACTED
        elif record.kind not in (*CLAIM_KINDS, *LINK_KINDS):
            if self._is_undone(record, retracted):
                finding.cause = pb.BASIS_CAUSE_UNDONE
        elif record.kind != kinds.OBSERVATION_KIND_UNLINK and not all(map(self._is_live, ends)):
            finding.cause = pb.BASIS_CAUSE_DELETED
        elif record.kind in LINK_KINDS:
            self._examine_link(record, finding)
        else:
            self._examine_claims(record, finding)
        if finding.changed:
            finding.cause = pb.BASIS_CAUSE_CHANGED
        return finding

    def _examine_claims(self, record: Record, finding: _Finding) -> None:
        stored, assertions = self.survivor(record.entity_id), self._assertions(record)
        assert stored
        fields = self._fields(stored, assertions)
        for name, assertion in assertions.items():
            if parts := changed_parts(assertion, fields.get(name)):
                finding.changed[name] = parts
        finding.stamp = stamp_of(record) if finding.changed else None

    def _examine_link(self, record: Record, finding: _Finding) -> None:
        finding.ends = self._ends(record)
        deciding = self._deciding_link(finding.ends)
        is_linked = deciding is not None and deciding.kind == kinds.OBSERVATION_KIND_LINK
        if record.kind == kinds.OBSERVATION_KIND_UNLINK:
            finding.cause = pb.BASIS_CAUSE_UNDONE if is_linked else pb.BASIS_CAUSE_UNSPECIFIED
        elif deciding is None or not is_linked:
            finding.cause = pb.BASIS_CAUSE_UNLINKED
        else:
            now = deciding.observation.link.properties
            for name, value in record.observation.link.properties.items():
                if not agree(encode(value), encode(now[name]) if name in now else NULL):
                    finding.changed[name] = set()

    def _is_undone(self, record: Record, retracted: set[Retracted]) -> bool:
        """Whether the opposite of a statement is now the case."""
        entity_id, target = record.entity_id, record.target or ""
        if record.kind in DELETION_KINDS:
            return self._is_live(entity_id) == (record.kind == kinds.OBSERVATION_KIND_DELETE)
        match record.kind:
            case kinds.OBSERVATION_KIND_MERGE:
                return self.survivor_id(entity_id) != self.survivor_id(target)
            case kinds.OBSERVATION_KIND_UNMERGE:
                return self.survivor_id(entity_id) != entity_id
            case kinds.OBSERVATION_KIND_RETRACT:
                return (entity_id, target) not in retracted
            case kinds.OBSERVATION_KIND_REINSTATE:
                return (entity_id, target) in retracted
        return False

    def _is_live(self, entity_id: str) -> bool:
        stored = self.survivor(entity_id)
        return bool(stored and stored.state.is_live)

    def _is_claim_on(self, record: Record, survivor_id: str) -> bool:
        return record.kind in CLAIM_KINDS and self.survivor_id(record.entity_id) == survivor_id

    def _assertions(self, record: Record) -> dict[str, Assertion]:
        return assertions_of(record.observation, self._past.schema_of(record.entity_id))

    def _fields(
        self, stored: StoredEntity, assertions: dict[str, Assertion]
    ) -> dict[str, FieldState]:
        """With as much of a large entity as the assertions mention."""
        if not stored.is_spilled:
            return stored.state.fields
        # In a copy, so that the cells of many large entities do not pile up.
        state = self._view.with_heads(StoredEntity(stored.entity_id, is_spilled=True), assertions)
        for name, head in state.fields.items():
            if not isinstance(head, Register):
                for key, packed in self._view.cells(stored.entity_id).parts(
                    name, assertions[name].parts
                ):
                    add_cell(state, key, unpack_cell(packed))
        return state.fields

    def _ends(self, link: Record) -> _Ends:
        return self.survivor_id(link.entity_id), link.link_kind, self.survivor_id(link.to_entity_id)

    def _deciding_link(self, ends: _Ends) -> Record | None:
        """The latest link or unlink between two survivors."""
        connection, space = self._view.connection, self._view.space
        if self._is_present:
            rows = sorted(links.between(connection, space, [ends]), key=lambda row: row.sort_order)
            return next(log.records_at(connection, space, [r.position for r in rows[-1:]]), None)
        near, far = self._members(ends[0]), self._members(ends[2])
        found = self._past.history.links_from(near)
        between = (r for r in found if r.link_kind == ends[1] and r.to_entity_id in far)
        return max(between, key=lambda record: record.order, default=None)

    def _members(self, survivor_id: str) -> set[str]:
        stored = self.survivor(survivor_id)
        return {survivor_id, *(stored.state.merged_ids if stored else ())}
