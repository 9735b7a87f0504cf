"""How entities, values and their writers are put into words.

An entry is one line. Whatever a writer chose, be it a value, a key or the name of a field, a source
or itself, goes through `quoted` or `named`. So it cannot end its line or its quotes, hide anything,
or pass for a heading, an attribution or a host's own markup. What a guest wrote comes after GUEST.

    contact_1a2b3c4d "Ada Lovelace": city "London", phone "555 0100" [crm, Dec 21]; …
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from os.path import commonprefix

from google.protobuf.timestamp_pb2 import Timestamp

from neotoma.v1.snapshot_pb2 import Provenance
from neotoma.v1.value_pb2 import Value
from neotoma.v1.write_pb2 import Writer
from neotoma_server.core.claims import Claim, Register, Stamp
from neotoma_server.core.fields import (
    HEAD,
    Element,
    FieldState,
    MapField,
    map_key_of,
    shown_claims,
    whole_value,
)
from neotoma_server.core.names import GUEST_PREFIX, is_entity_id
from neotoma_server.core.references import references_in
from neotoma_server.core.values import NULL, agree
from neotoma_server.read.past import Past
from neotoma_server.read.view import View
from neotoma_server.recall.pages import estimated_tokens
from neotoma_server.store.entities import StoredEntity, add_cell
from neotoma_server.store.history import Moment
from neotoma_server.store.packing import unpack_cell

GUEST = "GUEST "
NAMING_FIELDS = ("name", "title", "subject", "number")
# When an entity does not fit, these are the last of its fields to go.
_LEADING_FIELDS = ("value", "status", "due", "starts_at", "amount", "currency", "assignee")

_ID_DIGITS = 8
_TITLE_CHARACTERS = 80
_NAME_CHARACTERS = 40
_MAX_ELEMENTS = 12
_MAX_DISSENTERS = 3
_MAX_CELLS = 200
_PLAIN_NAME = re.compile(r"[a-z][A-Za-z0-9_.-]*")
_MINTED_KEY = re.compile(r"[0-9a-f-]{24}")
# The start of a tag, and what looks like the end of a quotation.
_MISLEADING = re.compile("<(?=[^ \\d=])|[\u201c-\u201f\u2033\u02ba\u02dd\u02ee\u301d-\u301f\uff02]")
_ESCAPES = {"\n": "\\n", "\t": "\\t", "\r": "\\r"}
# They are part of the spelling of Persian, of Indian scripts and of pictures.
_JOINERS = "\u200c\u200d"


def quoted(text: str, max_characters: int) -> str:
    """As a JSON string. A cut is marked outside the quotes."""
    shown = text[:max_characters].replace("\\", "\\\\").replace('"', '\\"')
    shown = _MISLEADING.sub(lambda found: _escaped(found[0]), shown)
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() or c in _JOINERS else _escaped(c) for c in shown)
    return f'"{shown}"' + "..." * (len(text) > max_characters)


def _escaped(character: str) -> str:
    units = character.encode("utf-16-be").hex(" ", 2).split()
    return _ESCAPES.get(character) or "".join(f"\\u{unit}" for unit in units)


def named(name: str) -> str:
    is_plain = len(name) <= _NAME_CHARACTERS and _PLAIN_NAME.fullmatch(name)
    return name if is_plain else quoted(name, _NAME_CHARACTERS)


def short_id(entity_id: str) -> str:
    return entity_id[: _ID_DIGITS - 32]


def is_guest(writer: Writer) -> bool:
    return writer.name.startswith(GUEST_PREFIX)


def is_running_text(view: View, entity_type: str) -> bool:
    """Such as a turn or a passage, which is quoted when it matches and is otherwise passed over."""
    return bool(view.catalog.schema(entity_type).message.sequence.text_field)


def title_of(stored: StoredEntity) -> tuple[str, str]:
    """The field that names the entity, and its text. Both are empty if none does."""
    for name in NAMING_FIELDS:
        value = stored.state.scalar(name)
        if value is not None and value.text.strip() and not is_entity_id(value.text):
            return name, value.text
    return "", ""


class Wording:
    """Keeps the entities that it has read, since one is often named in many entries."""

    def __init__(self, view: View, now: datetime, max_tokens: int) -> None:
        self.view = view
        self.present = Past(view, Moment(view.head.position))
        self.now = now
        # For an entry that was asked for, and for one among many.
        self.long_tokens = max(max_tokens // 3, min(max_tokens // 2, 120))
        self.short_tokens = min(self.long_tokens, max(90, max_tokens // 16))
        self._said: dict[str, str] = {}
        self._entities: dict[str, StoredEntity | None] = {}

    def load(self, entity_ids: Iterable[str]) -> list[StoredEntity]:
        """The survivors of those that exist and may be read, in order and once each."""
        wanted = list(entity_ids)
        missing = set(wanted) - self._entities.keys()
        found = self.view.survivors(missing) if missing else {}
        for entity_id in sorted(missing):
            stored = found.get(entity_id)
            self._entities[entity_id] = stored and self._with_first_cells(stored)
        loaded = filter(None, map(self._entities.get, wanted))
        return list({stored.entity_id: stored for stored in loaded}.values())

    def live(self, entity_ids: Iterable[str]) -> list[StoredEntity]:
        return [stored for stored in self.load(entity_ids) if stored.state.is_live]

    def load_mentioned(self, entities: Iterable[StoredEntity]) -> None:
        """One query, for the titles of all that they refer to."""
        self.load(
            reference.entity_id
            for stored in entities
            for name, field in stored.state.fields.items()
            for reference in islice(
                references_in(name, whole_value(field), self.view.schema_of(stored.entity_id)),
                _MAX_ELEMENTS,
            )
        )

    def _with_first_cells(self, stored: StoredEntity) -> StoredEntity:
        """Of a large entity, more than any entry has room for."""
        if stored.is_spilled and not stored.state.fields:
            schema = self.view.schema_of(stored.entity_id)
            declared = islice(sorted(schema.fields), _MAX_CELLS)
            self.view.with_heads(stored, {*NAMING_FIELDS, *_LEADING_FIELDS, *declared})
            for key, packed in islice(self.view.cells(stored.entity_id).in_order(), _MAX_CELLS):
                add_cell(stored.state, key, unpack_cell(packed))
        return stored

    def label(self, stored: StoredEntity) -> str:
        """Its short ID and its title."""
        field, title = title_of(stored)
        words = [short_id(stored.entity_id)]
        if field:
            mark = self.mark(stored.state.fields[field].winner.stamp)
            words.append(mark + quoted(title, _TITLE_CHARACTERS))
        elif (key := next(iter(stored.state.keys), "")) and not _MINTED_KEY.search(key):
            words.append(GUEST * bool(stored.state.submitted_ids) + quoted(key, _NAME_CHARACTERS))
        if stored.state.is_deleted:
            words.append("(deleted)")
        return " ".join(words)

    def mention(self, entity_id: str) -> str:
        found = self.load([entity_id])
        return self.label(found[0]) if found else short_id(entity_id)

    def entity(
        self,
        stored: StoredEntity,
        max_tokens: int,
        *,
        only: Collection[str] | None = None,
        without: Collection[str] = (),
        first: Collection[str] = (),
    ) -> str:
        """Its label, and as many values as fit, gathered under those who gave them."""
        title_field, title = title_of(stored)
        fields = {
            name: field
            for name, field in stored.state.fields.items()
            if field.in_conflict
            or (
                (only is None or name in only)
                and name not in without
                and field.winner.value != NULL
                and (name != title_field or len(title) > _TITLE_CHARACTERS)
            )
        }
        label = self.label(stored)
        room = max_tokens - estimated_tokens(label)
        groups: dict[str, list[str]] = defaultdict(list)
        left_out = 0
        for name in sorted(fields, key=lambda name: _urgency(name, fields[name], first)):
            if room < 0:
                left_out += 1
                continue
            said = self.said(fields[name].winner.stamp)
            characters = max(min(room, max_tokens // 2) * 3, 30)
            part = f"{named(name)} {self.field(fields[name], characters)}"
            if fields[name].in_conflict:
                part, said = f"{part} {said} {self._dissent(fields[name], characters // 2)}", ""
            cost = estimated_tokens(f"{part}, " + said * (said not in groups))
            if cost <= room:
                groups[said].append(part)
                room -= cost
            else:
                left_out += 1
        if title_field and title_field not in fields and only is None:
            said = self.said(stored.state.fields[title_field].winner.stamp)
            label += f" {said}" * (said not in groups)
        parts = [
            f"{', '.join(each)} {said}" if said else "; ".join(each)
            for said, each in groups.items()
        ]
        if stored.is_spilled or left_out:
            parts.append("+more: get it" if stored.is_spilled else f"+{left_out} more: get it")
        return f"{label}: {'; '.join(parts)}" if parts else label

    def field(self, field: FieldState, max_characters: int) -> str:
        if isinstance(field, Register) or not field.parts:
            return self.claim(field.winner, max_characters)
        cells: Mapping[str, Register | Element] = field.parts
        winners = [
            (part, winner)
            for part, cell in sorted(cells.items())
            if (winner := next(shown_claims(field, cell), None)) and winner.value != NULL
        ]
        shown = (
            _key(field, part) + self.claim(winner, max_characters // 2) for part, winner in winners
        )
        return _listed(shown, len(winners), max_characters)

    def claim(self, claim: Claim, max_characters: int) -> str:
        return self.mark(claim.stamp) + self.value(Value.FromString(claim.value), max_characters)

    def contrast(self, old: Claim, new: Claim, max_characters: int) -> list[str]:
        """Long texts are both given from a little before they part, or they would read the same."""
        texts = [Value.FromString(claim.value).text for claim in (old, new)]
        start = len(commonprefix(texts)) - max_characters // 4  # noqa: RUF071 - no paths
        if start <= 0 or max(map(len, texts)) <= max_characters:
            return [self.claim(claim, max_characters) for claim in (old, new)]
        return [
            f"...{self.mark(claim.stamp)}{quoted(text[start:], max_characters)}"
            for claim, text in zip((old, new), texts, strict=True)
        ]

    def value(self, value: Value, max_characters: int) -> str:
        match value.WhichOneof("kind"):
            case "text" if not is_entity_id(value.text):
                return quoted(value.text, max_characters)
            case "text" | "reference":
                return self.mention(value.text or value.reference)
            case "integer" | "double" | "decimal" | "date" as kind:
                return str(getattr(value, kind))
            case "boolean":
                return str(value.boolean).lower()
            case "timestamp":
                return self.local(value.timestamp).replace(tzinfo=None).isoformat(" ", "minutes")
            case "list":
                shown = (self.value(each, max_characters // 2) for each in value.list.values)
                return _listed(shown, len(value.list.values), max_characters)
            case "map":
                entries = value.map.entries
                shown = (
                    f"{named(key)}: {self.value(entries[key], max_characters // 2)}"
                    for key in sorted(entries)
                )
                return _listed(shown, len(entries), max_characters)
        return "none"

    def _dissent(self, field: FieldState, max_characters: int) -> str:
        cells: dict[str, FieldState | Element] = {HEAD: field}
        if isinstance(field, MapField):
            cells = {part: cell for part, cell in sorted(field.parts.items()) if cell.in_conflict}
        rivals = [
            (part, claim)
            for part, cell in cells.items()
            for claims in [list(shown_claims(field, cell))]
            for claim in claims
            if not agree(claim.value, claims[0].value)
        ]
        shown = [
            f"{_key(field, part)}{self.claim(claim, max_characters)} {self.said(claim.stamp)}"
            for part, claim in rivals[:_MAX_DISSENTERS]
        ]
        shown += [f"{len(rivals) - len(shown)} more"] * (len(rivals) > len(shown))
        return f"CONFLICTS with {' and '.join(shown) or 'another claim'}"

    def said(self, stamp: Stamp) -> str:
        if stamp.observation_id not in self._said:
            provenance = Provenance.FromString(stamp.provenance)
            self._said[stamp.observation_id] = self.attribution(provenance)
        return self._said[stamp.observation_id]

    def attribution(self, provenance: Provenance) -> str:
        source = f" from {named(provenance.source.name)}" * bool(provenance.source.name)
        return f"[{self.writer(provenance.writer)}{source}, {self.day(provenance.observed_at)}]"

    def writer(self, writer: Writer) -> str:
        """A name is only as good as the instance that vouches for it."""
        name = named(writer.name)
        if is_guest(writer):
            name = GUEST + quoted(writer.name.removeprefix(GUEST_PREFIX), _NAME_CHARACTERS)
        is_foreign = writer.origin not in ("", self.view.instance.instance_id)
        return f"{name}@{writer.origin[:_ID_DIGITS]}" if is_foreign else name

    def day(self, time: Timestamp) -> str:
        day, today = self.local(time).date(), self.now.date()
        if day == today:
            return "today"
        if day == today - timedelta(days=1):
            return "yesterday"
        return f"{day:%b} {day.day}" if day.year == today.year else day.isoformat()

    def local(self, time: Timestamp) -> datetime:
        moment = time.ToDatetime(UTC)
        with suppress(OverflowError):  # The first and the last day have no room for a zone.
            moment = moment.astimezone(self.now.tzinfo)
        return moment

    def mark(self, stamp: Stamp) -> str:
        return GUEST * is_guest(Provenance.FromString(stamp.provenance).writer)


def _urgency(name: str, field: FieldState, first: Collection[str]) -> tuple[int, int, str]:
    if field.in_conflict or name in first:
        return 0, 0, name
    if name in _LEADING_FIELDS:
        return 1, _LEADING_FIELDS.index(name), name
    # Long texts come last, and take what room is left.
    return 2, len(field.winner.value) // _TITLE_CHARACTERS, name


def _key(field: FieldState, part: str) -> str:
    return f"{named(map_key_of(part))}: " if isinstance(field, MapField) and part != HEAD else ""


def _listed(elements: Iterator[str], count: int, max_characters: int) -> str:
    shown: list[str] = []
    while max_characters > 0 and len(shown) < min(count, _MAX_ELEMENTS):
        shown.append(next(elements))
        max_characters -= len(shown[-1])
    shown += [f"+{count - len(shown)} more"] * (count > len(shown))
    return f"({', '.join(shown)})"
