"""A function as an MCP tool: its docstring describes it, and its parameters are the arguments."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any

import mcp_types
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from neotoma._mcp.problems import refusal
from neotoma._mcp.replies import MAX_ITEMS, Document
from neotoma.async_client import AsyncClient
from neotoma.conversion import parse_json
from neotoma.errors import Fault

Limit = Annotated[int, Field(ge=1, le=MAX_ITEMS)]
# What a model has no use for. Every word of a schema is paid for in every conversation.
_UNSAID = ("title", "additionalProperties", "$defs")


class Arguments(BaseModel):
    # A misspelt argument must not be passed over. A key may well be given as a number.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Tool:
    def __init__(
        self, function: Callable[..., Awaitable[Document]], *, writes: bool, name: str = ""
    ) -> None:
        self.name = name or function.__name__
        self._function = function
        _client, *parameters = inspect.signature(function).parameters.values()
        fields: dict[str, Any] = {
            each.name: (each.annotation, ... if each.default is each.empty else each.default)
            for each in parameters
        }
        self._model = create_model(self.name, __base__=Arguments, **fields)
        schema = self._model.model_json_schema()
        # No tool is destructive: each only adds to the log, and another can undo it.
        hints = {"destructive_hint": False} if writes else {"read_only_hint": True}
        self.listing = mcp_types.Tool(
            name=self.name,
            description=" ".join((function.__doc__ or "").split()),
            input_schema=_plain(schema, schema.get("$defs", {})),
            annotations=mcp_types.ToolAnnotations.model_validate(hints, by_name=True),
        )

    async def call(self, client: AsyncClient, arguments: Mapping[str, Any]) -> Document:
        schema = self.listing.input_schema
        try:
            checked = self._model.model_validate(_as_meant(arguments, schema))
        except ValidationError as error:
            raise refusal([_fault(each, schema) for each in error.errors()]) from None
        return await self._function(client, **dict(checked))


def _plain(schema: dict[str, Any], definitions: Mapping[str, Any]) -> dict[str, Any]:
    """Without references and nullable unions, which cost tokens and which some hosts refuse."""
    schema = dict(schema)
    if reference := schema.pop("$ref", None):
        return _plain(definitions[reference.rpartition("/")[2]] | schema, definitions)
    if options := schema.pop("anyOf", None):
        [option] = [each for each in options if each != {"type": "null"}]
        return _plain(option | schema, definitions)
    if not schema.get("default"):
        schema.pop("default", None)
    if "items" in schema:
        schema["items"] = _plain(schema["items"], definitions)
    if properties := schema.get("properties"):
        schema["properties"] = {name: _plain(properties[name], definitions) for name in properties}
    return {key: value for key, value in schema.items() if key not in _UNSAID}


def _as_meant(value: Any, schema: Mapping[str, Any]) -> Any:
    """Models send null for "not given", one item for a list, and objects spelt out as text."""
    kind = schema.get("type")
    if kind in ("array", "object") and isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            value = parse_json(value)
    # Not a list of lists, where ["a", "b"] could mean [["a", "b"]] or [["a"], ["b"]].
    if kind == "array" and schema["items"].get("type") != "array":
        items = value if isinstance(value, list) else [value]
        return [_as_meant(item, schema["items"]) for item in items]
    if "properties" in schema and isinstance(value, dict):
        return {
            name: _as_meant(given, schema["properties"].get(name, {}))
            for name, given in value.items()
            if given is not None
        }
    return value


def _fault(error: Mapping[str, Any], schema: Mapping[str, Any]) -> Fault:
    steps = error["loc"]
    description = f"{error['msg']}."
    if error["type"] == "extra_forbidden":
        for step in steps[:-1]:
            schema = schema["items"] if isinstance(step, int) else schema["properties"][step]
        description = f"No such argument. There are: {', '.join(schema['properties'])}."
    elif error["type"] == "missing":
        description = "It is required."
    elif error["type"] in ("dict_type", "model_type"):
        description = "Expected a JSON object."
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return Fault(path.removeprefix("."), description, "INVALID_REQUEST")
