"""Keyword search, as a caller meets it."""

from datetime import date
from decimal import Decimal

import pytest

from neotoma import NeotomaError, Reference, facts
from neotoma.v1.search_service_pb2 import SearchRequest
from neotoma.v1.search_service_pb2_grpc import SearchServiceStub
from tests.harness.wire import Signer, open_channel
from tests.peers.sites import failure_of
from tests.search.finding import searched, store_texts

TEXTS = {
    "k1": "Call O'Dowd-Reyes about the a/b test",
    "k2": "我们明天下午在北京开会讨论预算",
    "k3": "Inés moved to Łódź, on the Hauptstraße",
    "k4": "Ｗｉｄｅ letters and a ﬁnal ligature",
    "k5": "Ёлка в Москве",
    "k6": "東京のカフェで打ち合わせ",
    "k7": "พรุ่งนี้ประชุมที่กรุงเทพ",
    "k8": "내일 서울에서 만나요",
    "k9": "مُحَمَّد في القاهرة",
    "k10": "दिल्ली में बैठक",
    "k11": "She was painting sunrises",
    "k12": "The Who",
    "k13": "Launch day 🚀 for Acme™",
}
QUERIES = {
    "O'Dowd-Reyes a/b": "k1",
    "o’dowd": "k1",
    "北京开会": "k2",
    "预算": "k2",
    "ines LODZ": "k3",
    "Ine\u0301s": "k3",
    "hauptstrasse": "k3",
    "wide": "k4",
    "final": "k4",
    "елка": "k5",
    "ｶﾌｪ": "k6",
    "กรุงเทพ": "k7",
    "서울": "k8",
    "محمد": "k9",
    "दिल्ली": "k10",
    "When did she paint a sunrise?": "k11",
    "the who": "k12",
    "🚀": "k13",
    "acme": "k13",
}


def test_words_are_found_in_any_script_and_spelling(owner, find):
    store_texts(owner, **TEXTS)
    assert {query: find(query)[0] for query in QUERIES} == QUERIES
    assert find("What was the weather?") == find("दल") == []


def test_no_character_of_a_query_is_syntax(owner, find):
    store_texts(owner, one="plain words", two="other things")
    for text in ('"plain', "plain*", "-plain", "NOT plain", "text:(plain", "plain'; --", "%plain_"):
        assert find(text) == ["one"]
    assert find("%") == find("?!") == []


def test_rare_words_more_words_and_short_texts_rank_higher(owner, find):
    store_texts(
        owner,
        both="apple quince",
        rare="quince tart",
        short="apple pie",
        long="apple crumble with custard and cream",
    )
    assert find("apple quince") == ["both", "rare", "short", "long"]
    assert find("apple quince", limit=2) == ["both", "rare"]


def test_keys_numbers_dates_and_nested_values_are_searched(owner):
    other = Reference("contact_" + "a" * 32)
    fields = {"total": Decimal("19.90"), "seats": 417, "due": date(2031, 5, 1), "paid": True}
    fields |= {"lines": [{"item": "stapler"}], "payer": other}
    owner.store("bill", fields, key="INV-2041")
    shown = {
        text: [(hit.field, hit.snippet) for hit in searched(owner, text)]
        for text in ("inv 2041", "19.90", "417", "2031", "staplers", "true", "a" * 32)
    }
    assert shown == {
        "inv 2041": [("", "INV-2041")],
        "19.90": [("total", "19.90")],
        "417": [("seats", "417")],
        "2031": [("due", "2031-05-01")],
        "staplers": [("lines", "item: stapler")],
        "true": [],
        "a" * 32: [],
    }


def test_the_end_of_a_large_entity_is_found_and_shown(owner):
    body = "Some filler.\n" * 75_000 + "The <b>heron</b> landed. " + "More filler. " * 100
    owner.store("note", {"body": body, "tags": [f"tag{n}" for n in range(500)]}, key="long")
    (hit,) = searched(owner, "filler herons")
    assert hit.field == "body" and "The <b>heron</b> landed." in hit.snippet
    assert hit.snippet[0] == hit.snippet[-1] == "…" and len(hit.snippet) <= 202
    assert "tag499" in searched(owner, "tag499").hits[0].snippet


