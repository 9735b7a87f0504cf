"""Semantic and hybrid search with the default model, by an exact scan and by pgvector."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from sqlalchemy import text

from neotoma_server.main import DEFAULT_MODEL
from neotoma_server.store import search as stored
from neotoma_server.store.opening import migrate, open_database
from tests.erasure.traces import erase, tables_holding
from tests.harness.postgres import Postgres
from tests.harness.programs import MissingProgramError, pgvector_folder
from tests.harness.server import Server
from tests.search.finding import keys_found, searched, store_texts

TEXTS = {
    "k1": "The puppy needs his vaccination",
    "k2": "Quarterly revenue fell short of the forecast",
    "k3": "Book a flight to Lisbon, reference ZX4471",
}


@pytest.fixture(scope="module")
def model_folder():
    try:
        hf_hub_download(DEFAULT_MODEL, "onnx/model.onnx")
        return Path(hf_hub_download(DEFAULT_MODEL, "tokenizer.json")).parent
    except OSError as error:
        raise MissingProgramError(f"{DEFAULT_MODEL} cannot be downloaded.") from error


@pytest.fixture(scope="module")
def with_pgvector():
    folder = pgvector_folder()
    with tempfile.TemporaryDirectory() as copy:
        if os.geteuid() == 0:  # Postgres then runs under an account that may not read the checkout.
            unused = shutil.ignore_patterns("include", "terminfo", "man", "*.a")
            folder = shutil.copytree(folder, Path(copy), True, unused, dirs_exist_ok=True)
        with Postgres(programs=folder / "bin") as cluster:
            yield cluster


@pytest.fixture(params=["sqlite", "postgres", "with_pgvector"])
def semantic(request, model_folder, tmp_path):
    is_sqlite = request.param == "sqlite"
    url = None if is_sqlite else request.getfixturevalue(request.param).create_database()
    options = ["--semantic"] if is_sqlite else ["--model", str(model_folder)]
    with Server(tmp_path, url, options=options) as server:
        assert searched(server.client(), "ready").mode == "hybrid"
        (ready,) = server.logged("semantic search ready")
        assert ready["pgvector"] or request.param != "with_pgvector"
        yield server


def test_meaning_is_found_and_follows_changes(semantic):
    owner = semantic.client()
    ids = store_texts(owner, **TEXTS)
    secret = store_texts(owner, "secret", k4="The dog is at the vet")["k4"]
    owner.store("memo", {"open": True}, key="k2")

    def best(query, **options):
        return keys_found(owner, query, "memo", limit=1, **options)

    assert best("dog vet", mode="keyword") == []
    assert best("dog vet", mode="semantic") == best("dog vet") == ["k1"]
    assert best("company earnings") == ["k2"]
    assert best("ZX4471") == ["k3"]
    assert best("dog vet", where=[("open", "=", True)]) == ["k2"]
    assert searched(owner, "dog vet").hits[0].entity_id == secret
    limited = semantic.agent("limited", "read:memo")
    assert {hit.entity_id for hit in searched(limited, "dog vet")} == set(ids.values())

    owner.correct(ids["k3"], {"text": "Buy apples and pears"})
    assert best("fruit") == ["k3"]
    owner.delete(ids["k3"])
    owner.merge(ids["k1"], ids["k2"])
    assert [hit.entity_id for hit in searched(limited, "fruit")] == [ids["k2"]]
    assert "search_vectors" in tables_holding(semantic, secret)
    erase(owner, secret)
    assert "search_vectors" not in tables_holding(semantic, secret)


@pytest.mark.parametrize("files", [(), ("tokenizer.json", "model.onnx")], ids=["empty", "broken"])
def test_without_its_model_a_server_searches_by_keyword_and_says_so(files, tmp_path):
    for name in files:
        (tmp_path / name).write_text("{")
    with Server(tmp_path / "server", options=["--model", str(tmp_path)]) as server:
        ids = store_texts(server.client(), **TEXTS)
        found = searched(server.client(), "puppy", mode="semantic")
        assert (found.mode, [hit.entity_id for hit in found]) == ("keyword", [ids["k1"]])
        (warning,) = server.logged("searching by keyword only")
        assert str(tmp_path) in warning["cause"]


def test_a_large_type_gets_a_graph_that_finds_what_a_scan_finds(with_pgvector, tmp_path):
    rows = np.random.default_rng(1).normal(size=(stored.MIN_GRAPH_VECTORS, 1, 8))
    rows = (rows / np.linalg.norm(rows, axis=2, keepdims=True)).astype(np.float32)
    by_entity = {f"memo_{number:032x}": row for number, row in enumerate(rows)}
    with closing(open_database(with_pgvector.create_database(), tmp_path)) as database:
        with database.migrating() as connection:
            migrate(connection)
            stored.add_vectors(connection, "default", "m", by_entity)
            connection.exec_driver_sql("ANALYZE search_vectors")
            connection.commit()
        graphs = stored.graphs_if_available(database, "m", 8)
        graphs.note_growth("default", ["memo"])
        assert graphs.build_one("default")

        with database.reading() as connection:
            for (query,) in rows[:5]:
                near = graphs.nearest(connection, "default", "memo", query, 10, None)
                exact = stored.nearest(connection, "default", "m", "memo", query, 10)
                assert [hit.entity_id for hit in near] == [hit.entity_id for hit in exact]
            scans = "SELECT pg_stat_get_xact_numscans(oid) FROM pg_class WHERE relname LIKE :name"
            assert connection.scalar(text(scans), {"name": "search_graph_%"}) == 5
