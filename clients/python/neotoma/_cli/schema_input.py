"""A schema patch from a JSON file and from options."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from neotoma import conversion
from neotoma._cli.assignments import Assignment
from neotoma.errors import excerpt, invalid
from neotoma.schemas import BOUNDS, FLAGS, LENGTHS, Settings

_SHAPES = {
    "fields": dict,
    "identity": list,
    "retire_identity": list,
    "strict": bool,
    "description": str,
}
# Printed by `schema show --json`, whose output can be fed back.
_READ_ONLY_KEYS = ("type", "version", "built_in")


def read_patch(path: Path) -> dict[str, Any]:
    try:
        patch = conversion.parse_json(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise invalid(str(path), str(error), "INVALID_FILE") from None
    if not isinstance(patch, dict):
        raise invalid(str(path), 'Expected a JSON object, such as {"fields": {}}.', "INVALID_FILE")
    for key in patch.keys() - _READ_ONLY_KEYS:
        if key not in _SHAPES:
            problem = f"Unknown key {excerpt(key)}. There are: {', '.join(_SHAPES)}."
            raise invalid(str(path), problem, "INVALID_FILE")
        if not isinstance(patch[key], _SHAPES[key]):
            raise invalid(str(path), f'"{key}" must be a {_SHAPES[key].__name__}.', "INVALID_FILE")
    return patch


def patch_fields(
    from_file: Mapping[str, Any],
    declarations: Iterable[str],
    required: Iterable[str],
    settings: Iterable[str],
    declared: Mapping[str, Settings],
) -> dict[str, dict[str, Any]]:
    """Options outrank the file. `declared` gives the types that the patch leaves as they are."""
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
                patch[setting] = _typed(
                    setting, patch[setting], {**declared.get(name, {}), **patch}
                )
            except (ValueError, RecursionError) as error:
                raise invalid(f"fields.{name}.{setting}", str(error), "INVALID_VALUE") from None
    return fields


def _typed(setting: str, given: Any, field: Settings) -> Any:
    kind: Settings = {}
    if setting in (*BOUNDS, "allowed"):
        is_container = field.get("type") in ("list", "map")
        element_type = field.get("element_type" if is_container else "type")
        kind = {"type": element_type if isinstance(element_type, str) else None}
        if setting == "allowed":
            kind = {"type": "list", "element_type": kind["type"]}
    if not isinstance(given, Assignment):
        return conversion.conformed(given, kind)
    if given.is_json:
        return conversion.from_json(given.text, kind)
    if setting == "allowed":
        element = conversion.element_settings(kind)
        return [conversion.from_text(text.strip(), element) for text in given.text.split(",")]
    if setting in BOUNDS and not kind["type"]:
        kind = {"type": "decimal"}
    elif setting in (*FLAGS, *LENGTHS):
        kind = {"type": "boolean" if setting in FLAGS else "integer"}
    return conversion.from_text(given.text, kind)
