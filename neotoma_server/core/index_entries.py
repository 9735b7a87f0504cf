"""What an entity can be found by.

Entries derive from current state alone. A write stores the difference between an entity's
entries before and after it, so every index follows corrections, merges and deletes for free.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from neotoma.v1.value_pb2 import Value
from neotoma_server.core.claims import Register
from neotoma_server.core.conversations import ADDRESSING_FIELDS
from neotoma_server.core.fields import MapField, SetField, whole_value
from neotoma_server.core.identity import entity_ids_by_rules
from neotoma_server.core.names import is_entity_id
from neotoma_server.core.queries import COLLECTION_FAMILIES, SORT_KEY_CHARACTERS, sort_key
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.references import REFERRING_TAGS, references_in
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import NULL, TEXT_FAMILY, comparable

# Keyed by the entity ID that a satisfied identity rule would give.
IDENTIFIERS = "identifier"
# The detail of a guest's identifier. No reference by text can mean it, or a guest could take over
# a link, or break it, by claiming a name.
SUBMITTED = "submitted"
# Keyed by `Reference.key`, with any text as the detail.
REFERENCES = "reference"
# Keyed by a time's comparable text.
TIMELINE = "timeline"


class Entry(NamedTuple):
    index_name: str
    key: str
    field: str = ""
    detail: str = ""


def timeline_of(entity_type: str) -> str:
    return f"{TIMELINE} {entity_type}"


def messages_index(entity_id: str) -> str:
    """The messages in a conversation, or to a participant, keyed by their order."""
    return f"messages {entity_id}"


def values_index(entity_type: str, field: str) -> str:
    """Keyed by the sort key of the field's value."""
    return f"value {entity_type} {field}"


def elements_index(entity_type: str, field: str) -> str:
    """Keyed by the sort key of each element of the field's list, or each key of its map."""
    return f"element {entity_type} {field}"


def absences_index(entity_type: str, field: str) -> str:
    """The entities in which the field is absent or cleared, all under the empty key."""
    return f"absent {entity_type} {field}"


def absences_of(
    state: EntityState, schema: TypeSchema, among: Collection[str] | None = None
) -> set[Entry]:
    """Among the fields whose heads are at hand, if they are not all."""
    if not (schema.indexed and state.is_live):
        return set()
    return {
        Entry(absences_index(schema.entity_type, name), "")
        for name in schema.indexed
        if among is None or name in among
        if name not in state.fields or state.fields[name].winner.value == NULL
    }


def identifiers_of(state: EntityState, schema: TypeSchema) -> list[str]:
    if not schema.identity_rules:
        return []
    return list(entity_ids_by_rules(schema.entity_type, schema.identity_rules, state.scalar))


def entries_of(state: EntityState, schema: TypeSchema) -> set[Entry]:
    """The entries of as much of the state as is at hand."""
    if not state.is_live:
        return set()
    entries, declared = set(), schema.fields_with_entries
    for identifier in identifiers_of(state, schema):
        detail = SUBMITTED if state.is_only_submitted else ""
        entries.add(Entry(IDENTIFIERS, identifier, "", detail))
    for name, field in state.fields.items():
        is_plain = isinstance(field, Register) and not field.winner.value.startswith(REFERRING_TAGS)
        if name in declared or not is_plain:
            entries.update(_field_entries(name, whole_value(field), schema))
    if state.sending:
        entries.update(
            [
                Entry(messages_index(entry.key), state.sending.sort_key)
                for entry in entries
                if entry.index_name == REFERENCES and entry.field in ADDRESSING_FIELDS
            ]
        )
    return entries


def _field_entries(name: str, value: Value, schema: TypeSchema) -> Iterator[Entry]:
    entity_type = schema.entity_type
    for reference in references_in(name, value, schema):
        yield Entry(REFERENCES, reference.key, name, reference.text)
    if name in schema.dated:
        for time in times_in(value):
            yield Entry(TIMELINE, time, name)
            yield Entry(timeline_of(entity_type), time, name)
    if name in schema.indexed and value.SerializeToString() != NULL:
        yield Entry(values_index(entity_type, name), sort_key(comparable(value)))
        members = [*map(comparable, value.list.values)]
        for member in members or [TEXT_FAMILY + key for key in value.map.entries]:
            yield Entry(elements_index(entity_type, name), sort_key(member))


def with_other_spellings(name: str, parts: Collection[str], schema: TypeSchema) -> set[str]:
    """An ID as text and as a reference give one entry, so they must be at hand together."""
    ids = [part[1:] for part in parts if name in schema.reference_types and is_entity_id(part[1:])]
    spellings = (value for each in ids for value in (Value(text=each), Value(reference=each)))
    return {*parts, *map(comparable, spellings)}


def prefixes_indexed_alike(
    name: str, field: SetField | MapField, claimed: Mapping[str, bytes | None], schema: TypeSchema
) -> Iterator[str]:
    """How the parts begin that may give an entry which these claims could take away.

    An entry stays for as long as any part gives it. To add one takes no other part.
    """
    for part, value in claimed.items():
        if (shown := field.shown(part)) is None or shown == value:
            continue
        is_dated = isinstance(field, MapField) and name in schema.dated
        if is_dated and any(times_in(Value.FromString(shown))):
            yield ""
        elif name in schema.indexed and value in (None, NULL):
            if part.startswith(COLLECTION_FAMILIES):
                yield part[0]
            elif len(part) >= SORT_KEY_CHARACTERS:
                yield part[: SORT_KEY_CHARACTERS - 1]  # A long element goes on with its hash.


def times_in(value: Value) -> Iterator[str]:
    for time in (value, *value.list.values, *value.map.entries.values()):
        if time.WhichOneof("kind") in ("date", "timestamp"):
            yield comparable(time)


def indexes_alike(schema: TypeSchema, other: TypeSchema) -> bool:
    return (
        set(schema.identity_rules) == set(other.identity_rules)
        and schema.indexed == other.indexed
        and schema.dated == other.dated
        and schema.reference_types == other.reference_types
    )
