"""What lies within two links of some entities, as a tree.

Each step reads a bounded number of links and references for each entity, in a few queries for the
whole step. Of those, open work and recent changes come first, and the types take turns, so that a
company's many contacts do not hide its one invoice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from neotoma_server.core.fields import whole_value
from neotoma_server.core.names import type_of
from neotoma_server.core.references import Reference, keys_that_may_refer_to, references_in
from neotoma_server.read.identifiers import resolve_references
from neotoma_server.read.indexes import Indexes
from neotoma_server.recall.briefing import is_finished
from neotoma_server.recall.pages import Entry
from neotoma_server.recall.wording import Wording, is_running_text, named
from neotoma_server.store import entities, log
from neotoma_server.store import recall as reads
from neotoma_server.store.entities import StoredEntity
from neotoma_server.store.entries import Referrer

# For each entity, direction and name that it goes by.
_MOST_AT_FIRST_STEP = 40
_MOST_AT_SECOND_STEP = 8
_MOST_FOLLOWED = 16
_MOST_KEYS = 6
_MOST_TYPES = 24


class _Tie(NamedTuple):
    near_id: str
    kind: str
    far_id: str
    is_outgoing: bool
    # That of an explicit link. A reference has none.
    position: int = 0


class Neighbour(NamedTuple):
    stored: StoredEntity
    ties: list[_Tie]
    # The way to it: its subject's number, and its own among those of each step.
    place: tuple[int, ...]


class Neighbourhood:
    def __init__(self, wording: Wording, subjects: Sequence[StoredEntity]) -> None:
        self._wording = wording
        self._view = wording.view
        self._indexes = Indexes(wording.present)
        self._places: dict[str, tuple[int, ...]] = {
            each.entity_id: (number,) for number, each in enumerate(subjects)
        }
        self._has_several_subjects = len(subjects) > 1
        # Some entity has more links than were read.
        self.is_partial = False
        self.found = self._step(subjects, _MOST_AT_FIRST_STEP)
        followed = [each.stored for each in self.found[:_MOST_FOLLOWED]]
        self.is_partial |= len(followed) < len(self.found)
        self.found += self._step(followed, _MOST_AT_SECOND_STEP)

    def leave_out(self, entity_ids: set[str]) -> None:
        self.found = [each for each in self.found if each.stored.entity_id not in entity_ids]

    def entries(self) -> Iterator[Entry]:
        """A neighbour comes after the one that it was reached through."""
        wording, view = self._wording, self._view
        wording.load_mentioned(each.stored for each in self.found)
        positions = [tie.position for each in self.found for tie in each.ties if tie.position]
        links = {
            each.position: each for each in log.records_at(view.connection, view.space, positions)
        }
        for stored, ties, place in self.found:
            arrows = []
            for tie in ties[:3]:
                link = links.get(tie.position)
                kind = named(tie.kind) + (
                    f" {wording.attribution(link.provenance())}" if link else ""
                )
                arrows.append(f"-{kind}->" if tie.is_outgoing else f"<-{kind}-")
            start = "  " * (len(place) - 2)
            if self._has_several_subjects and not start:
                start = wording.mention(ties[0].near_id) + " "
            told = [
                tie.kind
                for tie in ties[:3]
                if not (tie.is_outgoing or tie.position) and stored.state.scalar(tie.kind)
            ]
            text = wording.entity(stored, wording.short_tokens, without=told)
            text = f"{start}{' '.join(arrows)} {text}"
            yield Entry(stored.entity_id, text, place)

    def _step(self, near: Sequence[StoredEntity], most: int) -> list[Neighbour]:
        ties = [*self._references_from(near, most), *self._references_to(near, most)]
        ties += self._links(near, most)
        by_far: dict[str, list[_Tie]] = defaultdict(list)
        for tie in sorted(set(ties), key=lambda tie: (self._places[tie.near_id], tie)):
            if tie.far_id not in self._places and not is_running_text(
                self._view, type_of(tie.far_id)
            ):
                by_far[tie.far_id].append(tie)
        found = []
        for number, stored in enumerate(_in_turn(self._wording.live(by_far))):
            near_id = by_far[stored.entity_id][0].near_id
            own = [tie for tie in by_far[stored.entity_id] if tie.near_id == near_id]
            found.append(Neighbour(stored, own, (*self._places[near_id], number)))
        self._places |= {each.stored.entity_id: each.place for each in found}
        return found

    def _references_from(self, near: Sequence[StoredEntity], most: int) -> Iterator[_Tie]:
        references = []
        for stored in near:
            schema = self._view.schema_of(stored.entity_id)
            own = [
                (stored.entity_id, name, reference)
                for name, field in sorted(stored.state.fields.items())
                for reference in references_in(name, whole_value(field), schema)
            ]
            references += own[:most]
            self.is_partial |= len(own) > most
        meant = resolve_references(self._indexes, {reference for *_, reference in references})
        for near_id, name, reference in references:
            if reference in meant:
                yield _Tie(near_id, name, meant[reference], is_outgoing=True)

    def _references_to(self, near: Sequence[StoredEntity], most: int) -> Iterator[_Tie]:
        view, near_ids = self._view, defaultdict(list)
        for stored in near:
            schema = view.schema_of(stored.entity_id)
            keys = keys_that_may_refer_to(stored.entity_id, stored.state, schema)
            self.is_partial |= len(keys) > _MOST_KEYS
            for key in [stored.entity_id, *sorted(keys - {stored.entity_id})][:_MOST_KEYS]:
                near_ids[key].append(stored.entity_id)
        rows = [
            (near_id, row, Reference(type_of(near_id), text=row.detail))
            for row in self._referrers(list(near_ids), most)
            for near_id in near_ids[row.key]
        ]
        # The same key covers texts that mean another entity, or several.
        meant = resolve_references(self._indexes, {text for _, row, text in rows if row.detail})
        for near_id, row, text in rows:
            if not row.detail or meant.get(text) == near_id:
                yield _Tie(near_id, row.field, row.entity_id, is_outgoing=False)

    def _referrers(self, keys: list[str], most: int) -> list[Referrer]:
        """They are in order of type, so a key that has too many is asked again for each type."""
        view = self._view
        found = reads.referrers(view.connection, view.space, list(map(reads.Probe, keys)), most + 1)
        crowded = [probe for probe, rows in found.items() if len(rows) > most]
        if crowded and most == _MOST_AT_FIRST_STEP:
            types = view.readable_among([]) or entities.entity_types(view.connection, view.space)
            probes = [
                reads.Probe(key, f"{name}_")
                for key, _ in crowded[:2]
                for name in types[:_MOST_TYPES]
            ]
            self.is_partial |= len(types) > _MOST_TYPES
            found = {probe: rows for probe, rows in found.items() if probe not in crowded[:2]}
            found |= reads.referrers(view.connection, view.space, probes, most + 1)
        readable = [
            [row for row in rows if view.may_read(row.entity_id)] for rows in found.values()
        ]
        self.is_partial |= any(len(rows) > most for rows in readable)
        return [row for rows in readable for row in rows]

    def _links(self, near: Sequence[StoredEntity], most: int) -> Iterator[_Tie]:
        view, near_ids = self._view, [stored.entity_id for stored in near]
        for number, rows in enumerate(
            reads.link_rows(view.connection, view.space, near_ids, most + 1)
        ):
            is_outgoing = number < len(near_ids)
            self.is_partial |= len(rows) > most
            # Merges can give several rows the same ends, and the latest decides.
            rows.sort(key=lambda row: row.sort_order)
            for (start, kind, end), row in {
                (r.from_survivor, r.kind, r.to_survivor): r for r in rows
            }.items():
                if row.is_linked:
                    near_id, far_id = (start, end) if is_outgoing else (end, start)
                    yield _Tie(near_id, kind, far_id, is_outgoing, row.position)


def _in_turn(found: Iterable[StoredEntity]) -> list[StoredEntity]:
    turns: Counter[str] = Counter()
    ranked: list[tuple[int, int, StoredEntity]] = []
    for stored in sorted(
        found, key=lambda each: (is_finished(each), -each.version, each.entity_id)
    ):
        turns[type_of(stored.entity_id)] += 1
        ranked.append((turns[type_of(stored.entity_id)], len(ranked), stored))
    return [stored for *_, stored in sorted(ranked)]
