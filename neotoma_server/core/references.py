"""References in fields, from which links derive.

A reference is an entity's ID, or text that identifies a live entity of the target type: the only
one, or else the one whose ID derives from that text. Text is resolved when it is read, so it does
not matter which end arrived first.
"""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import NamedTuple

from neotoma.v1.schema_pb2 import STRATEGY_MAP
from neotoma.v1.value_pb2 import Value, ValueList
from neotoma_server.core.identity import (
    entity_id_by_key,
    folded,
    identifying_text,
)
from neotoma_server.core.limits import MAX_NAME_BYTES
from neotoma_server.core.names import is_entity_id, type_of
from neotoma_server.core.reducer import Change, EntityState
from neotoma_server.core.schemas import TypeSchema

# How a value's encoding starts if it may refer in a field that is not declared to. Looking for
# these saves decoding most values.
REFERRING_TAGS = (
    Value(reference="").SerializeToString()[:1],
    Value(list=ValueList()).SerializeToString()[:1],
)


class Reference(NamedTuple):
    target_type: str
    # One of these two is set.
    entity_id: str = ""
    text: str = ""

    @property
    def key(self) -> str:
        """Texts that could name the same entity, under any rule, have the same key."""
        return self.entity_id or _text_key(self.target_type, self.text)


def references_in(name: str, value: Value, schema: TypeSchema) -> Iterator[Reference]:
    """Those that the value is, or that are elements of its list."""
    target_type = schema.reference_types.get(name)
    for element in value.list.values or [value]:
        text = element.text
        if element.reference:
            yield Reference(type_of(element.reference), element.reference)
        elif target_type is None:
            continue
        elif is_entity_id(text) and target_type in ("", type_of(text)):
            yield Reference(type_of(text), text)
        elif target_type and text.strip() and len(text.encode()) <= MAX_NAME_BYTES:
            yield Reference(target_type, text=text)


def reference_changes(change: Change, schema: TypeSchema) -> Iterator[tuple[str, str, bool]]:
    """Each field and entity ID that it refers to anew (True) or no longer (False)."""
    for name in change.fields_changed:
        effect = change.effects[name]
        may_refer = (
            name in schema.reference_types
            or effect.before.startswith(REFERRING_TAGS)
            or effect.after.startswith(REFERRING_TAGS)
        )
        if may_refer and schema.strategy(name) != STRATEGY_MAP:
            before = _ids(name, [effect.before, *effect.parts_before.values()], schema)
            after = _ids(name, [effect.after, *effect.parts_after.values()], schema)
            yield from ((name, target, target in after) for target in sorted(before ^ after))


def _ids(name: str, shown: Iterable[bytes], schema: TypeSchema) -> set[str]:
    return {
        reference.entity_id
        for encoded in shown
        if name in schema.reference_types or encoded.startswith(REFERRING_TAGS)
        for reference in references_in(name, Value.FromString(encoded), schema)
        if reference.entity_id
    }


def keys_that_may_refer_to(entity_id: str, state: EntityState, schema: TypeSchema) -> set[str]:
    texts = [*state.keys, *state.aliases.values()]
    for rule in schema.identity_rules:
        if rule.is_single and (value := state.scalar(rule.fields[0])) is not None:
            texts.append(identifying_text(value))
    by_text = (_text_key(schema.entity_type, text) for text in texts if text)
    return {entity_id, *state.merged_ids, *by_text}


def identifiers_for_text(text: str, schema: TypeSchema) -> list[str]:
    """The IDs that the text gives as a key, and under each rule of one field."""
    value = Value(text=text)
    by_rules = (
        rule.entity_id(schema.entity_type, lambda _: value)
        for rule in schema.identity_rules
        if rule.is_single
    )
    return [entity_id_by_key(schema.entity_type, text), *filter(None, by_rules)]


def was_named(state: EntityState, text: str) -> bool:
    return folded(text) in {*map(folded, state.keys), *state.aliases.values()}


def _text_key(target_type: str, text: str) -> str:
    return f"{target_type} {sha256(folded(text).encode()).hexdigest()[:32]}"
