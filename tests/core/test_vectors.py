"""The stored format, frozen. If one of these fails, mend the code: the vectors never change."""

import pytest
from google.protobuf.json_format import ParseDict

from neotoma.identity import observation_id_of
from neotoma.v1.schema_pb2 import SchemaPatch
from neotoma.v1.value_pb2 import Value
from neotoma_server.core import identity
from neotoma_server.core.schemas import TypeSchema
from tests.core import naive
from tests.core.histories import STRATEGIES, id_of, record, schema_of
from tests.core.views import rendered, replay, view_of
from tests.harness.vectors import vectors


def parsed(value):
    return ParseDict(value, Value())


@vectors("identity", "normalisation")
def test_normalisation(case):
    assert identity.folded(case["text"]) == case["folded"]
    assert identity.exact(case["text"]) == case["exact"]


@vectors("identity", "by_key")
def test_entity_id_by_key(case):
    assert identity.entity_id_by_key(case["type"], case["key"]) == case["id"]


@vectors("identity", "by_rule")
def test_entity_id_by_rule(case):
    patch = SchemaPatch(identity_rules=[{"fields": list(case["fields"])}])
    [rule] = TypeSchema(case["type"]).patched(patch, b"", 1).identity_rules
    fields = {name: parsed(value) for name, value in case["fields"].items()}
    assert rule.entity_id(case["type"], fields.get) == case["id"]


@vectors("identity", "observations")
def test_write_and_observation_ids(case):
    write_id = identity.write_id_of(bytes.fromhex(case["header"]))
    assert write_id.hex() == case["write_id"]
    assert observation_id_of(write_id, case["index"], case["entity_id"]) == case["id"]


@vectors("strategies", "cases", "corrections")
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_what_a_strategy_makes_of_claims(case, strategy):
    records = [
        record(
            number,
            {"field": parsed(claim["value"])} if "value" in claim else {},
            correction=claim.get("correction", False),
            remove={"field": map(parsed, claim["remove"])} if "remove" in claim else None,
            source=str(number),
            priority=claim.get("priority", 0),
            supersedes=claim.get("supersedes", ()),
        )
        for number, claim in enumerate(case["claims"])
    ]
    strategies, expected = {"field": STRATEGIES[strategy]}, case[strategy]
    schema = schema_of(strategies)
    snapshot = rendered(replay(records, schema), schema)
    field = snapshot.fields["field"]
    assert naive.plain(field.value) == naive.plain(parsed(expected["value"]))
    assert field.provenance.observation_id == id_of(expected["winner"])
    assert bool(field.conflicts) == expected["conflict"]
    assert view_of(snapshot, strategies) == naive.reduce(records, strategies)
