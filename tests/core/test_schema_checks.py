"""What a schema accepts, and which schemas are accepted."""

from datetime import date
from decimal import Decimal

import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from neotoma.v1 import schema_pb2 as pb
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.constraints import FieldConstraints
from neotoma_server.core.records import values_of
from neotoma_server.core.schema_checks import facts_faults, patch_faults, patched_schema_faults
from neotoma_server.core.schemas import TypeSchema
from tests.core.histories import list_of, record, value_of

DAY = date(2026, 5, 1)
NOON = Timestamp(seconds=1_777_636_800)
NEXT_MIDNIGHT = Timestamp(seconds=NOON.seconds + 12 * 3600)
CONTACT, COMPANY = (Value(reference=f"{name}_{'0' * 32}") for name in ("contact", "company"))
SAMPLES = ["a", True, 1, 1.5, Decimal("1.5"), DAY, NOON, CONTACT, [], {}]


def definition(**settings):
    for name, setting in settings.items():
        if name in ("minimum", "maximum"):
            settings[name] = value_of(setting)
        elif name == "allowed":
            settings[name] = list_of(setting)
        elif name in ("type", "element_type") and isinstance(setting, str):
            settings[name] = f"FIELD_TYPE_{setting.upper()}"
    return pb.FieldDefinition(**settings)


def violation(settings, content):
    return FieldConstraints(definition(**settings)).violation(value_of(content))


def faults_of_last(*settings_of_patches):
    schema = TypeSchema("thing")
    for position, settings in enumerate(settings_of_patches, 1):
        patch = pb.SchemaPatch(fields={"a": definition(**settings)})
        if faults := list(patch_faults(patch)):
            return faults
        schema = schema.patched(patch, bytes([position]), position)
    return list(patched_schema_faults(schema, patch))


@pytest.mark.parametrize(
    ("field_type", "kinds"),
    [
        *((kind, {kind}) for kind in ("text", "boolean", "integer", "date", "timestamp")),
        ("list", {"list"}),
        ("map", {"map"}),
        ("decimal", {"decimal", "integer"}),
        ("number", {"decimal", "integer", "double"}),
        ("date_or_timestamp", {"date", "timestamp"}),
        ("reference", {"reference", "text"}),
    ],
)
def test_a_type_accepts_its_kinds_and_null(field_type, kinds):
    accepted = [c for c in [None, *SAMPLES] if not violation({"type": field_type}, c)]
    assert {value_of(content).WhichOneof("kind") for content in accepted} == {"null", *kinds}


@pytest.mark.parametrize(
    ("settings", "accepted", "refused", "cause"),
    [
        ({"allowed": ["open", 2]}, ["open", 2.0, ["open"]], ["Open", "2", [3]], "'open', '2'"),
        ({"minimum": 0}, [0, -0.0, 5e-324], [-1, Decimal("-0.01"), "1", DAY], "at least 0"),
        ({"maximum": 2**53}, [2.0**53, -1], [2**53 + 1, True], "at most 9007199254740992"),
        ({"maximum": Decimal("0.1")}, [0.1], [0.10000000000000002], "at most 0.1"),
        ({"minimum": DAY}, [DAY, NOON], [date(2026, 4, 30), 1], "at least 2026-05-01"),
        ({"maximum": DAY}, [DAY, NOON], [NEXT_MIDNIGHT], "at most 2026-05-01"),
        ({"min_length": 2}, ["ab"], ["", "🐀"], "at least 2 characters"),
        ({"max_length": 2}, ["🐀🐀"], ["abc", {"key": "abc"}], "at most 2 characters"),
        ({"pattern": "a|b."}, ["a", "b🐀"], ["ab", "a\n", "xa", ""], "must match"),
        ({"type": "list", "element_type": "text"}, [[], ["a"]], [["a", 1]], "Each element"),
        ({"type": "map", "element_type": "text"}, [{"a": None}], [{"a": []}], "Each element"),
        ({"reference_type": "contact"}, [CONTACT, "Ada"], [COMPANY], "point to a contact"),
    ],
)
def test_a_constraint_draws_its_line(settings, accepted, refused, cause):
    assert [violation(settings, content) for content in accepted] == [None] * len(accepted)
    for content in refused:
        assert cause in (violation(settings, content) or "")


def test_a_pattern_that_would_backtrack_for_ever_is_answered():
    assert violation({"pattern": "(a+)+b"}, "a" * 500_000)
    assert not violation({"pattern": "(a+)+b"}, "a" * 500_000 + "b")


@pytest.mark.parametrize(
    ("patches", "cause"),
    [
        ([{"pattern": r"(a)\1"}], "RE2"),
        ([{"pattern": "((a{100}){100}){100}"}], "RE2"),
        ([{"pattern": "a" * 1001}], "at most 1000"),
        ([{"type": 99}], "does not know"),
        ([{"description": "\0"}], "NUL"),
        ([{"minimum": "a"}], "numbers, dates or timestamps"),
        ([{"allowed": [float("nan")]}], "NaN"),
        ([{"reference_type": "No"}], "not an entity type"),
        ([{"minimum": 2}, {"maximum": 1.5}], "`minimum` is above"),
        ([{"minimum": NEXT_MIDNIGHT}, {"maximum": DAY}], "`minimum` is above"),
        ([{"minimum": 2}, {"maximum": DAY}], "must suit"),
        ([{"minimum": 2}, {"type": "text"}], "must suit"),
        ([{"min_length": 3}, {"max_length": 2}], "`min_length` is above"),
        ([{"strategy": pb.STRATEGY_UNION}, {"type": "text"}], "needs the type list"),
        ([{"type": "list"}, {"strategy": pb.STRATEGY_MAP}], "needs the type map"),
        ([{"type": "text", "element_type": "text"}], "`element_type` needs"),
    ],
)
def test_a_senseless_patch_is_refused(patches, cause):
    [fault] = faults_of_last(*patches)
    assert fault.path == "schema.fields.a"
    assert cause in fault.message


@pytest.mark.parametrize(
    "patches",
    [
        [{"minimum": 2, "maximum": 2.0}],
        [{"minimum": 2}, {"minimum": None, "type": "text"}],
        [{"min_length": 3, "max_length": 5}, {"max_length": 0}],
        [{"type": "list", "element_type": "integer", "minimum": 1}],
        # A day as the maximum includes all of that day.
        [{"minimum": NOON, "maximum": DAY}],
    ],
)
def test_a_patch_that_leaves_room_for_a_value_is_accepted(patches):
    assert faults_of_last(*patches) == []


@pytest.mark.parametrize(("strict", "undeclared"), [(False, set()), (True, {"fields.extra"})])
def test_facts_are_faulted_field_by_field(strict, undeclared):
    fields = {"age": definition(type="integer"), "tags": definition(strategy=pb.STRATEGY_UNION)}
    schema = TypeSchema("thing").patched(pb.SchemaPatch(fields=fields, strict=strict), b"", 1)
    stated = record(0, {"age": "secret", "extra": 1, "old": None}, remove={"tags": [1], "x": [1]})
    faults = list(facts_faults(stated.observation.facts, values_of(stated.observation), schema))
    assert {fault.path for fault in faults} == {"fields.age", "removals.x", *undeclared}
    assert not any("secret" in fault.message for fault in faults)
