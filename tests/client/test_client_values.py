"""Plain Python values go in and come back unchanged; others are refused before signing."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from neotoma import NeotomaError, Reference, facts, schema_patch
from neotoma._protocol import limits
from neotoma_server.core import limits as server_limits


def nested(depth):
    return {"in": nested(depth - 1)} if depth else 1


VALUES = {
    "big": 9007199254740993,
    "lowest": -(2**63),
    "price": Decimal("19.90"),
    "double": 0.1,
    "no": False,
    "cleared": None,
    "empty": "",
    "text": "Zoë 北京 \x1b[31m",
    "day": date(2026, 5, 1),
    "moment": datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
    "other": Reference("contact_" + "0" * 32),
    "containers": [[], {}, {"a": [None, Decimal("-0.10")]}],
    "deepest": nested(24),
    'odd "name" 100%.': 1,
}


def test_every_kind_of_value_reads_back_exactly(either, entity_type):
    fields = either.get(either.store(entity_type, VALUES, key="k").entity_id).fields
    assert {name: repr(value) for name, value in fields.items()} == {
        name: repr(value) for name, value in VALUES.items()
    }


def test_tuples_sets_and_other_zones_read_back_in_their_plain_form(client, entity_type):
    noon_in_ghent = datetime(2026, 5, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    values = {"pair": (2, 1), "set": {"b", "a"}, "at": noon_in_ghent, "exp": Decimal("1E+3")}
    fields = client.get(client.store(entity_type, values, key="k").entity_id).fields
    assert fields == {"pair": [2, 1], "set": ["a", "b"], "at": noon_in_ghent, "exp": 1000}


LOOP = []
LOOP.append(LOOP)
UNSTORABLE = {
    "nan": (float("nan"), "INVALID_VALUE"),
    "infinite decimal": (Decimal("Infinity"), "INVALID_VALUE"),
    "vast decimal": (Decimal("1E+999999999"), "INVALID_VALUE"),
    "over int64": (2**63, "INVALID_VALUE"),
    "naive": (datetime.fromisoformat("2026-05-01T09:00"), "INVALID_VALUE"),
    "before year 1": (datetime(1, 1, 1, tzinfo=timezone(timedelta(hours=1))), "INVALID_VALUE"),
    "bytes": (b"raw", "INVALID_VALUE"),
    "nul": ("a\0b", "INVALID_VALUE"),
    "surrogate": ("\ud800", "INVALID_VALUE"),
    "number as key": ({1: "one"}, "INVALID_VALUE"),
    "nan inside": ([{"a": float("nan")}], "INVALID_VALUE"),
    "too deep": (nested(25), "LIMIT_EXCEEDED"),
    "circular": (LOOP, "LIMIT_EXCEEDED"),
    "too big": ("x" * (2**20 + 100), "LIMIT_EXCEEDED"),
}


@pytest.mark.parametrize("case", UNSTORABLE)
def test_an_unstorable_value_is_refused_by_name(case):
    value, reason = UNSTORABLE[case]
    with pytest.raises(NeotomaError) as refusal:
        facts("thing", {"fine": 1, "amount": value}, key="k")
    assert (refusal.value.code, refusal.value.reason) == ("INVALID_ARGUMENT", reason)
    assert [fault.field for fault in refusal.value.faults] == ["fields.amount"]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: facts("thing", {}, key="k", new=True), "one way only"),
        (lambda: facts("thing", {}, key=7), "key: Expected text"),
        (lambda: facts("thing", {}, priority=2**31), "priority"),
        (lambda: facts("thing", remove={"tags": "vip"}), "remove.tags"),
        (lambda: facts("thing", [("a", 1)]), "mapping"),
        (lambda: schema_patch("thing", {"a": "money"}), "not one of text"),
        (lambda: schema_patch("thing", {"a": {"requird": True}}), "No such setting"),
        (lambda: schema_patch("thing", identity=["email"]), "list of fields"),
    ],
)
def test_a_mistaken_argument_is_explained(make, words):
    with pytest.raises(NeotomaError, match=words):
        make()


def test_the_clients_limits_are_the_servers():
    names = [name for name in vars(limits) if name.isupper()]
    assert [getattr(limits, n) for n in names] == [getattr(server_limits, n) for n in names]
