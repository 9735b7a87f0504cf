"""The named values of a write or of a schema patch, from arguments or from a JSON object.

Fields that are to be stored are read leniently (see `values.to_store`). *Literals* name values that
are there already, to remove or look up, so their JSON is taken at its word. A removal is read in
both ways, and `_client/removals.py` chooses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from neotoma._documents.values import (
    conformed,
    element_settings,
    from_json,
    from_text,
    parse_json,
    to_store,
)
from neotoma._encodings import read_text
from neotoma._protocol.errors import Fault, NeotomaError, excerpt, invalid

if TYPE_CHECKING:
    from neotoma._client.drafts import ExternalActor
    from neotoma._client.field_settings import Settings

    Reader = Callable[[Any, Settings], Any]

_PATCH_SHAPES = {
    "fields": dict,
    "identity": list,
    "retire_identity": list,
    "strict": bool,
    "description": str,
    "sequence": dict,
    "bookkeeping": bool,
}
_TYPES_BY_OTHER_NAME = {
    "string": "text",
    "str": "text",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "datetime": "timestamp",
    "array": "list",
    "object": "map",
}
# Printed by `schema show --json`, whose output can be fed back.
_READ_ONLY_KEYS = ("type", "version", "built_in")


@dataclass(frozen=True, slots=True)
class Assignment:
    """NAME=TEXT or NAME:=JSON."""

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


def assigned_fields(arguments: Iterable[str], declared: Mapping[str, Settings]) -> dict[str, Any]:
    """FIELD=TEXT and FIELD:=JSON, to store. A list field may be named once for each element."""
    return _assigned(arguments, declared, to_store)


def assigned_literals(arguments: Iterable[str], declared: Mapping[str, Settings]) -> dict[str, Any]:
    """The same, to remove from a set or to look up."""
    return _assigned(arguments, declared, conformed)


def json_fields(given: Mapping[str, Any], declared: Mapping[str, Settings]) -> dict[str, Any]:
    """A program's JSON object, to store."""
    return _converted(given, declared, to_store, "fields")


def json_literals(given: Mapping[str, Any], declared: Mapping[str, Settings]) -> dict[str, Any]:
    """The same, to remove from sets."""
    return _converted(given, declared, conformed, "fields")


def model_fields(
    given: Mapping[str, Any], declared: Mapping[str, Settings], path: str = "fields"
) -> dict[str, Any]:
    """A model's JSON object, to store or to remove."""
    return _converted(given, declared, partial(to_store, by_model=True), path)


def refusal(faults: Sequence[Fault]) -> NeotomaError:
    return NeotomaError("INVALID_ARGUMENT", faults[0].reason, str(faults[0]), faults)


def external_actor(
    account: str | None, name: str | None, verified_by: str | None
) -> ExternalActor | None:
    from neotoma._client.drafts import ExternalActor

    if account is None:
        if name or verified_by:
            raise invalid("", "--actor-name and --actor-verified-by need --on-behalf-of.")
        return None
    provider, _, account_id = account.partition(":")
    if not (provider and account_id):
        raise invalid("--on-behalf-of", f"{excerpt(account)} is not PROVIDER:ID.")
    return ExternalActor(provider, account_id, name, verified_by)


def read_patch(path: Path) -> dict[str, Any]:
    try:
        patch = parse_json(read_text(path))
    except ValueError as error:
        raise invalid(str(path), str(error), "INVALID_FILE") from None
    if not isinstance(patch, dict):
        raise invalid(str(path), 'Expected a JSON object, such as {"fields": {}}.', "INVALID_FILE")
    for key in patch.keys() - _READ_ONLY_KEYS:
        if key not in _PATCH_SHAPES:
            problem = f"Unknown key {excerpt(key)}. There are: {', '.join(_PATCH_SHAPES)}."
            raise invalid(str(path), problem, "INVALID_FILE")
        is_unset = key == "sequence" and patch[key] is None
        if not is_unset and not isinstance(patch[key], _PATCH_SHAPES[key]):
            raise invalid(
                str(path), f'"{key}" must be a {_PATCH_SHAPES[key].__name__}.', "INVALID_FILE"
            )
    return patch


