"""A function as an MCP tool: its docstring describes it, and its parameters are the arguments.

Arguments are read as a model meant them, and a refusal is put in words that let it mend its call.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import mcp_types
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from neotoma import AsyncClient, AsyncListing
from neotoma._client.prefixes import with_full_ids
from neotoma._documents.briefs import MAX_ITEMS, as_text, cut, leading, present
from neotoma._documents.fields import refusal
from neotoma._documents.results import Document
from neotoma._documents.values import parse_json
from neotoma._protocol.errors import Fault, NeotomaError

T = TypeVar("T")
Limit = Annotated[int, Field(ge=1, le=MAX_ITEMS)]
# What a model has no use for. Every word of a schema is paid for in every conversation.
_UNSAID = ("title", "additionalProperties", "$defs")
_OTHER_NAMES = {"entity_id": "id", "entity_type": "type", "query": "text"}

_MAX_FAULTS = 20
_MAX_LINE_BYTES = 600
# How the gRPC API names a part of a write, at the start of a line or of a sentence.
_OBSERVATION = re.compile(r"(?:^|(?<=[.:] ))observations\[(\d+)\](\.|: )")
# The server's messages name the command line's options in brackets.
_OPTIONS = re.compile(r" \(--[a-z][^)]*\)")
_READ_SCHEMA = "`schemas` with the type shows what each field takes."
_START_AGAIN = "Call again without a cursor, and read again what you rely on."
_ADVICE_BY_REASON = {
    "NO_IDENTITY": 'An entity takes a "key" of your choice, its "id", or "new": true.',
    "SCHEMA_VIOLATION": _READ_SCHEMA,
    "INVALID_VALUE": _READ_SCHEMA,
    "ENTITY_NOT_FOUND": "`lookup` or `search` finds an entity's ID.",
    "OBSERVATION_NOT_FOUND": "`get` and `history` show observation IDs.",
    "FIELD_NOT_FOUND": "`get` shows an entity's fields.",
    "SCHEMA_NOT_FOUND": "A type needs no schema: `store` takes any fields, with a key.",
    "VERSION_MISMATCH": "It changed since you read it: `get` it again, then decide.",
    "OUTRANKED_BY_CORRECTION": "Only `correct` replaces a correction.",
    "ENTITY_DELETED": '`retract` with its id and "undo": true restores it.',
    "INVALID_PAGE_TOKEN": "`page` takes the `next` of a call with the same other arguments.",
    "INVALID_CURSOR": _START_AGAIN,
    "CURSOR_NOT_IN_LOG": _START_AGAIN,
}
_ADVICE_BY_CODE = {
    "PERMISSION_DENIED": "Trying again will not help. Only the user can change this key's grants.",
    "UNAUTHENTICATED": "Tell the user. `neotoma mcp-setup` gives a host its key.",
    "UNAVAILABLE": "If it fails again, tell the user.",
}


class Arguments(BaseModel):
    # A misspelt argument must not be passed over. A key may well be given as a number.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Tool:
    def __init__(
        self, function: Callable[..., Awaitable[Document | str]], *, writes: bool, name: str = ""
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
        # None reaches beyond this memory. Unless told so, Codex asks before every call.
        hints["open_world_hint"] = False
        self.listing = mcp_types.Tool(
            name=self.name,
            description=" ".join((function.__doc__ or "").split()),
            input_schema=_plain(schema, schema.get("$defs", {})),
            annotations=mcp_types.ToolAnnotations.model_validate(hints, by_name=True),
        )

    async def call(self, client: AsyncClient, arguments: Mapping[str, Any]) -> Document | str:
        schema = self.listing.input_schema
        try:
            checked = self._model.model_validate(_as_meant(arguments, schema))
        except ValidationError as error:
            raise refusal([_fault(each, schema) for each in error.errors()]) from None
        completed = await client._run(with_full_ids(client.session, dict(checked)))
        return await self._function(client, **completed)


async def paged(
    fetch: Callable[[int], Awaitable[AsyncListing[T]]],
    describe: Callable[[T], Document],
    limit: int,
) -> tuple[Document, AsyncListing[T]]:
    """A page of the server's. If it is too large, a shorter one is fetched, for its token."""
    while True:
        listing = await fetch(limit)
        items = leading(map(describe, listing.first_page))
        if len(items) == len(listing.first_page):
            return {"items": items, **present(next=listing.next_page_token)}, listing
        limit = len(items)


