"""Which entities are one.

Each entity points to at most one other, as its latest merge or unmerge says. Following the
pointers ends at the *survivor*. Two peers can merge a pair in opposite directions, and such a
cycle survives as its lowest ID.
"""

from collections.abc import Iterable

from neotoma_server.core.names import type_of
from neotoma_server.core.records import Record


class Merges:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        """The records come in order of position."""
        self._deciding: dict[str, Record] = {}
        self._touched_at: dict[str, int] = {}
        self._involved: set[str | None] = set()
        for record in records:
            self.add(record)

    def add(self, record: Record) -> list[str]:
        """Returns the survivors that it affects: its entity's, then the one that it has left."""
        entity_id = record.entity_id
        self._involved |= {entity_id, record.target}
        left = self.target(entity_id)
        deciding = self._deciding.get(entity_id)
        is_valid = not record.target or type_of(record.target) == type_of(entity_id)
        if is_valid and (deciding is None or deciding.order < record.order):
            self._deciding[entity_id] = record
        affected = list(dict.fromkeys(map(self.survivor, (entity_id, left or entity_id))))
        self._touched_at |= dict.fromkeys(affected, record.position)
        return affected

    def involves(self, entity_id: str) -> bool:
        """Whether it has ever been merged, or merged into."""
        return entity_id in self._involved

    def deciding(self, entity_id: str) -> Record | None:
        return self._deciding.get(entity_id)

    def target(self, entity_id: str) -> str | None:
        return record.target if (record := self._deciding.get(entity_id)) else None

    def survivor(self, entity_id: str) -> str:
        path = {entity_id: 0}
        while target := self.target(entity_id):
            if target in path:
                return min(list(path)[path[target] :])
            entity_id, path[target] = target, len(path)
        return entity_id

    def merged_into(self, survivor_id: str) -> list[str]:
        pointing: dict[str | None, list[str]] = {}
        for entity_id in self._deciding.keys() - {survivor_id}:
            pointing.setdefault(self.target(entity_id), []).append(entity_id)
        members = [survivor_id]
        for member in members:
            members += pointing.get(member, [])
        return sorted(members[1:])

    def members_by_survivor(self) -> dict[str, list[str]]:
        """`merged_into`, for every survivor that has members."""
        members: dict[str, list[str]] = {}
        for entity_id in sorted(self._deciding):
            if (survivor_id := self.survivor(entity_id)) != entity_id:
                members.setdefault(survivor_id, []).append(entity_id)
        return members

    def touched_at(self, survivor_id: str) -> int:
        """The position of the last merge or unmerge that affected it."""
        return self._touched_at.get(survivor_id, 0)
