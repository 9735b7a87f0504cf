"""Queries: their values, names, moment and grants, and what they cannot do."""

import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from neotoma import Client, Key, NeotomaError, Reference, _sql, facts
from neotoma._client import scans

NOON = datetime(2026, 3, 4, 12, 0, 0, 8, UTC)


def rows(client, query, *parameters, **options):
    return [tuple(row.values()) for row in client.sql(query, *parameters, **options)]


def refusal(client, query):
    with pytest.raises(NeotomaError) as raised:
        client.sql(query)
    assert raised.value.reason == "INVALID_QUERY"
    return raised.value.message


def test_sums_groups_and_joins_now_and_then(join):
    client = join()
    ada, bo = (client.store("buyer", {"name": name}, key=name).entity_id for name in ("Ada", "Bo"))
    for key, (buyer, amount) in enumerate([(ada, "0.10"), (ada, "0.2"), (bo, "7")]):
        fields = {"buyer": Reference(buyer), "amount": Decimal(amount)}
        then = client.store("bill", fields, key=str(key)).position
    between = datetime.now(UTC)
    client.merge(bo, ada)
    query = """SELECT name, sum(amount) FROM Bill JOIN links ON from_id = bill.entity_id
        JOIN buyer ON to_id = buyer.entity_id GROUP BY ALL ORDER BY ALL"""
    assert [total for _, total in rows(client, query)] == [Decimal("7.30")]
    for moment in (then, between):
        assert rows(client, query, known_at=moment) == [("Ada", Decimal("0.30")), ("Bo", 7)]
    assert client.sql(query, known_at=between).position == then
    assert client.sql(query, known_at=between + timedelta(days=9)).position == then + 1
    assert rows(client, "SELECT count(*) FROM bill", known_at=0) == [(0,)]
    assert rows(client, "SELECT count(*) FROM bill WHERE buyer = ?", [Reference(bo)]) == [(1,)]
    assert rows(client, "SELECT $text", {"text": "'; --"}) == [("'; --",)]


@pytest.mark.one_engine
def test_every_value_arrives_and_a_surprise_has_a_note(owner):
    huge = Decimal("1" * 39)
    # Two values, the column's type, what is read if that differs, and whether there is a note.
    cases = [
        ([2**63 - 1, None], "BIGINT", None, False),
        ([Decimal("-19.90"), 3], "DECIMAL(38,2)", None, False),
        ([0.1 + 0.2, 3], "DOUBLE", None, False),
        ([0.5, 2**53 + 1], "DECIMAL(38,1)", None, False),
        ([0.1, Decimal("0.25")], "DECIMAL(38,2)", [Decimal("0.1"), Decimal("0.25")], False),
        ([1e20, Decimal("0.5")], "DECIMAL(38,1)", None, False),
        ([huge, 1], "VARCHAR", [str(huge), "1"], True),
        ([date.min, date.max], "DATE", None, False),
        ([NOON, None], "TIMESTAMP WITH TIME ZONE", None, False),
        (
            [NOON, NOON.date()],
            "TIMESTAMP WITH TIME ZONE",
            [NOON, datetime(2026, 3, 4, tzinfo=UTC)],
            True,
        ),
        ([5, ""], "VARCHAR", ["5", ""], True),
        ([True, 1], "VARCHAR", ["true", "1"], True),
        ([["é"], "b"], "VARCHAR", ['["é"]', "b"], True),
        ([None, [Decimal("1.5"), None]], "DECIMAL(38,1)[]", None, False),
        ([[[1], []], []], "BIGINT[][]", None, False),
        ([[1, "1"], []], "JSON", None, False),
        ([{"a": {"b": 2**63 - 1}}, [{}]], "JSON", None, False),
        ([None, None], "VARCHAR", None, False),
    ]
    for row in (0, 1):
        fields = {f"f{n:02}": case[0][row] for n, case in enumerate(cases)}
        owner.store("item", fields, key=str(row))
    result = owner.sql("SELECT * FROM item ORDER BY entity_keys")
    types = {row["column_name"]: row["column_type"] for row in owner.sql("DESCRIBE item")}
    for n, (values, sql_type, read, has_note) in enumerate(cases):
        name = f"f{n:02}"
        assert (types[name], [row[name] for row in result]) == (sql_type, read or values)
        assert any(name in note for note in result.notes) == has_note, name
    assert owner.sql("SELECT count(*), max(f00) FROM item").notes == []
    assert "several kinds: integer, text" in refusal(owner, "SELECT sum(f10) FROM item")


