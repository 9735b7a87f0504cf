"""Groups, paths, leniency and sort keys, against a naive evaluator and at their limits."""

from datetime import date
from random import Random

import pytest

from neotoma import NeotomaError, facts
from neotoma_server.core import limits
from tests.model import conditions as model

INDEXED = ("status", "n", "at", "due", "tags", "prefs", "meta")


@pytest.mark.parametrize("is_indexed", [False, True])
def test_random_questions_get_the_naive_answer(client, entity_type, is_indexed):
    random = Random(f"questions {is_indexed}")
    fields = {name: model.DECLARED.get(name, {}) | {"indexed": is_indexed} for name in INDEXED}
    client.define_schema(entity_type, fields)
    rows = [model.random_fields(random) for _ in range(50)]
    written = client.write([facts(entity_type, row, key=str(n)) for n, row in enumerate(rows)])
    entities = {result.entity_id: row for result, row in zip(written.results, rows, strict=True)}
    past = client.info().position
    live = dict(entities)
    for entity_id in list(entities)[:5]:
        client.delete(entity_id)
        del live[entity_id]

    partial_answers = 0
    for _ in range(80):
        where = [model.random_condition(random) for _ in range(random.choice([1, 1, 2]))]
        sort = [
            random.choice(["", "-"]) + name
            for name in random.sample(model.SORT_FIELDS, random.randint(1, 3))
        ]
        view = random.choice([{}] * 6 + [{"include_deleted": True}, {"known_at": past}])
        expected = model.listed(entities if view else live, where, sort)
        listing = client.list(
            entity_type, where=where, sort=sort, fields=["rank"], page_size=13, **view
        )
        assert [each.entity_id for each in listing] == expected, (where, sort, view)
        assert client.count(entity_type, where=where, **view) == len(expected), (where, view)
        partial_answers += 0 < len(expected) < len(live)
    assert partial_answers > 30


def nested(depth):
    condition = ("at", "!=", date(2026, 5, 1))
    for level in range(depth - 1):
        condition = {("none", "any", "all")[level % 3]: [("n", ">", level), condition]}
    return {"lenient": [condition], "time_zone": "Asia/Tokyo"}


@pytest.mark.slow
def test_the_largest_questions_are_answered_and_larger_ones_refused(client, entity_type):
    client.store(entity_type, {"n": "1"}, key="a")
    most = limits.MAX_COMPARISONS
    days = [date.fromordinal(700_000 + n) for n in range(most + 1)]
    for where in (
        nested(limits.MAX_FILTER_DEPTH),
        {"lenient": [("at", "in", days[:most])], "time_zone": "Asia/Tokyo"},
        {"lenient": [("at", "in", [date.min, date.max])], "time_zone": "Asia/Tokyo"},
        {"any": [("n", "in", list(range(n, n + 160))) for n in range(most)]},
        {"any": [(("m", f"k{n}"), "in", list(range(8))) for n in range(most)]},
    ):
        assert client.count(entity_type, where=[where]) == len(
            list(client.list(entity_type, where=[where]))
        )
    for options in (
        {"where": [nested(limits.MAX_FILTER_DEPTH + 1)]},
        {"where": [{"any": [("n", "exists")] * (most + 1)}]},
        {"where": [{"lenient": [("at", "in", days)]}]},
        {"where": [{"any": [("n", "in", list(range(1000)))] * 17}]},
        {"sort": ["n"] * (limits.MAX_SORT_KEYS + 1)},
    ):
        with pytest.raises(NeotomaError) as refusal:
            client.list(entity_type, **options)
        assert refusal.value.reason == "LIMIT_EXCEEDED"


@pytest.mark.one_engine
@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ({"lenient": [], "time_zone": "../../etc/passwd"}, "not a time zone"),
        ({"lenient": [], "time_zone": "Europe"}, "not a time zone"),
        ({"any": [], "time_zone": "UTC"}, "takes no time zone"),
        ({"either": []}, "Expected a group"),
        ({"any": [("", "exists")]}, "may not be empty"),
    ],
)
def test_a_malformed_group_is_refused(client, entity_type, condition, words):
    with pytest.raises(NeotomaError, match=words):
        client.count(entity_type, where=[condition])
