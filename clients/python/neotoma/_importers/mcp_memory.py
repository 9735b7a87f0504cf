"""Imports the file of the MCP reference memory server: JSON Lines of entities and relations."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from neotoma import Draft, Fault, NeotomaError, facts, link
from neotoma._client.values import checked_text
from neotoma._importers.cells import storable
from neotoma._importers.files import Copy, Text
from neotoma._importers.formats import json_lines
from neotoma._importers.plans import ImportReport, Item, Load, Plan, fault_at, link_kind, type_name
from neotoma._protocol.errors import excerpt
from neotoma._protocol.identity import entity_id_by_key

# Of an entity that only relations name. Older versions of the server allowed those.
_UNKNOWN_TYPE = "unknown"
_TEXTS_BY_KIND = {"entity": ("name", "entityType"), "relation": ("from", "to", "relationType")}


def memory_text(file: Copy, encoding: str | None) -> Text | None:
    """None unless the file begins as a memory file does."""
    with suppress(NeotomaError, StopIteration):
        text = Text(file, encoding)
        _, first = next(json_lines(text))
        if isinstance(first, dict) and not {"entityType", "relationType"}.isdisjoint(first):
            return text
    return None


def import_memory(text: Text, load: Load, *, source: str | None, keep_file: bool) -> ImportReport:
    file = text.file
    graph = _Graph(text, source or file.name, file.source_id if keep_file else None)
    cited = file.as_attachment() if keep_file else {}
    report = load(Plan(name=file.name, items=graph.items(), cited=cited))
    notes = report.notes = [*text.notes, *report.notes]
    if graph.repeated:
        names = excerpt(", ".join(name for _, name in graph.repeated), 400)
        notes.append(f"Joined the observations of {names}, which have several lines.")
    if graph.types:
        notes.append(f"Types: {excerpt(', '.join(sorted(set(graph.types.values()))), 400)}")
    if graph.undefined:
        names = excerpt(", ".join(graph.undefined), 400)
        notes.append(f"Only relations name {names}, so they have the type {_UNKNOWN_TYPE}.")
    report.set_source(file.source_id if keep_file else None)
    return report


class _Graph:
    def __init__(self, text: Text, source: str, source_id: str | None) -> None:
        self._lines = partial(json_lines, text)
        self._source = source
        self._source_id = source_id
        # By name, which is all that a relation gives of its ends.
        self.types: dict[str, str] = {}
        self.undefined: list[str] = []
        # Of those that have several lines.
        self.repeated: dict[tuple[str, str], dict[str, Any]] = {}
        self._lines_to_come: Counter[tuple[str, str]] = Counter()

    def items(self) -> Iterator[Item]:
        sound = (record for _, record in self._lines() if not _problem(record))
        self._lines_to_come.update(_identity(each) for each in sound if each["type"] == "entity")
        for kind, drafts_of in (("entity", self._entity), ("relation", self._relation)):
            for number, record in self._lines():
                place = f"line {number}"
                if problem := _problem(record):
                    if kind == "entity":
                        yield place, [Fault(place, problem, "INVALID_FILE")]
                elif record["type"] == kind:
                    try:
                        for draft in drafts_of(record):
                            yield self._cited(place, draft)
                    except NeotomaError as error:
                        yield place, [fault_at(place, fault) for fault in error.faults]

    def _entity(self, record: dict[str, Any]) -> Iterator[Draft]:
        """An entity that has several lines is stored at the last, with what they all observe."""
        name, given_type = record["name"], record["entityType"]
        entity_type, _ = identity = _identity(record)
        fields = _without(record, "type", "entityType")
        if entity_type != given_type:
            fields["entity_type"] = given_type
        self.types.setdefault(name, entity_type)
        self._lines_to_come[identity] -= 1
        if self._lines_to_come[identity] or identity in self.repeated:
            fields = self.repeated[identity] = _joined(self.repeated.get(identity, {}), fields)
        if not self._lines_to_come[identity]:
            yield facts(entity_type, fields, key=name)

    def _relation(self, record: dict[str, Any]) -> Iterator[Draft]:
        ends = []
        for name in (checked_text(record[end], end) for end in ("from", "to")):
            if name not in self.types:
                self.types[name] = _UNKNOWN_TYPE
                self.undefined.append(name)
                yield facts(_UNKNOWN_TYPE, {"name": name}, key=name)
            ends.append(entity_id_by_key(self.types[name], name))
        kind = link_kind(record["relationType"])
        properties = _without(record, "type", *_TEXTS_BY_KIND["relation"])
        if kind != record["relationType"]:
            properties["relation_type"] = record["relationType"]
        yield link(ends[0], kind, ends[1], properties)

    def _cited(self, place: str, draft: Draft) -> Item:
        citation = draft.observation.source
        citation.name, citation.locator = checked_text(self._source, "--source"), place
        citation.source_id = self._source_id or ""
        return place, draft.observation


def _identity(record: dict[str, Any]) -> tuple[str, str]:
    given_type = record["entityType"]
    entity_type = type_name(given_type) if given_type.strip() else _UNKNOWN_TYPE
    return entity_type, unicodedata.normalize("NFC", record["name"])


def _joined(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    observed = [each.get("observations") or [] for each in (earlier, later)]
    first, second = (each if isinstance(each, list) else [each] for each in observed)
    return earlier | later | {"observations": first + [e for e in second if e not in first]}


def _problem(record: Any) -> str | None:
    if not isinstance(record, dict) or record.get("type") not in tuple(_TEXTS_BY_KIND):
        return 'Expected an object whose "type" is "entity" or "relation".'
    for key in _TEXTS_BY_KIND[record["type"]]:
        if not isinstance(record.get(key), str):
            return f'Expected text under "{key}".'
    return None


def _without(record: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: storable(value) for key, value in record.items() if key not in keys}
