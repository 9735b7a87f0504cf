"""Patches fold into the same schema in any order."""

from hypothesis import given
from hypothesis import strategies as st

from neotoma.v1 import schema_pb2 as pb
from neotoma.v1.schema_pb2 import FieldDefinition, IdentityRule, SchemaPatch
from neotoma_server.core.schemas import TypeSchema
from tests.core.histories import STRATEGIES, value_of

names = st.sampled_from("ab")
definitions = st.builds(
    FieldDefinition,
    strategy=st.sampled_from([None, 0, *STRATEGIES.values()]),
    required=st.sampled_from([None, False, True]),
    minimum=st.sampled_from([None, value_of(None), value_of(1)]),
    retired=st.booleans(),
)
rules = st.builds(
    IdentityRule, fields=st.lists(names, min_size=1, max_size=2), retired=st.booleans()
)
patches = st.builds(
    SchemaPatch,
    fields=st.dictionaries(names, definitions),
    identity_rules=st.lists(rules, max_size=3),
    strict=st.sampled_from([None, False, True]),
    built_in=st.booleans(),
)


def fold(numbered_patches):
    schema = TypeSchema("thing")
    for position, (number, patch) in enumerate(numbered_patches, 1):
        schema = schema.patched(patch, bytes([number]), position)
    return schema


@given(st.lists(patches, min_size=2, max_size=6), st.data())
def test_the_order_of_arrival_does_not_matter(history, data):
    numbered = list(enumerate(history))
    expected, shuffled = fold(numbered), fold(data.draw(st.permutations(numbered * 2)))
    shuffled.message.version = expected.version
    assert shuffled.message == expected.message
    for name in "ab":
        declared = expected.message.fields.get(name, FieldDefinition()).strategy
        assert shuffled.strategy(name) == (declared or pb.STRATEGY_LAST_WRITE)


def test_the_latest_wins_each_setting_and_a_user_outranks_a_built_in():
    history = [
        SchemaPatch(fields={"a": {"required": True, "max_length": 5}}),
        SchemaPatch(fields={"a": {"max_length": 9}}),
        SchemaPatch(fields={"a": {"max_length": 1, "pattern": "x"}}, built_in=True),
    ]
    expected = FieldDefinition(required=True, max_length=9, pattern="x")
    assert fold(enumerate(history)).message.fields["a"] == expected


def test_rules_go_by_first_appearance_with_users_first():
    def patch(*rules, **settings):
        return SchemaPatch(identity_rules=[{"fields": list(rule)} for rule in rules], **settings)

    history = [patch("z", built_in=True), patch("ba", "c", "d"), patch("e", "ab")]
    history.append(SchemaPatch(identity_rules=[{"fields": ["c"], "retired": True}]))
    in_force = ["".join(rule.fields) for rule in fold(enumerate(history)).identity_rules]
    assert in_force == ["ab", "d", "e", "z"]