def explained(error: NeotomaError) -> str:
    lines = [f"{error.reason}: {_in_arguments(error.message)}"]
    further = error.further_lines()
    lines += map(_in_arguments, further[:_MAX_FAULTS])
    if len(further) > _MAX_FAULTS:
        lines.append(f"There are {error.fault_count:,} faults in all.")
    reasons = [error.reason, *(fault.reason for fault in error.faults)]
    advice = [*map(_ADVICE_BY_REASON.get, reasons), _ADVICE_BY_CODE.get(error.code)]
    lines += filter(None, dict.fromkeys(advice))
    return "\n".join(cut(line, _MAX_LINE_BYTES) for line in lines)


def renamed(error: NeotomaError, paths: Sequence[str]) -> NeotomaError:
    """The error of a write, in terms of the argument that each observation was made from."""

    def rename(text: str) -> str:
        def path(found: re.Match[str]) -> str:
            return paths[int(found[1])] + found[2] if int(found[1]) < len(paths) else found[0]

        return _OBSERVATION.sub(path, text)

    faults = [Fault("", rename(str(fault)), fault.reason) for fault in error.faults]
    return NeotomaError(error.code, error.reason, rename(error.message), faults, error.fault_count)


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
    """Models send null or "" for "not given", one item for a list, and objects as text. They also
    use the names that other tools have taught them, and ask for more than a page."""
    kind = schema.get("type")
    if kind in ("array", "object") and isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            value = parse_json(value)
    # Not a list of lists, where ["a", "b"] could mean [["a", "b"]] or [["a"], ["b"]].
    if kind == "array" and schema["items"].get("type") != "array":
        items = value if isinstance(value, list) else [value]
        return [_as_meant(item, schema["items"]) for item in items]
    if kind == "array" and isinstance(value, list) and len(value) == 1:
        return [_as_meant(value[0], schema["items"])]
    if "properties" in schema and isinstance(value, dict):
        value = _respelt(value, schema["properties"])
        return {
            name: _as_meant(given, schema["properties"].get(name, {}))
            for name, given in value.items()
            if given is not None and (given != "" or name in schema.get("required", ()))
        }
    return value


def _respelt(given: dict[str, Any], properties: Mapping[str, Any]) -> dict[str, Any]:
    """Changes only what would be refused."""
    meant = dict(given)
    for other, name in _OTHER_NAMES.items():
        if other in meant and other not in properties and name in properties.keys() - meant.keys():
            meant[name] = meant.pop(other)
    strays = [name for name in meant if name not in properties]
    if strays and "entities" in properties.keys() - meant.keys():
        meant["entities"] = [{name: meant.pop(name) for name in strays}]
    if isinstance(meant.get("type"), str):
        meant["type"] = meant["type"].lower()
    if isinstance(where := meant.get("where"), dict) and all(map(_is_scalar, where.values())):
        meant["where"] = [f"{name}={as_text(value)}" for name, value in where.items()]
    if isinstance(meant.get("limit"), int) and "maximum" in properties.get("limit", ()):
        meant["limit"] = min(meant["limit"], properties["limit"]["maximum"])
    return meant


def _is_scalar(value: Any) -> bool:
    """And one that no condition could take for more than a value."""
    return isinstance(value, int) or (isinstance(value, str) and value.isalnum())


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


def _in_arguments(line: str) -> str:
    """Every tool but `store` writes one observation, so its index says nothing."""
    return _OPTIONS.sub("", _OBSERVATION.sub("", line))