def test_types_and_filters_apply_before_the_limit(owner, find):
    owner.write([facts("memo", {"text": "tape", "n": n}, key=f"m{n}") for n in range(300)])
    owner.store("memo", {"text": "tape is the least of this long text", "n": -1}, key="least")
    owner.store("memo", {"text": "glue", "n": -2}, key="glue")
    owner.store("task", {"title": "Order much more tape today"}, key="task")
    assert find("tape", "task") == find("tape", where=[("n", "missing")]) == ["task"]
    assert find("tape", where=[("n", "<", 0)], limit=3) == ["least"]
    assert len(find("tape", "memo", where=[("n", ">=", 100)], limit=3)) == 3
    tied = [hit.entity_id for hit in searched(owner, "tape", "memo", "task", limit=1000)]
    assert len(tied) == 302 and tied[:300] == sorted(tied[:300])
    assert [hit.entity_id for hit in searched(owner, "tape")] == tied[:10]


def test_a_key_that_reads_one_type_learns_nothing_of_the_others(owner, agent):
    reader = agent("read:task")
    store_texts(owner, "task", a="merger call", b="budget call", c="merger budget and more")
    before = searched(reader, "merger budget layoffs").hits
    assert len(before) == 3

    store_texts(owner, "secret", **{f"s{n}": "merger layoffs" + " very" * n for n in range(20)})
    assert searched(reader, "merger budget layoffs").hits == before
    assert searched(reader, "merger budget layoffs", "task", "secret").hits == before
    assert searched(reader, "layoffs").hits == searched(reader, "merger", "secret").hits == []
    assert searched(owner, "merger budget layoffs").hits[0].score != before[0].score


def test_spaces_are_apart(client, find, entity_type):
    store_texts(client, entity_type, outside=entity_type)
    assert len(searched(client, entity_type)) == 1
    assert find(entity_type) == []


@pytest.mark.one_engine
def test_both_clients_search(connect, shared_server, entity_type):
    client = connect(shared_server.address, data_dir=shared_server.data_dir)
    written = client.store(entity_type, {"text": "A heron"}, key="a")
    found = client.search("herons", entity_type, mode="hybrid", wait_seconds=60)
    assert (found.mode, found.is_current, found.position) == ("keyword", True, written.position)
    assert [(hit.entity_id, hit.type) for hit in found] == [(written.entity_id, entity_type)]
    for options in ({"limit": 0}, {"mode": "fuzzy"}, {"wait_seconds": float("nan")}):
        with pytest.raises(NeotomaError, match=next(iter(options))):
            client.search("heron", **options)


@pytest.mark.one_engine
def test_bad_requests_are_refused(client, shared_server):
    assert failure_of(client.search, " ").reason == "INVALID_REQUEST"
    assert failure_of(client.search, "a" * 1001).reason == "LIMIT_EXCEEDED"
    assert failure_of(client.search, "a", where=[("n", "exists")] * 17).reason == "LIMIT_EXCEEDED"
    assert "type" in failure_of(client.search, "a", "Not A Type").message
    with open_channel(shared_server) as channel:
        search, metadata = SearchServiceStub(channel).Search, Signer(shared_server).metadata
        for field, value in (("limit", -1), ("limit", 1001), ("max_wait_ms", 60_001), ("mode", 9)):
            with pytest.raises(Exception, match=f"(?i){field}"):
                search(SearchRequest(text="a", **{field: value}), metadata=metadata)
        assert not search(SearchRequest(text="\0zyx\0"), metadata=metadata).hits


@pytest.mark.one_engine
def test_the_command(owner, cli):
    ids = store_texts(owner, a="A heron\x1b[31m landed", b="A stork")
    owner.store("bird", {"name": "Grey heron", "wings": 2}, key="grey")
    (line,) = cli.lines("search", "heron", "landed", "--type", "memo")
    assert line.pop("score") > 0
    assert line == {
        "entity_id": ids["a"],
        "type": "memo",
        "field": "text",
        "snippet": "A heron\x1b[31m landed",
        "title": "a",
        "mode": "keyword",
        "is_current": True,
    }
    shown = cli.text("search", "heron")
    assert "\x1b" not in shown and shown.endswith("2 hits, by keyword search\n")
    assert len(cli.lines("search", "heron", "--type", "bird", "--where", "wings:=2")) == 1
    assert "no embedding model" in cli.run("search", "heron", "--mode", "semantic").err