@pytest.mark.one_engine
def test_a_schema_gives_columns_before_any_value_does(owner):
    owner.define_schema("bill", {"amount": "decimal", "due": "date", "tags": "list", "m": "map"})
    query = "SELECT sum(amount), max(year(due)), max(len(tags)), max(m.a) FROM bill"
    assert rows(owner, query) == [(None,) * 4]


@pytest.mark.one_engine
def test_an_entity_of_several_pages_is_whole(owner):
    for name in "abcde":
        owner.store("big", {name: name * 1_000_000}, key="one")
    assert rows(owner, "SELECT len(a || b || c || d || e) FROM big") == [(5_000_000,)]


@pytest.mark.one_engine
def test_names_stay_data(owner, cli):
    odd = 'x"; DROP TABLE t; --[/b]\x1b'
    fields = {"N": 1, "n": 2, "n#1": 3, "Entity_ID": 4, odd: 5, "É": 6, "é": 7}
    entity_id = owner.store("select", fields, key="a").entity_id
    [row] = owner.sql('SELECT * EXCLUDE (entity_type, entity_keys) FROM "select"')
    renamed = {"N#2": 1, "n#3": 2, "n#1": 3, "Entity_ID#1": 4}
    assert row == {"entity_id": entity_id, odd: 5, "É": 6, "é": 7} | renamed
    assert "'n' is the column 'n#3'" in refusal(owner, 'SELECT n FROM "select"')
    assert "--[/b]" in (printed := cli.text("sql", 'FROM "select"'))
    assert "\x1b" not in printed

    for name in ("links", "pg_type", "sqlite_master"):
        owner.store(name, {"mine": name}, key="a")
    assert rows(owner, "SELECT mine FROM _links") == [("links",)]
    assert rows(owner, "SELECT a.mine, b.mine FROM pg_type a, sqlite_master b") == [
        ("pg_type", "sqlite_master")
    ]
    [note] = owner.sql("FROM links").notes
    assert "`_links`" in note
    assert list(owner.sql("SELECT 1 AS a, 2 AS a")) == [{"a": 1, "a#2": 2}]


@pytest.fixture
def on_each_table(monkeypatch):
    """Calls a function with a type's name after each page of it."""

    def watch(function):
        def scan(session, entity_type, position, take):
            def take_and_tell(page):
                take(page)
                function(entity_type)

            return scans.scan_entities(session, entity_type, position, take_and_tell)

        monkeypatch.setattr(_sql, "scan_entities", scan)

    return watch


def test_all_tables_are_of_one_position(owner, on_each_table, monkeypatch):
    def write(n):
        done = owner.write(facts(t, {"n": n}, key=str(k)) for t in "az" for k in range(5 + n))
        owner.link(done.results[0].entity_id, f"kind{n}", done.results[-1].entity_id)

    write(0)
    monkeypatch.setattr(scans, "MAX_PAGE_SIZE", 2)
    on_each_table(lambda _: write(1))
    query = "SELECT count(*), sum(a.n + z.n), list(DISTINCT kind) FROM a, z, links"
    assert rows(owner, query) == [(25, 0, ["kind0"])]
    assert owner.count("z") == 6


@pytest.mark.one_engine
def test_only_named_tables_are_read(owner, on_each_table):
    owner.write(facts(name, {"c": 1}, key="k") for name in "abcd")
    on_each_table((read := []).append)
    query = "WITH b AS (FROM a), d AS (FROM d) SELECT c, 'c' FROM b WHERE c IN (SELECT c FROM d)"
    assert rows(owner, query) == [(1, "c")]
    assert read == ["a", "d"]
    counting = "WITH RECURSIVE r(n) AS (SELECT 1 UNION SELECT n + 1 FROM r WHERE n < 2) FROM r"
    assert rows(owner, counting) == [(1,), (2,)]