def patch_fields(
    from_file: Mapping[str, Any],
    declarations: Iterable[str],
    required: Iterable[str],
    settings: Iterable[str],
    declared: Mapping[str, Settings],
) -> dict[str, dict[str, Any]]:
    """Options outrank the file. `declared` gives the types that the patch leaves as they are."""
    from neotoma._client.field_settings import BOUNDS

    fields: dict[str, dict[str, Any]] = {}
    for name, given in from_file.items():
        fields[name] = dict(given) if isinstance(given, dict) else {"type": given}
    for declaration in declarations:
        name, colon, field_type = declaration.rpartition(":")
        fields.setdefault(name if colon else declaration, {}).update(
            {"type": field_type} if colon else {}
        )
    for name in required:
        fields.setdefault(name, {})["required"] = True
    for assignment in map(Assignment.parse, settings):
        name, _, setting = assignment.name.rpartition(".")
        if not name:
            raise invalid("--set", f"{excerpt(assignment.name)} is not NAME.SETTING.")
        fields.setdefault(name, {})[setting] = assignment
    for name, patch in fields.items():
        # Bounds and allowed values are of the field's type, so that comes first.
        for setting in sorted(patch, key=lambda setting: setting in (*BOUNDS, "allowed")):
            try:
                patch[setting] = _setting(
                    setting, patch[setting], {**declared.get(name, {}), **patch}
                )
            except (ValueError, RecursionError) as error:
                raise invalid(f"fields.{name}.{setting}", str(error), "INVALID_VALUE") from None
    return fields


def _setting(setting: str, given: Any, field: Settings) -> Any:
    from neotoma._client.field_settings import BOUNDS, FLAGS, LENGTHS

    if setting in ("type", "element_type") and isinstance(given, str):
        return _TYPES_BY_OTHER_NAME.get(given, given)
    kind: Settings = {}
    if setting in (*BOUNDS, "allowed"):
        is_container = field.get("type") in ("list", "map")
        element_type = field.get("element_type" if is_container else "type")
        kind = {"type": element_type if isinstance(element_type, str) else None}
        if setting == "allowed":
            kind = {"type": "list", "element_type": kind["type"]}
    if not isinstance(given, Assignment):
        return conformed(given, kind)
    if given.is_json:
        return from_json(given.text, kind)
    if setting == "allowed":
        element = element_settings(kind)
        return [from_text(text.strip(), element) for text in given.text.split(",")]
    if setting in BOUNDS and not kind["type"]:
        kind = {"type": "decimal"}
    elif setting in (*FLAGS, *LENGTHS):
        kind = {"type": "boolean" if setting in FLAGS else "integer"}
    return from_text(given.text, kind)


def _assigned(
    arguments: Iterable[str], declared: Mapping[str, Settings], read_json: Reader
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for assignment in map(Assignment.parse, arguments):
        name, text = assignment.name, assignment.text
        settings = declared.get(name, {})
        try:
            value = (
                read_json(parse_json(text), settings)
                if assignment.is_json
                else from_text(text, settings)
            )
        except ValueError as error:
            raise invalid(f"fields.{name}", str(error), "INVALID_VALUE") from None
        if name not in values:
            values[name] = value
        elif isinstance(value, list) and isinstance(values[name], list):
            values[name] += value
        else:
            raise invalid(f"fields.{name}", "Given twice. For a list, use FIELD:=[…].")
    return values


def _converted(
    given: Mapping[str, Any], declared: Mapping[str, Settings], read: Reader, path: str
) -> dict[str, Any]:
    values, faults = {}, []
    for name, value in given.items():
        try:
            values[name] = read(value, declared.get(name, {}))
        except ValueError as error:
            faults.append(Fault(f"{path}.{name}", str(error), "INVALID_VALUE"))
    if faults:
        raise refusal(faults)
    return values
