"""Checks values against a field's definition."""

from collections.abc import Callable, Iterable

import re2

from neotoma.v1 import schema_pb2
from neotoma.v1.schema_pb2 import FieldDefinition, FieldType
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.errors import quoted
from neotoma_server.core.identity import identifying_text
from neotoma_server.core.names import type_of
from neotoma_server.core.values import comparable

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
_MAX_LISTED_CHOICES = 10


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
    def __init__(self, definition: FieldDefinition) -> None:
        self.definition = definition
        self.minimum = bound_of(definition.minimum)
        self.maximum = bound_of(definition.maximum)
        self._kinds = kinds_of(definition.type)
        self._element_kinds = kinds_of(definition.element_type)
        self._allowed = frozenset(map(comparable, definition.allowed.values))
        self._pattern = compile_pattern(definition.pattern) if definition.pattern else None
        self._min_length, self._max_length = definition.min_length, definition.max_length
        self._compares = bool(self._allowed or self.minimum or self.maximum)
        self._restricts_scalars = any(
            (
                self._allowed,
                self.minimum,
                self.maximum,
                self._pattern,
                definition.min_length,
                definition.max_length,
                definition.reference_type,
            )
        )

    @property
    def scalar_kinds(self) -> tuple[str, ...]:
        """The kinds of the value or, in a list or a map, of its elements."""
        return self._element_kinds if self._kinds in (("list",), ("map",)) else self._kinds

    def violation(self, value: Value) -> str | None:
        """How the value breaks the definition, as a sentence that does not quote it."""
        kind = value.WhichOneof("kind")
        if kind == "null":
            return None
        if self._kinds and kind not in self._kinds:
            return f"The value must be {' or '.join(self._kinds)}, not {kind}."
        if kind == "list":
            return self._first_violation(value.list.values)
        if kind == "map":
            return self._first_violation(value.map.entries.values())
        return self._scalar_violation(value, kind) if self._restricts_scalars else None

    def element_violation(self, element: Value) -> str | None:
        kind = element.WhichOneof("kind")
        if kind == "null":
            return None
        if self._element_kinds and kind not in self._element_kinds:
            return f"Each element must be {' or '.join(self._element_kinds)}, not {kind}."
        return self._scalar_violation(element, kind) if self._restricts_scalars else None

    def _first_violation(self, elements: Iterable[Value]) -> str | None:
        return next(filter(None, map(self.element_violation, elements)), None)

    def _scalar_violation(self, value: Value, kind: str | None) -> str | None:
        if self._compares and (violation := self._comparison_violation(comparable(value))):
            return violation
        if kind == "text":
            return self._text_violation(value.text)
        if kind == "reference" and (target := self.definition.reference_type) not in (
            "",
            type_of(value.reference),
        ):
            return f"The reference must point to a {target}."
        return None

    def _comparison_violation(self, text: str) -> str | None:
        definition = self.definition
        if self._allowed and text not in self._allowed:
            choices = [quoted(identifying_text(choice)) for choice in definition.allowed.values]
            more = ", …" if len(choices) > _MAX_LISTED_CHOICES else ""
            return f"The value must be one of {', '.join(choices[:_MAX_LISTED_CHOICES])}{more}."
        if self.minimum and (text[0] != self.minimum[0] or text < self.minimum):
            return f"The value must be at least {identifying_text(definition.minimum)}."
        if self.maximum and (text[0] != self.maximum[0] or exceeds(text, self.maximum)):
            return f"The value must be at most {identifying_text(definition.maximum)}."
        return None

    def _text_violation(self, text: str) -> str | None:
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
