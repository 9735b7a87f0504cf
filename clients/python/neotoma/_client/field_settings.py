"""A field's settings as plain values, in the same form when read as when written."""

from collections.abc import Mapping
from typing import Any

from neotoma._client.values import (
    Words,
    checked_flag,
    checked_integer,
    checked_text,
    from_value,
    set_value,
)
from neotoma._protocol.errors import invalid
from neotoma.v1 import schema_pb2

Settings = Mapping[str, Any]

SETTING_NAMES = tuple(field.name for field in schema_pb2.FieldDefinition.DESCRIPTOR.fields)
FLAGS = ("required", "retired", "indexed")
BOUNDS = ("minimum", "maximum")
LENGTHS = ("min_length", "max_length")
_SEQUENCE_FIELDS = ("group", "order", "text", "speaker")
_WORDS = {
    "type": Words(schema_pb2.FieldType.DESCRIPTOR),
    "element_type": Words(schema_pb2.FieldType.DESCRIPTOR),
    "strategy": Words(schema_pb2.Strategy.DESCRIPTOR),
    "normalization": Words(schema_pb2.Normalization.DESCRIPTOR),
}


def set_settings(target: schema_pb2.FieldDefinition, settings: Settings, field: str) -> None:
    """A setting that is None is lifted."""
    if not isinstance(settings, Mapping):
        raise invalid(field, "Expected a type's name, or settings by name.")
    for name, value in settings.items():
        path = f"{field}.{name}"
        if name not in SETTING_NAMES:
            raise invalid(path, f"No such setting. There are: {', '.join(SETTING_NAMES)}.")
        if name in BOUNDS:
            set_value(getattr(target, name), value, path)
        elif name == "allowed":
            if not isinstance(value, list | tuple | set | frozenset | None):
                raise invalid(path, "Expected a list of values.")
            target.allowed.SetInParent()
            for element in value or ():
                set_value(target.allowed.values.add(), element, path)
        else:
            setattr(target, name, _scalar(name, value, path))


def _scalar(name: str, value: object, path: str) -> object:
    if name in _WORDS:
        return 0 if value is None else _WORDS[name].number(value, path)
    if name in FLAGS:
        return False if value is None else checked_flag(value, path)
    if name in LENGTHS:
        return 0 if value is None else checked_integer(value, path, 0, 2**32 - 1)
    return "" if value is None else checked_text(value, path)


def settings_of(
    definition: schema_pb2.FieldDefinition, *, with_lifted: bool = False
) -> dict[str, Any]:
    settings = {}
    for descriptor, value in definition.ListFields():
        name = descriptor.name
        if name in BOUNDS:
            value = from_value(value)
        elif name == "allowed":
            value = [from_value(element) for element in value.values] or None
        elif not value:
            value = None
        elif name in _WORDS:
            value = _WORDS[name][value]
        if value is not None or with_lifted:
            settings[name] = value
    return settings


def set_sequence(target: schema_pb2.Sequence, settings: Settings) -> None:
    """No settings at all lift the sequence."""
    if not isinstance(settings, Mapping):
        raise invalid("sequence", 'Expected settings by name, as in {"order": "number"}.')
    target.SetInParent()
    for name, value in settings.items():
        path = f"sequence.{name}"
        if name == "stand_alone":
            target.stand_alone = checked_flag(value, path)
        elif name in _SEQUENCE_FIELDS:
            setattr(target, f"{name}_field", checked_text(value, path))
        else:
            names = ", ".join(_SEQUENCE_FIELDS)
            raise invalid(path, f"No such setting. There are: {names}, stand_alone.")


def sequence_of(message: schema_pb2.Sequence) -> dict[str, Any] | None:
    return {name.name.removesuffix("_field"): value for name, value in message.ListFields()} or None
