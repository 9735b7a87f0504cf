"""Folds schema patches into the schema of a type, and the types' schemas into a catalog.

Patches are observations, so the fold does not depend on their order of arrival: each setting
goes to its highest-ranked patch, where any user's outranks a built-in one, and then the latest.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import Any

from neotoma.v1 import schema_pb2
from neotoma.v1.schema_pb2 import FieldDefinition, IdentityRule, Schema, SchemaPatch
from neotoma_server.core.built_in_schemas import BUILT_IN_SCHEMAS
from neotoma_server.core.claims import Strategy
from neotoma_server.core.constraints import FieldConstraints
from neotoma_server.core.identity import Rule
from neotoma_server.core.kinds import REVERT_KINDS
from neotoma_server.core.records import Record
from neotoma_server.core.reverts import Reverts

_Rank = tuple[bool, bytes]
_RuleFields = tuple[str, ...]
# What a setting belongs to (the type, a field or an identity rule), and its name.
_SettingKey = tuple[str | _RuleFields | None, str]


@dataclass(frozen=True)
class TypeSchema:
    """Immutable, so that threads and transactions can share it."""

    entity_type: str
    version: int = 0
    is_built_in: bool = False
    settings: Mapping[_SettingKey, tuple[_Rank, Any]] = field(default_factory=dict)
    rule_appearances: Mapping[_RuleFields, tuple[bool, bytes, int]] = field(default_factory=dict)
    strategies: Mapping[str, Strategy] = field(default_factory=dict)
    # The position at which each field last changed its strategy.
    strategy_positions: Mapping[str, int] = field(default_factory=dict)

    def patched(self, patch: SchemaPatch, order: bytes, position: int) -> "TypeSchema":
        rank = (not patch.built_in, order)
        settings = dict(self.settings)
        for key, value in _settings_of(patch):
            if key not in settings or settings[key][0] < rank:
                settings[key] = (rank, value)

        appearances = dict(self.rule_appearances)
        for index, rule in enumerate(patch.identity_rules):
            fields, appearance = _rule_fields(rule), (patch.built_in, order, index)
            appearances[fields] = min(appearances.get(fields, appearance), appearance)

        strategies, positions = dict(self.strategies), dict(self.strategy_positions)
        for name in patch.fields:
            _, strategy = settings.get((name, "strategy"), (rank, None))
            if not strategy or settings[name, "retired"][1]:
                strategy = schema_pb2.STRATEGY_LAST_WRITE
            if strategy != self.strategy(name):
                strategies[name], positions[name] = strategy, position
        is_built_in = self.is_built_in or patch.built_in
        return TypeSchema(
            self.entity_type, position, is_built_in, settings, appearances, strategies, positions
        )

    def refolded(self, patches: Iterable[Record], position: int) -> "TypeSchema":
        """What it becomes at the position, where just these patches count."""
        schema = TypeSchema(self.entity_type)
        for patch in patches:
            schema = schema.patched(patch.observation.schema, patch.order, position)
        names = {*self.strategies, *schema.strategies}
        changed = (name for name in names if schema.strategy(name) != self.strategy(name))
        positions = {**self.strategy_positions, **dict.fromkeys(changed, position)}
        return replace(schema, strategy_positions=positions)

    @property
    def is_defined(self) -> bool:
        return self.version > 0 or self.is_built_in

    def strategy(self, name: str) -> Strategy:
        return self.strategies.get(name, schema_pb2.STRATEGY_LAST_WRITE)

    @cached_property
    def message(self) -> Schema:
        chosen: dict[str | _RuleFields | None, dict[str, Any]] = {None: {}}
        for (owner, setting), (_, value) in self.settings.items():
            chosen.setdefault(owner, {})[setting] = value
        return Schema(
            entity_type=self.entity_type,
            version=self.version,
            built_in=self.is_built_in,
            fields={
                owner: FieldDefinition(**settings)
                for owner, settings in chosen.items()
                if isinstance(owner, str) and not settings["retired"]
            },
            identity_rules=[
                IdentityRule(fields=fields)
                for fields in sorted(self.rule_appearances, key=self.rule_appearances.__getitem__)
                if not chosen[fields]["retired"]
            ],
            **chosen[None],
        )

    @cached_property
    def fields(self) -> Mapping[str, FieldConstraints]:
        return {
            name: FieldConstraints(definition) for name, definition in self.message.fields.items()
        }

    @cached_property
    def required(self) -> list[str]:
        return sorted(name for name, field in self.message.fields.items() if field.required)

    @cached_property
    def indexed(self) -> frozenset[str]:
        return frozenset(name for name, field in self.message.fields.items() if field.indexed)

    @cached_property
    def dated(self) -> frozenset[str]:
        """The fields that put an entity on the timeline."""
        return frozenset(
            name
            for name, field in self.fields.items()
            if {"date", "timestamp"}.intersection(field.scalar_kinds)
        )

    @cached_property
    def reference_types(self) -> Mapping[str, str]:
        """The fields in which text is a reference, and to what type; empty for any."""
        return {
            name: field.definition.reference_type
            for name, field in self.fields.items()
            if "reference" in field.scalar_kinds or field.definition.reference_type
        }

    @cached_property
    def fields_with_entries(self) -> frozenset[str]:
        """Those that are declared so that entities can be found by their values."""
        return self.indexed.union(self.dated, self.reference_types)

    @cached_property
    def identity_rules(self) -> list[Rule]:
        return [
            Rule(tuple(rule.fields), frozenset(filter(self._is_exact, rule.fields)))
            for rule in self.message.identity_rules
        ]

    @cached_property
    def identifying_fields(self) -> frozenset[str]:
        return frozenset(name for rule in self.identity_rules for name in rule.fields)

    def _is_exact(self, name: str) -> bool:
        if name in self.fields and (chosen := self.message.fields[name].normalization):
            return chosen == schema_pb2.NORMALIZATION_EXACT
        return name == "external_id"


def _settings_of(patch: SchemaPatch) -> Iterable[tuple[_SettingKey, Any]]:
    for setting, value in patch.ListFields():
        if setting.name in ("strict", "description", "sequence", "bookkeeping"):
            yield (None, setting.name), value
    for name, definition in patch.fields.items():
        yield (name, "retired"), definition.retired
        for setting, value in definition.ListFields():
            yield (name, setting.name), value
    for rule in patch.identity_rules:
        yield (_rule_fields(rule), "retired"), rule.retired


def _rule_fields(rule: IdentityRule) -> _RuleFields:
    return tuple(sorted(set(rule.fields)))


@dataclass(frozen=True)
class Catalog:
    """What decides how a space's log is read: its schemas and its reverts, as of `position`."""

    position: int = 0
    # A type stays here, undefined, when all of its patches are reverted.
    recorded: Mapping[str, TypeSchema] = field(default_factory=dict)
    # By type, reverted ones too.
    patches: Mapping[str, tuple[Record, ...]] = field(default_factory=dict)
    reverts: Reverts = field(default_factory=Reverts)

    def schema(self, entity_type: str) -> TypeSchema:
        return self.recorded.get(entity_type) or _undefined(entity_type)

    def schema_or_built_in(self, entity_type: str) -> TypeSchema:
        """The schema that a write would meet, which is the built-in one on a type's first use."""
        if self.lacks_built_in(entity_type):
            return _unrecorded_built_in(entity_type)
        return self.schema(entity_type)

    def lacks_built_in(self, entity_type: str) -> bool:
        return entity_type in BUILT_IN_SCHEMAS and entity_type not in self.recorded

    def types_changed_since(self, earlier: "Catalog") -> list[str]:
        return sorted(
            t for t, schema in self.recorded.items() if schema is not earlier.recorded.get(t)
        )

    def patched(self, records: Iterable[Record]) -> "Catalog":
        """Takes schema patches, reverts and unreverts, in order of position."""
        position, reverts = self.position, self.reverts
        recorded, patches = dict(self.recorded), dict(self.patches)
        for record in records:
            position, entity_type = record.position, record.observation.entity_type
            if record.kind in REVERT_KINDS:
                before, reverts = reverts, reverts.after(record)
                for name, counted in _recounted(patches, before, reverts):
                    recorded[name] = recorded[name].refolded(counted, position)
                continue
            patches[entity_type] = (*patches.get(entity_type, ()), record)
            schema = recorded.setdefault(entity_type, TypeSchema(entity_type))
            if not reverts.covering(record):
                patch = record.observation.schema
                recorded[entity_type] = schema.patched(patch, record.order, position)
        return Catalog(position, recorded, patches, reverts)


def _recounted(
    patches: Mapping[str, tuple[Record, ...]], before: Reverts, after: Reverts
) -> Iterator[tuple[str, list[Record]]]:
    """Each type of which a patch has stopped or started counting, with those that count now."""
    differences = before.differences(after)
    for entity_type, of_type in patches.items():
        named = (patch for patch in of_type if any(r.covers(patch) for r in differences))
        if any(bool(before.covering(patch)) != bool(after.covering(patch)) for patch in named):
            yield entity_type, [patch for patch in of_type if not after.covering(patch)]


@lru_cache(maxsize=1024)
def _undefined(entity_type: str) -> TypeSchema:
    """Shared, so that its properties are worked out once."""
    return TypeSchema(entity_type)


@cache
def _unrecorded_built_in(entity_type: str) -> TypeSchema:
    return TypeSchema(entity_type).patched(BUILT_IN_SCHEMAS[entity_type], order=b"", position=0)
