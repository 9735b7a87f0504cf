"""What one peer may be shown of the log, beyond what its grant says of types, kinds and origins.

`Audience` starts from everything, and takes away. Withholding another origin's writes is not enough
to keep two satellites apart, since this instance's own agents write *about* them: an answer, a
status, a note. So whatever is on an entity that a withheld origin began is withheld too, as is
whatever refers by ID to such an entity, or is on an entity whose first observation does. A split
copies an observation under this instance's origin, so the copy goes only where the original may.

A participant is only a name, which any satellite may be the first to use. So referring to one
withholds nothing that is about the peer's own entities, such as the answer to its guest.

`OwnAudience`, for a grant with `own_only`, starts from nothing, and adds. An entity is *open* to
the peer if the peer began it, if it is the thread about one that it began or a message in an open
thread, or if the grant shares it. An observation passes if its entity is open, and it brings along
nothing that is not: no internal field, no closed entity's ID, no copy of what is withheld.

Both judge an observation by what came before it, so a peer that syncs late gets what one that was
live did.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial
from typing import Any

from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.schema_pb2 import SchemaPatch
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.conversations import CONVERSATION, MESSAGE, PARTICIPANT
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.identity import entity_id_by_key
from neotoma_server.core.kinds import LINK_KINDS, REVERT_KINDS, types_of
from neotoma_server.core.names import is_entity_id, type_of
from neotoma_server.core.records import Record, facts_of
from neotoma_server.store import Connection, beginnings, log
from neotoma_server.store.beginnings import Trace
from neotoma_server.store.writes import StoredWrite

# Such as a note on a message in a conversation about a submission.
_MAX_REFERENCE_STEPS = 4
# A copy of a copy is followed back this far, and withheld if that does not reach the original.
_MAX_SPLITS = 16


def audience_of(connection: Connection, space: str, grant: PeerGrant) -> "Audience":
    """It remembers what it has read, so it serves one transaction."""
    return (OwnAudience if grant.peer.own_only else Audience)(connection, space, grant)


class Audience:
    def __init__(self, connection: Connection, space: str, grant: PeerGrant) -> None:
        self._connection = connection
        self._space = space
        self._peer_id = grant.peer_id
        self._flow = grant.outgoing
        self._trace = cache(partial(beginnings.trace_of, connection, space))
        # Each entity's first observation here: its origin, and what it names.
        self._beginnings: dict[str, tuple[str, set[str]]] = {}

    def bodies(self, write: StoredWrite) -> dict[int, bytes]:
        """The observations that the peer may have, by index."""
        origin = write.row.origin
        if not self._flow.allows_origin(origin):
            return {}
        rows = [row for row in write.observations if not self._lack(write, row)]
        if origin != self._peer_id:
            rows = self._shown(write, rows)
        return {row.write_index: write.body(row) for row in rows}

    def _lack(self, write: StoredWrite, row: Any) -> str:
        far_end = row.target if row.kind in LINK_KINDS else ""
        types = [row.entity_type] if row.entity_type else types_of(write.record(row).observation)
        return self._flow.lack(types, row.kind, far_end)

    def _shown(self, write: StoredWrite, rows: list[Any]) -> list[Any]:
        if self._flow.origins is None:
            return rows
        records = list(map(write.record, rows))
        named = [_named_by(r.observation, r.entity_id, r.target) for r in records]
        reached = self._reached(set().union(*named))
        return [
            row
            for row, record, names in zip(rows, records, named, strict=True)
            if not self._hides(record, names, reached)
        ]

    def may_see(self, record: Record) -> bool:
        """Whether the peer may have the observation, and so the source that it cites."""
        named = _named_by(record.observation, record.entity_id, record.target)
        return self._is_granted(record) and not self._hides(record, named, self._reached(named))

    def _is_granted(self, record: Record) -> bool:
        lack = self._flow.lack(types_of(record.observation), record.kind, record.to_entity_id)
        return not lack and self._flow.allows_origin(record.write.writer.origin)

    def withheld(self, entity_ids: Collection[str]) -> set[str]:
        """Those of the entities that the peer must hear nothing about."""
        if self._flow.origins is None:
            return set()
        return {
            entity_id
            for entity_id, group in self._reached(entity_ids).items()
            if self._has_foreign(group)
        }

    def has_whole(self, entity_id: str) -> bool:
        """Whether the entity, which is not withheld, can be compared with the peer's."""
        return True

    def _hides(self, record: Record, named: set[str], reached: dict[str, set[str]]) -> bool:
        everything = set().union(*(reached[other] for other in named))
        return (
            self._has_foreign(reached.get(record.entity_id, set()))
            or self._has_foreign(everything)
            or not all(each and not self._is_foreign(each) for each in self._originals(record))
        )

    def _originals(self, record: Record | None) -> Iterator[Trace | None]:
        """What the observation restates, what that does, and so on. None is one not found."""
        for _ in range(_MAX_SPLITS):
            if not record or not (restated := facts_of(record.observation).restates):
                return
            yield (original := self._trace(restated))
            record = original.record if original else None
        yield None

    def _is_foreign(self, trace: Trace) -> bool:
        """Whether it is a withheld origin's, or about what one began."""
        return trace.origin != self._peer_id and (
            not self._flow.allows_origin(trace.origin)
            or bool(Audience.withheld(self, [trace.entity_id]))
        )

    def _has_foreign(self, group: set[str]) -> bool:
        things = {entity_id for entity_id in group if type_of(entity_id) != PARTICIPANT}
        is_its_own = any(self._beginnings[thing][0] == self._peer_id for thing in things)
        origins = (
            self._beginnings[entity_id][0] for entity_id in (things if is_its_own else group)
        )
        return not all(self._flow.allows_origin(origin) for origin in origins if origin)

    def _reached(self, entity_ids: Collection[str]) -> dict[str, set[str]]:
        reached = {entity_id: {entity_id} for entity_id in entity_ids}
        for _ in range(_MAX_REFERENCE_STEPS):
            self._load(set().union(*reached.values()))
            if all(self._beginnings[e][1] <= group for group in reached.values() for e in group):
                break
            for group in reached.values():
                group.update(*[self._beginnings[entity_id][1] for entity_id in group])
        self._load(set().union(*reached.values()))
        return reached

    def _load(self, entity_ids: set[str]) -> None:
        missing = entity_ids - self._beginnings.keys()
        self._beginnings |= dict.fromkeys(missing, ("", set()))
        for record in log.first_records(self._connection, self._space, missing):
            origin, named = record.write.writer.origin, _named_by(record.observation)
            for original in filter(None, self._originals(record)):
                if self._flow.allows_origin(origin):
                    origin = original.origin
                    named.add(original.entity_id)
            # What the peer has said itself, it knows.
            self._beginnings[record.entity_id] = origin, set() if origin == self._peer_id else named


