"""What one peer may be shown of the log.

Withholding another origin's writes is not enough to keep two satellites apart, since this
instance's own agents write *about* them: an answer, a status, a note. So whatever is on an entity
that a withheld origin began is withheld too, as is whatever refers by ID to such an entity, or is
on an entity whose first observation does.

A participant is only a name, which any satellite may be the first to use. So referring to one
withholds nothing that is about the peer's own entities, such as the answer to its guest.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from sqlalchemy import Connection

from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.conversations import PARTICIPANT
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.names import is_entity_id, type_of
from neotoma_server.core.records import LINK_KINDS, Record, facts_of
from neotoma_server.store import log
from neotoma_server.store.stored_writes import StoredWrite

# Such as a note on a message in a conversation about a submission.
_MAX_REFERENCE_STEPS = 4


class Audience:
    def __init__(self, connection: Connection, space: str, grant: PeerGrant) -> None:
        self._connection = connection
        self._space = space
        self._peer_id = grant.peer_id
        self._flow = grant.outgoing
        # Each entity's first observation here: its origin, and what it names.
        self._beginnings: dict[str, tuple[str, set[str]]] = {}

    def bodies(self, write: StoredWrite) -> dict[int, bytes]:
        """The observations that the peer may have, by index."""
        origin = write.row.origin
        if not self._flow.allows_origin(origin):
            return {}
        rows = [row for row in write.observations if not self._lack(row)]
        bodies = {row.write_index: write.body(row) for row in rows}
        if self._flow.origins is None or origin == self._peer_id:
            return bodies
        named = {
            row.write_index: _named_by(
                Observation.FromString(bodies[row.write_index]), row.entity_id, row.target
            )
            for row in rows
        }
        reached = self._reached(set().union(*named.values()))
        return {
            row.write_index: bodies[row.write_index]
            for row in rows
            if not self._hides(row.entity_id, named[row.write_index], reached)
        }

    def _lack(self, row: Any) -> str:
        far_end = row.target if row.kind in LINK_KINDS else ""
        return self._flow.lack(row.entity_type, row.kind, far_end)

    def may_see(self, record: Record) -> bool:
        observation = record.observation
        named = _named_by(observation, record.entity_id, record.target)
        return (
            self._flow.allows_origin(record.write.writer.origin)
            and not self._flow.lack(observation.entity_type, record.kind, record.to_entity_id)
            and not self._hides(record.entity_id, named, self._reached(named))
        )

    def withheld(self, entity_ids: Collection[str]) -> set[str]:
        """Those of the entities that the peer must hear nothing about."""
        if self._flow.origins is None:
            return set()
        return {
            entity_id
            for entity_id, group in self._reached(entity_ids).items()
            if self._has_foreign(group)
        }

    def _hides(self, entity_id: str, named: set[str], reached: dict[str, set[str]]) -> bool:
        """Whether an observation on that entity, which names these, is withheld."""
        everything = set().union(*(reached[other] for other in named))
        return self._has_foreign(reached.get(entity_id, set())) or self._has_foreign(everything)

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
            origin = record.write.writer.origin
            # What the peer has said itself, it knows.
            named = set() if origin == self._peer_id else _named_by(record.observation)
            self._beginnings[record.entity_id] = (origin, named)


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
