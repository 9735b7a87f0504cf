"""Fits the old values to the schemas here, and carries over how the old schemas merged them."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from neotoma import conversion
from neotoma._importers.cells import CellReader
from neotoma._importers.foreign_names import type_name
from neotoma._importers.options import ImportOptions
from neotoma._importers.table import Parsed
from neotoma._importers.typescript.folder import Folder, json_object
from neotoma.drafts import Draft, schema_patch
from neotoma.schemas import Schema, Settings

_STRATEGIES = {"highest_priority": "highest_priority", "merge_array": "union"}
_CONTAINERS = {"list": list, "map": dict}
_OPTIONS = ImportOptions(type="")


class FieldFitter:
    def __init__(self, folder: Folder, schemas: list[Schema]) -> None:
        self._declared = {schema.type: schema.fields for schema in schemas}
        self._carried = _old_settings(folder)
        self._readers: dict[tuple[str, str], CellReader] = {}
        self._undeclared: dict[str, dict[str, Settings]] = defaultdict(dict)
        # Such as "task.due". Their values that do not fit are kept under another name.
        self.misfits: set[str] = set()

    def patches(self) -> list[Draft]:
        """For the fields fitted so far. What the space declares already is never changed."""
        return [schema_patch(name, fields) for name, fields in self._undeclared.items()]

    def fitted(self, entity_type: str, values: Mapping[str, Any]) -> dict[str, Any]:
        fields = {}
        for name, value in values.items():
            try:
                fields[name] = self.read(entity_type, name, value)
            except ValueError:
                self.misfits.add(f"{entity_type}.{name}")
                spare = f"{name}_original"
                while spare in values:
                    spare += "_"
                fields[spare] = self.read(entity_type, spare, value)
        return fields

    def read(self, entity_type: str, name: str, value: Any) -> Any:
        settings = self._settings(entity_type, name)
        if settings and name not in self._declared.get(entity_type, {}):
            self._undeclared[entity_type][name] = settings
        if (entity_type, name) not in self._readers:
            self._readers[entity_type, name] = CellReader(settings, _OPTIONS, set(), lambda: None)
        converted = self._readers[entity_type, name].read(Parsed(value))
        if not _has_shape(converted, settings):
            raise ValueError(f"{name} holds another kind of value.")
        return converted

    def is_set(self, entity_type: str, name: str) -> bool:
        return self._settings(entity_type, name).get("strategy") == "union"

    def _settings(self, entity_type: str, name: str) -> Settings:
        carried = self._carried.get((entity_type, name), {})
        return self._declared.get(entity_type, {}).get(name, carried)


def _has_shape(value: Any, settings: Settings) -> bool:
    field_type = conversion.type_of(settings)
    if value is None or not field_type:
        return True
    if field_type not in _CONTAINERS:
        return not isinstance(value, list | dict)
    if not isinstance(value, _CONTAINERS[field_type]):
        return False
    elements: Any = value.values() if isinstance(value, dict) else value
    return all(_has_shape(element, conversion.element_settings(settings)) for element in elements)


def _old_settings(folder: Folder) -> dict[tuple[str, str], Settings]:
    """A user's own schema outranks the global one."""
    active = {
        type_name(str(record["entity_type"])): record
        for record in folder.records("schema_registry", "user_id", "created_at")
        if record["active"]
    }
    carried: dict[tuple[str, str], Any] = defaultdict(dict)
    for entity_type, record in active.items():
        # What a damaged schema would have changed shows among the differences.
        with suppress(ValueError, AttributeError, TypeError):
            for name, field in json_object(record["schema_definition"]).get("fields", {}).items():
                if field.get("type") == "date":
                    carried[entity_type, name]["type"] = "date_or_timestamp"
            policies = json_object(record["reducer_config"]).get("merge_policies", {})
            for name, policy in policies.items():
                if (strategy := _STRATEGIES.get(policy.get("strategy"))) == "union":
                    carried[entity_type, name] = {"type": "list"}
                if strategy:
                    carried[entity_type, name]["strategy"] = strategy
    return dict(carried)
