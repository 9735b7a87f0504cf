"""FIELD=TEXT and FIELD:=JSON arguments."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from neotoma import conversion
from neotoma.errors import excerpt, invalid
from neotoma.schemas import Settings


@dataclass(frozen=True, slots=True)
class Assignment:
    name: str
    text: str
    is_json: bool

    @classmethod
    def parse(cls, argument: str) -> Self:
        target, equals, text = argument.partition("=")
        name = target.removesuffix(":")
        if not (equals and name):
            raise invalid("", f"{excerpt(argument)} is not NAME=TEXT or NAME:=JSON.")
        return cls(name, text, name != target)

    def value(self, settings: Settings) -> Any:
        convert = conversion.from_json if self.is_json else conversion.from_text
        try:
            return convert(self.text, settings)
        except ValueError as error:
            raise invalid(f"fields.{self.name}", str(error), "INVALID_VALUE") from None


def field_values(arguments: Iterable[str], fields: Mapping[str, Settings]) -> dict[str, Any]:
    """A list field may be named several times, once for each element."""
    values: dict[str, Any] = {}
    for assignment in map(Assignment.parse, arguments):
        name = assignment.name
        value = assignment.value(fields.get(name, {}))
        if name not in values:
            values[name] = value
        elif isinstance(value, list) and isinstance(values[name], list):
            values[name] += value
        else:
            raise invalid(f"fields.{name}", "Given twice. For a list, use FIELD:=[…].")
    return values
