"""Reading the past, queries, links and the timeline, through both clients."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from neotoma import NeotomaError, Reference, facts, link


def may(day, hour=0):
    return datetime(2020, 5, day, hour, tzinfo=UTC)


@pytest.fixture
def moved(client, entity_type):
    """Two writes: Ghent, observed on 1 May, and Porto, observed at noon on 20 May."""
    return [
        client.store(entity_type, {"city": city, "n": 1}, key="k", source=city, observed_at=moment)
        for city, moment in [("Ghent", may(1)), ("Porto", may(20, 12))]
    ]


def test_every_read_takes_both_clocks(either, entity_type, moved):
    entity_id = moved[0].entity_id
    stored_at = either.observation(moved[0].observation_id).recorded_at
    for moment, city in [
        ({"known_at": moved[0].position}, "Ghent"),
        ({"known_at": stored_at}, "Ghent"),
        ({"known_at": datetime.now(UTC).date()}, "Porto"),
        ({"valid_at": may(20)}, "Ghent"),
        ({"valid_at": date(2020, 5, 20)}, "Porto"),
    ]:
        snapshots = [
            either.get(entity_id, fields=["city"], **moment),
            either.get_many([entity_id], fields=["city"], **moment)[entity_id],
            *either.list(entity_type, fields=["city"], **moment),
        ]
        assert [snapshot.fields for snapshot in snapshots] == [{"city": city}] * 3, moment
        assert either.count(entity_type, where=[("city", "=", city)], **moment) == 1


def test_history_and_changes_filter_and_follow_their_pages(either, entity_type, moved):
    first, second = (result.position for result in moved)

    def positions(**filters):
        return [entry.position for entry in either.changes(types=[entity_type], **filters)]

    entries = list(either.history(moved[0].entity_id, page_size=1, newest_first=True))
    assert [(e.position, e.fields["city"]) for e in entries] == [
        (second, "Porto"),
        (first, "Ghent"),
    ]
    assert positions(source="Ghent") == positions(observed_until=may(20)) == [first]
    assert positions(observed_since=date(2020, 5, 20), observed_until=date(2020, 5, 20)) == [second]
    assert positions(since=may(30), until=date.max, writer="owner") == [first, second]
    assert positions(until=may(30)) == positions(kinds=["merge"]) == positions(writer="x") == []


def test_a_diff_on_either_clock(either, moved):
    entity_id = moved[0].entity_id
    for found in (
        either.diff(entity_id, moved[0].position, moved[1].position),
        either.diff(entity_id, may(10), clock="valid"),
    ):
        assert [(d.field, d.before.value, d.after.value) for d in found.differences] == [
            ("city", "Ghent", "Porto")
        ]
    created = either.diff(entity_id, 0)
    assert (created.before, [d.before for d in created.differences]) == (None, [None, None])


def test_why_and_diff_join_their_pages(client, entity_type):
    drafts = [facts(entity_type, {"n": n, f"f{n}": n}, key="k") for n in range(1002)]
    client.write(drafts[:2])
    entity_id = client.write(drafts[2:]).entity_id
    assert [claim.value for claim in client.why(entity_id, "n").claims] == [*range(1001, -1, -1)]
    assert len(client.diff(entity_id, 0).differences) == 1003


def test_why_names_the_rule_and_every_claim(either, moved):
    why = either.why(moved[0].entity_id, "city")
    assert (why.strategy, why.rule, why.in_conflict) == ("last_write", "latest", True)
    assert [(c.value, c.status, c.lost_by, c.provenance.source) for c in why.claims] == [
        ("Porto", "winning", None, "Porto"),
        ("Ghent", "standing", "latest", "Ghent"),
    ]
    assert either.why(why.entity_id, "city", limit=1).claims == why.claims[:1]
    assert either.why(why.entity_id, "city", valid_at=may(2)).winner.source == "Ghent"


def test_every_operator_and_both_sort_orders(either, entity_type):
    either.define_schema(entity_type, {"n": {"type": "decimal", "indexed": True}})
    assert either.schema(entity_type).fields["n"]["indexed"] is True
    rows = {9: {"tags": ["vip"]}, 10: {}, 100: {"tags": ["late"]}}
    written = either.write([facts(entity_type, {"n": n, **rows[n]}, new=True) for n in rows])

    def numbers(*where, sort="n", **options):
        listing = either.list(entity_type, where=where, sort=sort, page_size=2, **options)
        return [snapshot.fields["n"] for snapshot in listing]

    for condition, expected in [
        (("n", "=", Decimal("10.0")), [10]),
        (("n", "!=", 10), [9, 100]),
        (("n", "<", 10), [9]),
        (("n", "<=", 10), [9, 10]),
        (("n", ">", 10), [100]),
        (("n", ">=", 10), [10, 100]),
        (("n", "in", {9, 100}), [9, 100]),
        (("tags", "contains", "vip"), [9]),
        (("tags", "exists"), [9, 100]),
        (("tags", "missing", None), [10]),
    ]:
        assert numbers(condition) == expected, condition
    either.delete(written.entity_id)
    assert (numbers(sort="-n"), either.count(entity_type)) == ([100, 10], 2)
    assert numbers(sort="-n", include_deleted=True) == [100, 10, 9]


def test_lookup_and_duplicates(either, entity_type):
    either.define_schema(entity_type, {"email": "text"}, identity=[["email"]])
    email = f"{entity_type}@example.com"
    a, b = (either.store(entity_type, {"email": email}, key=key).entity_id for key in "ab")
    for identifier, expected in [(email.upper(), [a, b]), ({"email": email}, [a, b]), ("a", [a])]:
        assert [s.entity_id for s in either.lookup(identifier, entity_type)] == sorted(expected)
    [group] = either.duplicates(entity_type, entity_id=a)
    assert (group.fields, group.entity_ids, group.entity_count) == (["email"], sorted([a, b]), 2)


def test_one_write_creates_entities_and_links_them(either, entity_type):
    first, second = (facts(entity_type, {"n": n}, new=True) for n in range(2))
    written = either.write([first, second, link(first, "knows", second, {"since": 2019})])
    a, b, _ = (result.entity_id for result in written.results)
    c = either.store(entity_type, {"boss": Reference(b)}, key="c").entity_id
    assert {
        (each.from_id, each.kind, each.is_reference, *each.properties.items())
        for each in either.links(b, page_size=1)
    } == {(a, "knows", False, ("since", 2019)), (c, "boss", True)}
    assert list(either.links(b, direction="outgoing")) == []
    assert either.traverse(a).depths == {a: 0, b: 1, c: 2}
    for bound in ({"depth": 1}, {"kinds": ["knows"]}, {"direction": "outgoing"}):
        assert either.traverse(a, **bound).depths == {a: 0, b: 1}
    either.unlink(a, "knows", b)
    either.link(b, "knows", a)
    assert [(each.from_id, each.to_id) for each in either.links(a)] == [(b, a)]


def test_the_timeline_includes_a_last_day_but_not_a_last_moment(either, entity_type):
    either.define_schema(entity_type, {"due": "date", "paid": "timestamp"})
    stored = either.store(entity_type, {"due": date(2020, 5, 1), "paid": may(2, 9)}, key="k")

    def times(**options):
        return [entry.time for entry in either.timeline(types=[entity_type], **options)]

    assert times(end=date(2020, 5, 2), page_size=1) == [date(2020, 5, 1), may(2, 9)]
    assert times(end=may(2, 9)) == [date(2020, 5, 1)]
    assert times(start=may(2), entity_id=stored.entity_id) == [may(2, 9)]


def test_bad_reads_say_what_is_wrong(client, entity_type, moved):
    known, unknown = moved[0].entity_id, f"{entity_type}_{'0' * 32}"
    naive = may(1).replace(tzinfo=None)
    client.link(known, "knows", client.store(entity_type, {"n": 1}, key="other").entity_id)
    for words, call in [
        ("known_at: The time has no zone", lambda: client.get(known, known_at=naive)),
        ("valid_at: The time has no zone", lambda: client.list(valid_at=naive)),
        ("until: The time has no zone", lambda: client.changes(until=naive)),
        ("after: The time has no zone", lambda: client.diff(known, 0, naive)),
        ("where[0]: The time has no zone", lambda: client.count(where=[("at", ">", naive)])),
        ("Valid time takes", lambda: client.diff(known, 1, clock="valid")),
        ("(field, operator, value)", lambda: client.list(where=("n", "=", 1))),
        ("'~' is not one of", lambda: client.list(where=[("n", "~", 1)])),
        ("needs a list", lambda: client.list(where=[("n", "in", "ab")])),
        ("takes no value", lambda: client.list(where=[("n", "exists", False)])),
        ("not one of both", lambda: client.links(known, direction="up")),
        ("is empty", lambda: client.history("")),
        ("come earlier", lambda: client.write([link(known, "knows", facts(entity_type))])),
        ("LIMIT_EXCEEDED", lambda: client.traverse(known, depth=9)),
        ("LIMIT_EXCEEDED", lambda: client.traverse(known, max_entities=1)),
        ("ENTITY_NOT_FOUND", lambda: client.history(unknown)),
        ("ENTITY_NOT_FOUND", lambda: client.links(unknown)),
        ("FIELD_NOT_FOUND", lambda: client.why(known, "absent")),
    ]:
        with pytest.raises(NeotomaError) as refusal:
            call()
        assert words in f"{refusal.value.reason} {refusal.value}"
