"""What the origin demands of a schema patch, and of facts under a schema.

Only the origin validates. The reducer takes whatever is in the log.
"""

from collections.abc import Iterator, Mapping

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import schema_pb2 as pb
from neotoma.v1.observation_pb2 import Facts
from neotoma.v1.schema_pb2 import FieldDefinition, SchemaPatch
from neotoma.v1.value_pb2 import Value
from neotoma_server.core import limits
from neotoma_server.core.constraints import FieldConstraints, compile_pattern, exceeds
from neotoma_server.core.errors import Fault, Refusal, quoted
from neotoma_server.core.names import is_entity_type, name_problem
from neotoma_server.core.schemas import TypeSchema
from neotoma_server.core.values import NUMBER_FAMILY, TIME_FAMILY, Decoded, check_value

_INVALID = reasons.ERROR_REASON_INVALID_SCHEMA
_TOO_MANY = reasons.ERROR_REASON_LIMIT_EXCEEDED
_VIOLATION = reasons.ERROR_REASON_SCHEMA_VIOLATION

_FAMILIES_BY_KIND = {
    **dict.fromkeys(("integer", "double", "decimal"), NUMBER_FAMILY),
    **dict.fromkeys(("date", "timestamp"), TIME_FAMILY),
}


def patch_faults(patch: SchemaPatch) -> Iterator[Fault]:
    """What is wrong with a patch, whatever it is applied to."""
    if patch.built_in:
        yield Fault(_INVALID, "schema.built_in", "Only the instance writes built-in schemas.")
    if "\0" in patch.description:
        yield Fault(_INVALID, "schema.description", "Text may not contain NUL.")
    if len(patch.fields) > limits.MAX_SCHEMA_FIELDS:
        yield Fault(_TOO_MANY, "schema.fields", f"Declare at most {limits.MAX_SCHEMA_FIELDS}.")
        return
    for name, definition in patch.fields.items():
        if problem := name_problem(name):
            yield Fault(_INVALID, f"schema.fields.{name[:80]}", f"A field's name {problem}.")
        elif problem := _definition_problem(definition):
            yield Fault(_INVALID, f"schema.fields.{name}", problem)
    for setting, name in patch.sequence.ListFields():
        if isinstance(name, str) and (problem := name_problem(name)):
            yield Fault(_INVALID, f"schema.sequence.{setting.name}", f"A field's name {problem}.")
    for index, rule in enumerate(patch.identity_rules):
        most = limits.MAX_IDENTITY_RULE_FIELDS
        if not 0 < len(rule.fields) <= most or any(map(name_problem, rule.fields)):
            path = f"schema.identity_rules[{index}]"
            yield Fault(_INVALID, path, f"A rule names 1 to {most} fields.")


def _definition_problem(definition: FieldDefinition) -> str | None:
    for setting, value in definition.ListFields():
        if setting.enum_type and value not in setting.enum_type.values_by_number:
            return f"This server does not know that `{setting.name}`."
        if isinstance(value, str) and "\0" in value:
            return f"`{setting.name}` may not contain NUL."
        try:
            if setting.message_type:
                check_value(value if isinstance(value, Value) else Value(list=value))
        except Refusal as refusal:
            return f"`{setting.name}`: {refusal.message}"
    for bound in (definition.minimum, definition.maximum):
        if bound.WhichOneof("kind") not in (None, "null", *_FAMILIES_BY_KIND):
            return "`minimum` and `maximum` are numbers, dates or timestamps."
    if definition.reference_type and not is_entity_type(definition.reference_type):
        return "`reference_type` is not an entity type."
    if len(definition.pattern) > limits.MAX_PATTERN_CHARACTERS:
        return f"A pattern may have at most {limits.MAX_PATTERN_CHARACTERS} characters."
    if definition.pattern and not compile_pattern(definition.pattern):
        return "RE2 does not accept the pattern. It has no backreferences and no lookaround."
    return None


def patched_schema_faults(schema: TypeSchema, patch: SchemaPatch) -> Iterator[Fault]:
    """What the patch has made nonsense of."""
    message = schema.message
    if len(message.fields) > limits.MAX_SCHEMA_FIELDS:
        yield Fault(_TOO_MANY, "schema.fields", f"Declare at most {limits.MAX_SCHEMA_FIELDS}.")
    if message.ByteSize() > limits.MAX_SCHEMA_BYTES:
        yield Fault(_TOO_MANY, "schema", "A schema may take at most 1 MiB.")
    if len(message.identity_rules) > limits.MAX_IDENTITY_RULES:
        most = limits.MAX_IDENTITY_RULES
        yield Fault(_TOO_MANY, "schema.identity_rules", f"At most {most} rules may be in force.")
    for name in patch.fields:
        if name in schema.fields and (problem := _contradiction(schema.fields[name])):
            yield Fault(_INVALID, f"schema.fields.{name}", problem)


def _contradiction(field: FieldConstraints) -> str | None:
    definition = field.definition
    for strategy, needed, sentence in (
        (pb.STRATEGY_UNION, pb.FIELD_TYPE_LIST, "The union strategy needs the type list."),
        (pb.STRATEGY_MAP, pb.FIELD_TYPE_MAP, "The map strategy needs the type map."),
    ):
        if definition.strategy == strategy and definition.type not in (needed, 0):
            return sentence
    if definition.element_type and definition.type not in (pb.FIELD_TYPE_LIST, pb.FIELD_TYPE_MAP):
        return "`element_type` needs the type list or map."
    families = {bound[0] for bound in (field.minimum, field.maximum) if bound}
    if families:
        families.update(_FAMILIES_BY_KIND.get(kind, "") for kind in field.scalar_kinds)
    if len(families) > 1:
        return "`minimum` and `maximum` must suit the field's type, and each other."
    if field.minimum and field.maximum and exceeds(field.minimum, field.maximum):
        return "`minimum` is above `maximum`."
    if definition.max_length and definition.min_length > definition.max_length:
        return "`min_length` is above `max_length`."
    return None


def facts_faults(
    facts: Facts, values: Mapping[str, Decoded], schema: TypeSchema
) -> Iterator[Fault]:
    declared = schema.fields
    for name, value in values.items():
        if name in declared:
            if violation := declared[name].content_violation(value.kind, value.content):
                yield Fault(_VIOLATION, f"fields.{name}", violation)
        # Null passes, so that a field from before the schema was strict can be cleared.
        elif schema.message.strict and value.kind != "null":
            message = f"The schema is strict and does not declare {quoted(name)}."
            yield Fault(_VIOLATION, f"fields.{name}", message)
    for name in facts.removals or ():
        if schema.strategy(name) != pb.STRATEGY_UNION:
            message = "Elements can be removed only from a field with the union strategy."
            yield Fault(_VIOLATION, f"removals.{name}", message)
