"""Checks values against a field's definition."""

from collections.abc import Callable, Iterable
from typing import Any

import re2

from neotoma.v1 import schema_pb2
from neotoma.v1.schema_pb2 import FieldDefinition, FieldType
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.errors import quoted
from neotoma_server.core.identity import identifying_text
from neotoma_server.core.names import type_of
from neotoma_server.core.values import comparable, comparable_content, kind_and_content

_KINDS_BY_TYPE: dict[FieldType.ValueType, tuple[str, ...]] = {
    schema_pb2.FIELD_TYPE_TEXT: ("text",),
    schema_pb2.FIELD_TYPE_BOOLEAN: ("boolean",),
    schema_pb2.FIELD_TYPE_INTEGER: ("integer",),
    schema_pb2.FIELD_TYPE_DECIMAL: ("decimal", "integer"),
    schema_pb2.FIELD_TYPE_NUMBER: ("double", "decimal", "integer"),
    schema_pb2.FIELD_TYPE_DATE: ("date",),
    schema_pb2.FIELD_TYPE_TIMESTAMP: ("timestamp",),
    schema_pb2.FIELD_TYPE_DATE_OR_TIMESTAMP: ("date", "timestamp"),
    schema_pb2.FIELD_TYPE_REFERENCE: ("reference", "text"),
    schema_pb2.FIELD_TYPE_LIST: ("list",),
    schema_pb2.FIELD_TYPE_MAP: ("map",),
}
_KINDS = (None, *Value.DESCRIPTOR.fields_by_name)
_MAX_LISTED_CHOICES = 10

# Is given a value's kind and content.
_Test = Callable[[str | None, Any], str | None]


def compile_pattern(pattern: str) -> Callable[[str], object] | None:
    """A test of whether a whole text matches. None if RE2 does not accept the pattern."""
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        compiled = re2.compile(pattern, options)
    except re2.error:
        return None
    # Given bytes, it does not work out where in the text's characters the match lies.
    return lambda text: compiled.fullmatch(text.encode())


def kinds_of(field_type: FieldType.ValueType) -> tuple[str, ...]:
    """The kinds of value that the type accepts; none means any."""
    return _KINDS_BY_TYPE.get(field_type, ())


def bound_of(value: Value) -> str | None:
    return None if value.WhichOneof("kind") in (None, "null") else comparable(value)


class FieldConstraints:
    """What to ask of a field's values, worked out once for each version of its schema."""

    def __init__(self, definition: FieldDefinition) -> None:
        self.definition = definition
        self.minimum = bound_of(definition.minimum)
        self.maximum = bound_of(definition.maximum)
        self._kinds = kinds_of(definition.type)
        self._element_kinds = kinds_of(definition.element_type)
        self._allowed = frozenset(map(comparable, definition.allowed.values))
        self._pattern = compile_pattern(definition.pattern) if definition.pattern else None
        self._min_length, self._max_length = definition.min_length, definition.max_length
        self._reference_type = definition.reference_type
        compares = self._allowed or self.minimum or self.maximum
        common: tuple[_Test, ...] = (self._comparison_violation,) if compares else ()
        # By kind, just the tests that the definition gives a scalar of that kind.
        self._tests = dict.fromkeys(_KINDS, common)
        if self._pattern or self._min_length or self._max_length:
            self._tests["text"] += (self._text_violation,)
        if self._reference_type:
            self._tests["reference"] += (self._reference_violation,)

    @property
    def scalar_kinds(self) -> tuple[str, ...]:
        """The kinds of the value or, in a list or a map, of its elements."""
        return self._element_kinds if self._kinds in (("list",), ("map",)) else self._kinds

    def violation(self, value: Value) -> str | None:
        """How the value breaks the definition, as a sentence that does not quote it."""
        return self.content_violation(*kind_and_content(value))

    def content_violation(self, kind: str | None, content: Any) -> str | None:
        if kind == "null":
            return None
        if self._kinds and kind not in self._kinds:
            return f"The value must be {' or '.join(self._kinds)}, not {kind}."
        if kind == "list":
            return self._first_violation(content.values)
        if kind == "map":
            return self._first_violation(content.entries.values())
        for test in self._tests[kind]:
            if violation := test(kind, content):
                return violation
        return None

    def element_violation(self, element: Value) -> str | None:
        kind, content = kind_and_content(element)
        if kind == "null":
            return None
        if self._element_kinds and kind not in self._element_kinds:
            return f"Each element must be {' or '.join(self._element_kinds)}, not {kind}."
        for test in self._tests[kind]:
            if violation := test(kind, content):
                return violation
        return None

    def _first_violation(self, elements: Iterable[Value]) -> str | None:
        return next(filter(None, map(self.element_violation, elements)), None)

    def _reference_violation(self, _kind: str | None, entity_id: str) -> str | None:
        if type_of(entity_id) != self._reference_type:
            return f"The reference must point to a {self._reference_type}."
        return None

    def _comparison_violation(self, kind: str | None, content: Any) -> str | None:
        definition, text = self.definition, comparable_content(kind, content)
        if self._allowed and text not in self._allowed:
            choices = [quoted(identifying_text(choice)) for choice in definition.allowed.values]
            more = ", …" if len(choices) > _MAX_LISTED_CHOICES else ""
            return f"The value must be one of {', '.join(choices[:_MAX_LISTED_CHOICES])}{more}."
        if self.minimum and (text[0] != self.minimum[0] or text < self.minimum):
            return f"The value must be at least {identifying_text(definition.minimum)}."
        if self.maximum and (text[0] != self.maximum[0] or exceeds(text, self.maximum)):
            return f"The value must be at most {identifying_text(definition.maximum)}."
        return None

    def _text_violation(self, _kind: str | None, text: str) -> str | None:
        if len(text) < self._min_length:
            return f"The text must have at least {self._min_length} characters."
        if self._max_length and len(text) > self._max_length:
            return f"The text must have at most {self._max_length} characters."
        if self._pattern and not self._pattern(text):
            return f"The text must match {quoted(self.definition.pattern)}."
        return None


def exceeds(text: str, maximum: str) -> bool:
    """Both are comparable texts of one family."""
    # A timestamp's text continues its day's with "T", and a day as maximum includes all of it.
    return text > maximum and not text.startswith(maximum + "T")