class OwnAudience(Audience):
    def __init__(self, connection: Connection, space: str, grant: PeerGrant) -> None:
        super().__init__(connection, space, grant)
        self._internal = frozenset(grant.peer.internal_fields)
        self._shared = frozenset(grant.peer.shared)
        self._beginning = cache(partial(beginnings.beginning, connection, space))
        self._merges = cache(
            lambda entity_id: log.merge_records(connection, space, [entity_id], log.END_OF_ANY_LOG)
        )

    def _shown(self, write: StoredWrite, rows: list[Any]) -> list[Any]:
        return [row for row in rows if not write.is_erased(row) and self._passes(write.record(row))]

    def _passes(self, record: Record) -> bool:
        """Erasures and reverts hold no text, and must reach whatever the peer was ever sent."""
        observation = record.observation
        if observation.HasField("erase"):
            first = self._beginning(record.entity_id) if record.entity_id else None
            is_anothers = first and not self._flow.allows_origin(first.origin)
            return not is_anothers or bool(self._named_by_peer([record.entity_id]))
        if record.kind in REVERT_KINDS:
            origin = observation.revert.selector.origin
            return not origin or self._flow.allows_origin(origin)
        return self.may_see(record)

    def may_see(self, record: Record) -> bool:
        if not self._is_granted(record):
            return False
        if record.write.writer.origin == self._peer_id:
            return True
        observation = record.observation
        if observation.HasField("schema"):
            return self._internal.isdisjoint(_fields_in(observation.schema))
        if retracted := observation.retract.observation_id or observation.reinstate.observation_id:
            target = self._trace(retracted)
            return bool(target and self._may_see_claim(target) and self._is_fit(record))
        return self._is_fit(record) and self._are_originals_fit(record)

    def _may_see_claim(self, trace: Trace) -> bool:
        return self._is_trace_fit(trace) and self._are_originals_fit(trace.record)

    def _are_originals_fit(self, record: Record | None) -> bool:
        return all(each and self._is_trace_fit(each) for each in self._originals(record))

    def _is_trace_fit(self, trace: Trace) -> bool:
        if trace.origin == self._peer_id:
            return True
        if not self._flow.allows_origin(trace.origin):
            return False
        return self._is_fit(trace.record) if trace.record else self._is_open(trace.entity_id)

    def _is_fit(self, record: Record) -> bool:
        """Whether it is on an open entity, and brings along nothing that is not."""
        observation, entity_id = record.observation, record.entity_id
        facts = facts_of(observation)
        first = self._beginning(entity_id) if entity_id else None
        if not first or record.position < first.position or not self._is_open(entity_id):
            return False
        if self._internal & {*facts.fields, *facts.removals, *observation.link.properties}:
            return False
        # What is said of one member of a merge is said of them all.
        named = _named_by(observation, record.target) | self._joined(entity_id, record.position)
        if not all(type_of(other) == PARTICIPANT or self._is_open(other) for other in named):
            return False
        if any(
            basis and self._is_foreign(basis) for basis in map(self._trace, observation.based_on)
        ):
            return False
        return not self._adopts_foreign_value(record)

    def _adopts_foreign_value(self, record: Record) -> bool:
        """As settling a conflict in another satellite's favour does."""
        fields = facts_of(record.observation).fields
        for trace in map(self._trace, record.observation.supersedes):
            if trace and trace.record and self._is_foreign(trace):
                theirs = facts_of(trace.record.observation).fields
                if any(name in theirs and theirs[name] == fields[name] for name in fields):
                    return True
        return False

    def _joined(self, entity_id: str, position: int) -> set[str]:
        """The entities that were one with this, just before the position."""
        earlier = [merge for merge in self._merges(entity_id) if merge.position < position]
        latest = {m.entity_id: m.target for m in sorted(earlier, key=lambda m: m.order)}
        pairs = [{member, target} for member, target in latest.items() if target]
        joined = {entity_id}
        while more := [pair for pair in pairs if len(pair & joined) == 1]:
            joined.update(*more)
        return joined

    def _is_open(self, entity_id: str) -> bool:
        if self._is_its_own(entity_id):
            return True
        if self._shared & {entity_id, type_of(entity_id)}:
            return bool(self._beginning(entity_id)) and not Audience.withheld(self, [entity_id])
        thread = self._thread_of(entity_id)
        return type_of(thread) == CONVERSATION and self._is_open(thread)

    def _is_its_own(self, entity_id: str, steps: int = _MAX_REFERENCE_STEPS) -> bool:
        first = self._beginning(entity_id)
        if not first or not steps or type_of(entity_id) == PARTICIPANT:
            return False
        # The thread about an entity goes with the entity, whoever spoke in it first.
        subject = first.record.observation.key if first.record else ""
        if is_entity_id(subject) and entity_id == entity_id_by_key(CONVERSATION, subject):
            return self._is_its_own(subject, steps - 1)
        # What a split moves to a new entity is still the peer's.
        root = (
            first if first.origin == self._peer_id else [first, *self._originals(first.record)][-1]
        )
        return root is not None and root.origin == self._peer_id

    def _thread_of(self, entity_id: str) -> str:
        """The conversation that a message was sent to, unless a withheld origin sent it."""
        first = self._beginning(entity_id) if type_of(entity_id) == MESSAGE else None
        if not first or not first.record or not self._flow.allows_origin(first.origin):
            return ""
        return first.record.observation.facts.fields.get("conversation", Value()).reference

    def _named_by_peer(self, entity_ids: Collection[str]) -> set[str]:
        return beginnings.named_by_origin(self._connection, self._space, entity_ids, self._peer_id)

    def withheld(self, entity_ids: Collection[str]) -> set[str]:
        unknown = set(entity_ids) - self._named_by_peer(entity_ids)
        return {entity_id for entity_id in unknown if not self._has_beginning(entity_id)}

    def _has_beginning(self, entity_id: str) -> bool:
        first = self._beginning(entity_id)
        return bool(first and first.record and self.may_see(first.record))

    def has_whole(self, entity_id: str) -> bool:
        members = sorted(self._joined(entity_id, log.END_OF_ANY_LOG))
        history = log.records(self._connection, self._space, log.Filter(entity_ids=members))
        return all(
            self._passes(record) and self._flow.allows_origin(record.write.writer.origin)
            for record in history
        )


def _fields_in(patch: SchemaPatch) -> set[str]:
    in_rules = (name for rule in patch.identity_rules for name in rule.fields)
    in_sequence = (value for _, value in patch.sequence.ListFields() if isinstance(value, str))
    return {*patch.fields, *in_rules, *in_sequence}


def _named_by(observation: Observation, *ends: str | None) -> set[str]:
    facts = facts_of(observation)
    removed = (value for removal in facts.removals.values() for value in removal.values)
    values = (*facts.fields.values(), *removed, *observation.link.properties.values())
    return set(filter(is_entity_id, [*filter(None, ends), *_texts_in(values)]))


def _texts_in(values: Iterable[Value]) -> Iterator[str]:
    for value in values:
        match value.WhichOneof("kind"):
            case "reference" | "text":
                yield value.reference or value.text
            case "list":
                yield from _texts_in(value.list.values)
            case "map":
                yield from _texts_in(value.map.entries.values())
