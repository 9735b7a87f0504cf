"""What one peer may be shown of the log.

Withholding another origin's writes is not enough to keep two satellites apart, since this
instance's own agents write *about* them: an answer, a status, a note. So whatever is on an entity
that a withheld origin began is withheld too, as is whatever refers by ID to such an entity, or is
on an entity whose first observation does.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from sqlalchemy import Connection

from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.names import is_entity_id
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
        # Each entity's first observation here: whether its origin may pass, and what it names.
        self._beginnings: dict[str, tuple[bool, set[str]]] = {}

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
        withheld = self.withheld(set().union(*named.values()))
        return {index: body for index, body in bodies.items() if withheld.isdisjoint(named[index])}

    def _lack(self, row: Any) -> str:
        far_end = row.target if row.kind in LINK_KINDS else ""
        return self._flow.lack(row.entity_type, row.kind, far_end)

    def may_see(self, record: Record) -> bool:
        observation = record.observation
        return (
            self._flow.allows_origin(record.write.writer.origin)
            and not self._flow.lack(observation.entity_type, record.kind, record.to_entity_id)
            and not self.withheld(_named_by(observation, record.entity_id, record.target))
        )

    def withheld(self, entity_ids: Collection[str]) -> set[str]:
        """Those of the entities that the peer must hear nothing about."""
        if self._flow.origins is None:
            return set()
        reached = {entity_id: {entity_id} for entity_id in entity_ids}
        for _ in range(_MAX_REFERENCE_STEPS):
            self._load(set().union(*reached.values()))
            if all(self._beginnings[e][1] <= group for group in reached.values() for e in group):
                break
            for group in reached.values():
                group.update(*[self._beginnings[entity_id][1] for entity_id in group])
        self._load(set().union(*reached.values()))
        return {
            entity_id
            for entity_id, group in reached.items()
            if not all(self._beginnings[other][0] for other in group)
        }

    def _load(self, entity_ids: set[str]) -> None:
        missing = entity_ids - self._beginnings.keys()
        self._beginnings |= dict.fromkeys(missing, (True, set()))
        for record in log.first_records(self._connection, self._space, missing):
            origin = record.write.writer.origin
            # What the peer has said itself, it knows.
            named = set() if origin == self._peer_id else _named_by(record.observation)
            self._beginnings[record.entity_id] = (self._flow.allows_origin(origin), named)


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
