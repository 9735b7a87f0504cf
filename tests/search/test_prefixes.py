"""Searching while the last word is still being typed."""

from contextlib import closing

import pytest
from sqlalchemy import select

from neotoma import facts
from neotoma_server.store.opening import open_database
from neotoma_server.store.packing import decompress
from neotoma_server.store.tables import search_pages
from tests.search.finding import searched, store_texts

# Most have a stem that is shorter than they are.
WORDS = ["Calloway", "meetings", "running", "organizations", "happiness", "Łódź", "Москве", "4815"]


@pytest.mark.one_engine
def test_a_word_is_found_at_each_keystroke(owner, find):
    store_texts(owner, **{f"k{number}": word for number, word in enumerate(WORDS)})
    missed = [
        word[:typed]
        for word in WORDS
        for typed in range(3, len(word) + 1)
        if [hit.snippet for hit in searched(owner, word[:typed], prefix=True)] != [word]
    ]
    assert missed == []
    assert find("callo") == find("c", prefix=True) == find("callo zzz", prefix=True) == []
    assert find("?!", prefix=True) == []


@pytest.mark.one_engine
def test_the_whole_word_ranks_before_its_rarer_completions(owner, find):
    store_texts(owner, one="Ada", two="Ada", three="Ada", long="Adamant", other="Bo")
    assert find("ada", prefix=True)[3:] == ["long"]


def test_words_that_a_key_may_not_read_do_not_crowd_out_its_own(owner, agent):
    words = (f"zeb{number:04}" for number in range(1500))
    owner.write([facts("secret", {"text": " ".join(words)}, key="k")])
    store_texts(owner, mine="zebra")
    assert [hit.type for hit in searched(agent("read:memo"), "zeb", prefix=True)] == ["memo"]
    assert [hit.type for hit in searched(owner, "zeb149", prefix=True)] == ["secret"]


def test_an_erased_word_leaves_the_word_lists(owner, here, sites, find):
    ids = store_texts(owner, gone="quokka", kept="quorum")
    assert sorted(find("quo", prefix=True)) == ["gone", "kept"]
    owner.erase(owner.plan_erasure(ids["gone"]))
    assert find("quo", prefix=True) == ["kept"]
    server = here.server
    with closing(open_database(server.database_url, server.data_dir)) as database:
        query = select(search_pages.c.body).filter_by(space=sites.space)
        with database.reading() as connection:
            stored = b"".join(map(decompress, connection.scalars(query)))
    assert b"\nquorum" in stored and b"quokka" not in stored
