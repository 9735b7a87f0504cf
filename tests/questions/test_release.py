"""Today's questions, put to the release's server and then to what it stored."""

from datetime import date

import pytest

from neotoma import NeotomaError, facts
from neotoma._documents.conditions import conditions
from tests.harness.release import ReleasedServer


def test_the_release_refuses_what_it_would_ignore_and_its_rows_answer(tmp_path, database_url):
    rows = [{"total": str(n), "meta": {"odd": n % 2}, "starts": f"2026-06-{n:02}"} for n in (9, 10)]
    questions = [
        {"where": conditions(["total>=10"], {})},
        {"where": conditions(["meta.odd=1"], {})},
        {"where": conditions(["not total=9"], {})},
        {"where": [{"lenient": [("starts", ">", date(2026, 6, 9))]}]},
    ]
    with ReleasedServer(tmp_path, database_url) as server, server.client() as client:
        client.write([facts("row", row, key=row["total"]) for row in rows])
        assert client.count("row", where=conditions(['total == "9"'], {})) == 1
        assert client.query_notes("row", where=[("totl", "exists")]) == []
        for options in [*questions, {"sort": ["total", "starts"]}]:
            with pytest.raises(NeotomaError, match="the server is too old"):
                client.list("row", **options)
        server.upgrade()
        found = [[each.keys for each in client.list("row", **options)] for options in questions]
        assert found == [[["10"]], [["9"]], [["10"]], [["10"]]]
        assert "10 sorts before 9" in client.query_notes("row", sort="total")[0]
