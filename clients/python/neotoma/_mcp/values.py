"""A model's plain JSON as the values that a schema asks for."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from neotoma import conversion
from neotoma._mcp.problems import refusal
from neotoma.errors import Fault
from neotoma.schemas import Settings


def field_values(
    given: Mapping[str, Any], declared: Mapping[str, Settings], path: str = "fields"
) -> dict[str, Any]:
    values, faults = {}, []
    for name, value in given.items():
        try:
            values[name] = _converted(value, declared.get(name, {}))
        except ValueError as error:
            faults.append(Fault(f"{path}.{name}", str(error), "INVALID_VALUE"))
    if faults:
        raise refusal(faults)
    return values


def _converted(value: Any, settings: Settings) -> Any:
    """Text is read for any type, since a host in JavaScript would round a long number."""
    field_type, element = conversion.type_of(settings), conversion.element_settings(settings)
    if isinstance(value, list):
        return [_converted(each, element) for each in value]
    if isinstance(value, dict):
        return {key: _converted(each, element) for key, each in value.items()}
    if isinstance(value, str):
        return conversion.from_text(value, settings)
    if isinstance(value, Decimal) and field_type == "integer":
        return conversion.from_text(str(value), settings)
    # Decimals read back as text, so an untyped number is a double unless that would respell it.
    if isinstance(value, Decimal) and not field_type and repr(float(value)) == str(value):
        return float(value)
    return conversion.conformed(value, settings)
