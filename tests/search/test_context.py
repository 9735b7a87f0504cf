"""What counts beside an entity's own words: neighbours, speakers, dates, types and languages."""

import json
from collections import Counter
from contextlib import closing
from datetime import date
from hashlib import sha256
from random import Random

import pytest
from sqlalchemy import select

from neotoma import facts, schema_patch
from neotoma._protocol.signing import format_version_of
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.values import comparable
from neotoma_server.store.opening import open_database
from neotoma_server.store.packing import decompress
from neotoma_server.store.tables import search_pages
from tests.erasure.traces import erase, tables_holding
from tests.harness.release import ReleasedServer
from tests.harness.server import Server
from tests.peers.sites import failure_of
from tests.search.finding import keys_found, searched, store_texts

SEQUENCE = {"group": "thread", "order": "n", "text": "text", "speaker": "by"}


def post(key, thread, n, by, text):
    return facts("post", {"thread": thread, "n": n, "by": by, "text": text}, key=key)


def test_an_answer_is_found_by_its_question_and_its_speaker(owner, find):
    owner.write(
        [
            post("hello", "a", 9, "Bo", "Morning"),
            post("question", "a", 10, "Bo", "Where do you live?"),
            post("answer", "a", 11, "Ada", "Lisbon. " + "Truly. " * 3000),
            post("other", "b", 11, "Bo", "Porto"),
        ]
    )
    assert find("live") == ["question"]
    owner.define_schema("post", sequence=SEQUENCE)
    assert find("live") == ["question", "answer", "hello"]
    hit = searched(owner, "live").hits[1]
    assert (hit.title, hit.field, hit.snippet[:7]) == ("Ada", "text", "Lisbon.")
    owner.define_schema("post", sequence=SEQUENCE | {"stand_alone": True})
    assert find("live") == ["question"]
    owner.define_schema("post", sequence={})
    assert find("live") == ["question"] and owner.schema("post").sequence is None


def test_scores_follow_the_rule_however_the_index_grew(owner):
    random, posts, ids = Random(2), {}, {}
    owner.define_schema("post", sequence=SEQUENCE)
    for _ in range(9):
        fresh = {
            f"k{n}": (random.choice("xyz"), random.random(), random.choice(["Ada", "Bo"]), text)
            for n in random.sample(range(40), 8)
            if (text := random.choice(["heron", "stork", "heron heron ada", "crane"]))
        }
        written = owner.write([post(key, *values) for key, values in fresh.items()])
        ids |= {key: result.entity_id for key, result in zip(fresh, written.results, strict=True)}
        posts |= fresh
        found = {hit.entity_id: hit.score for hit in searched(owner, "ada heron", limit=100)}

    owner.define_schema("post", sequence={"speaker": "by"})
    only_speaker = {hit.entity_id: hit.score for hit in searched(owner, "ada heron", limit=100)}
    factors = {ids[key]: 1.5 if values[2] == "Ada" else 1 for key, values in posts.items()}
    plain = {each: score / factors[each] for each, score in only_speaker.items()}
    assert set(factors.values()) == {1, 1.5}
    expected, in_order = Counter(), sorted(posts, key=posts.get)
    for place, key in enumerate(in_order):
        for distance, share in {0: 1, 1: 0.5, 2: 0.25, -1: 0.25, -2: 0.25}.items():
            other = in_order[place + distance] if 0 <= place + distance < len(posts) else None
            if other and posts[other][0] == posts[key][0]:
                expected[ids[other]] += share * plain.get(ids[key], 0) * factors[ids[other]]
    scale = max(found.values()) / max(expected.values())
    assert found == pytest.approx({each: score * scale for each, score in (+expected).items()})


