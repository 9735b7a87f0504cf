"""HTTP, MCP and the command take the same JSON, and each stores what it always has."""

import json
from datetime import date
from decimal import Decimal

import pytest

from tests.cli.conftest import Cli
from tests.mcp.conftest import portal  # noqa: F401
from tests.mcp.hosts import Host, in_process
from tests.web.calling import SPACE, ok, refusal

SCHEMA = {
    "count": "integer",
    "whole": "integer",
    "done": "boolean",
    "ratio": "number",
    "due": "date",
    "code": "text",
    "sizes": {"type": "list", "element_type": "integer", "strategy": "union"},
    "colours": "list",
    "tags": {"strategy": "union"},
}


@pytest.fixture
def stored(interface, request, backend, owner, entity_type, capsys, monkeypatch):
    """Stores fields through the interface, and gives what the server then holds."""
    owner.define_schema(entity_type, SCHEMA)
    monkeypatch.setenv("NEOTOMA_ADDRESS", backend.address)
    monkeypatch.setenv("NEOTOMA_DATA_DIR", str(backend.data_dir))
    monkeypatch.setenv("NEOTOMA_SPACE", SPACE)

    def store(fields):
        if interface == "http":
            body = {"type": entity_type, "key": "a", "fields": fields}
            ok(request.getfixturevalue("api").post("/v1/entities", json=body))
        elif interface == "mcp":
            with Host(request.getfixturevalue("portal"), in_process, backend, "owner") as host:
                host.store(entity_type, fields, key="a")
        else:
            assignments = (f"{name}:={json.dumps(value)}" for name, value in fields.items())
            Cli(capsys).store(entity_type, "--key", "a", *assignments)
        [snapshot] = owner.list(entity_type)
        return snapshot.fields

    return store


def exactly(fields):
    """5, 5.0 and Decimal(5) are all equal."""
    return {name: repr(value) for name, value in fields.items()}


@pytest.mark.parametrize("interface", ["http", "mcp", "command"])
def test_a_declared_type_is_read_however_it_is_spelt(stored):
    given = {"count": "5", "whole": 5.0, "done": "yes", "ratio": "0.5", "due": "2026-05-01"}
    meant = {"count": 5, "whole": 5, "done": True, "ratio": 0.5, "due": date(2026, 5, 1)}
    given |= {"code": "007", "sizes": ["1", 2.0], "colours": "red", "undeclared": "5"}
    meant |= {"code": "007", "sizes": [1, 2], "colours": ["red"], "undeclared": "5"}
    assert exactly(stored(given)) == exactly(meant)


@pytest.mark.parametrize(
    ("interface", "price"), [("http", Decimal("1.5")), ("mcp", 1.5), ("command", Decimal("1.5"))]
)
def test_an_untyped_fraction_is_a_double_only_from_a_model(stored, price):
    assert exactly(stored({"price": 1.5})) == exactly({"price": price})


@pytest.mark.parametrize(
    ("interface", "tags"), [("http", ["[1]"]), ("mcp", [1]), ("command", ["[1]"])]
)
def test_text_for_an_untyped_set_is_an_array_only_from_a_model(stored, tags):
    assert stored({"tags": "[1]"}) == {"tags": tags}


@pytest.mark.parametrize("fields", [{"count": "five"}, {"count": 5.5}, {"done": "perhaps"}])
def test_what_is_not_of_the_type_is_still_refused(api, owner, entity_type, fields):
    owner.define_schema(entity_type, SCHEMA)
    response = api.post("/v1/entities", json={"type": entity_type, "key": "a", "fields": fields})
    assert refusal(response) == (400, "SCHEMA_VIOLATION")


def test_a_removal_can_name_an_element_from_before_the_schema(api, owner, entity_type):
    owner.define_schema(entity_type, {"sizes": {"strategy": "union"}})
    entity_id = owner.store(entity_type, {"sizes": ["5", 5]}, key="a").entity_id
    owner.define_schema(entity_type, SCHEMA)
    ok(api.post("/v1/entities", json={"type": entity_type, "key": "a", "remove": {"sizes": ["5"]}}))
    assert owner.get(entity_id).fields == {"sizes": [5]}