def test_a_key_sees_only_what_it_may_read(owner, shared_server, entity_type):
    bill, task = (owner.store(name, {"title": "t"}, key="a").entity_id for name in ("bill", "task"))
    for ends in ((bill, task), (task, bill), (bill, bill)):
        owner.link(ends[0], "about", ends[1])
    owner.store("bill", {"task": Reference(task)}, key="a")
    key = Key.generate()
    owner.register_key(entity_type, key.public_key, ["read:bill"])
    with Client(shared_server.address, key=key, space=entity_type) as clerk:
        assert rows(clerk, "SELECT entity_id FROM bill") == [(bill,)]
        assert rows(clerk, "SELECT from_id, to_id FROM links") == [(bill, bill)]
        assert refusal(clerk, "FROM task") == refusal(clerk, "FROM nil").replace("nil", "task")
    assert len(owner.sql("FROM links")) == 4


@pytest.mark.one_engine
def test_a_query_changes_nothing_and_reaches_nothing(owner, tmp_path, monkeypatch):
    position = owner.store("bill", {"n": 1}, key="a").position
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.csv").write_text("a\nprivate\n")
    (tmp_path / ":memory:.wal").write_text("private")
    for query in (
        "",
        "DELETE FROM bill",
        "SELECT 1; SELECT 2",
        "COPY bill TO 'out.csv'",
        "ATTACH 'out.db'",
        "LOAD json",
        "SET enable_external_access = true",
    ):
        assert "one SELECT" in refusal(owner, query)
    for source in ("'own.csv'", "read_csv('own.csv')", "glob('*')", "read_text(':memory:.wal')"):
        assert "private" not in refusal(owner, f"FROM {source}")
    assert "locked" in refusal(owner, "FROM enable_logging(storage='file', storage_path='log')")
    assert "no table 'self'" in refusal(owner, "FROM self")
    for name in (
        "enable_external_access",
        "autoinstall_known_extensions",
        "autoload_known_extensions",
    ):
        assert rows(owner, "SELECT current_setting(?)", [name]) == [(False,)]
    assert rows(owner, "SELECT current_setting('lock_configuration')") == [(True,)]
    assert {path.name for path in tmp_path.iterdir()} == {"own.csv", ":memory:.wal"}
    assert owner.info().position == position


@pytest.mark.one_engine
def test_the_command(owner, cli, monkeypatch):
    owner.store("bill", {"n": 2**62, "amount": Decimal("1.50"), "at": NOON}, key="a")
    owner.store("bill", {"n": 2**62, "at": "soon"}, key="b")
    query = 'SELECT sum(n) n, sum(amount) amount, max("at")::DATE AS day FROM bill'
    assert cli.json("sql", query, "--known-at", 1) == {
        "n": 2**62,
        "amount": "1.50",
        "day": "2026-03-04",
    }
    assert cli.json("sql", "SELECT sum(n) n FROM bill") == {"n": 2**63}
    outcome = cli.run("sql", "FROM bill")
    assert "2 rows" in outcome.out
    assert "Note: bill: The column 'at' is text" in outcome.err
    odd = "SELECT ['inf'::DOUBLE] a, TIME '01:02' b, INTERVAL 1 MONTH c, '101'::BIT d"
    assert list(cli.json("sql", odd).values()) == [
        ["Infinity"],
        "01:02:00",
        {"months": 1, "days": 0, "seconds": 0},
        "101",
    ]
    assert "syntax error" in cli.error("sql", "SELECT FROM WHERE")
    assert "VARCHAR" in cli.error("sql", "SELECT DATE '12000-01-01'")
    for catalog in ("SHOW TABLES", "FROM information_schema.tables"):
        assert "neotoma types" in cli.error("sql", catalog)
    assert "where the log ends" in cli.error("sql", "FROM bill", "--known-at", 99)
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert "pip install 'neotoma[sql]'" in cli.error("sql", "SELECT 1")