@pytest.mark.one_engine
def test_a_named_speaker_outranks_a_mention_but_not_other_types(owner, find):
    owner.define_schema("post", sequence=SEQUENCE)
    owner.write(
        [post("of", "a", 1, "Bo", "Ada Ada paints"), post("by", "b", 1, "Ada", "Bo paints")]
    )
    assert find("What does Ada paint?") == ["by", "of"]
    owner.write([post(f"k{n}", "c", n, "Ada", "More talk, and then some") for n in range(9)])
    owner.store("contact", {"name": "Ada"}, key="ada")
    assert find("Ada")[0] == "ada"


def test_an_erasure_takes_its_place_out_of_the_index(owner, here, sites):
    def places():
        server = here.server
        with closing(open_database(server.database_url, server.data_dir)) as database:
            query = select(search_pages.c.body).filter_by(space=sites.space)
            with database.reading() as connection:
                stored = b"".join(map(decompress, connection.scalars(query)))
        hashes = {t: sha256(comparable(Value(text=t)).encode()).digest()[7::-1] for t in "abcde"}
        return "".join(thread for thread, digest in hashes.items() if digest in stored)

    owner.define_schema("post", sequence=SEQUENCE)
    written = owner.write([post(thread, thread, 1, "Ada", "heron") for thread in "abcde"])
    assert len(searched(owner, "heron")) == 5 and places() == "abcde"
    for result in written.results[:2]:
        erase(owner, result.entity_id)
    assert places() == "cde"


@pytest.mark.one_engine
def test_a_sequence_is_format_2_and_can_be_typed(owner, cli, tmp_path):
    assert format_version_of([schema_patch("post", sequence={}).observation]) == 2
    assert format_version_of([schema_patch("post", {"n": "integer"}).observation]) == 1
    cli.text("schema", "define", "post", "--sequence", "order=n", "--sequence", "stand_alone")
    shown = cli.json("schema", "show", "post")
    assert shown["sequence"] == {"order": "n", "stand_alone": True}
    (tmp_path / "schema.json").write_text(json.dumps(shown))
    cli.text("schema", "define", "copy", "--file", tmp_path / "schema.json")
    cli.text("schema", "define", "post", "--sequence", "none")
    assert [owner.schema(name).sequence for name in ("copy", "post")] == [shown["sequence"], None]
    assert "group, order" in cli.error("schema", "define", "post", "--sequence", "by=n")
    assert failure_of(owner.define_schema, "post", sequence={"order": "n" * 600}).faults


@pytest.mark.one_engine
def test_types_and_dates_are_found_as_people_say_them(owner, find):
    owner.store("purchase_order", {"due": date(2031, 5, 3)}, key="early")
    owner.store("purchase_order", {"due": date(2031, 5, 21)}, key="late")
    owner.store("bill", {"note": "Paid on 2031-06-03"}, key="paid")
    assert sorted(find("purchase orders")) == sorted(find("May")) == ["early", "late"]
    assert (find("May 3rd")[0], find("21 May")[0], find("june")) == ("early", "late", ["paid"])


def test_naming_a_language_builds_the_index_again(server):
    store_texts(server.client(), fr="Les chevaux ont mangé", de="Die Häuser", en="She paints")
    queries = ("cheval", "mangeaient", "Haus", "painting", "hauser")
    assert [keys_found(server.client(), q) for q in queries] == [[], [], [], ["en"], ["de"]]
    server.stop()
    options = ["--search-language", "French", "--search-language", "german"]
    with Server(server.data_dir.parent, server.database_url, options=options) as restarted:
        found = [keys_found(restarted.client(), query) for query in queries]
    assert found == [["fr"], ["fr"], ["de"], ["en"], ["de"]]


@pytest.mark.one_engine
def test_the_releases_index_is_built_again(tmp_path):
    with ReleasedServer(tmp_path) as server:
        client = server.client()
        ids = store_texts(client, kept="heron", gone="heron zyzzyva")
        before = searched(client, "heron").hits
        assert keys_found(client, "memo") == []
        server.upgrade()
        assert [hit.score for hit in searched(client, "heron")] == [hit.score for hit in before]
        erase(client, ids["gone"])
        assert keys_found(client, "memo") == ["kept"] and not tables_holding(server, "zyzzyva")
