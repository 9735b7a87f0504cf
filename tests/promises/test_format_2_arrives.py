"""What the release's servers and clients do when they meet a revert, or today's database."""

import pytest

from neotoma import NeotomaError
from tests.harness import release
from tests.harness.server import Server
from tests.peers.sites import Site, converge
from tests.promises.shell import Shell


def test_a_released_peer_pauses_at_the_first_revert_and_catches_up(database_url, tmp_path):
    with (
        release.ReleasedServer(tmp_path / "old", database_url) as released,
        Server(tmp_path / "new") as today,
    ):
        old, new = Site("old", released, released.client()), Site("new", today, today.client())
        old.link(new)
        kept, wrong = new.note("kept"), new.note("wrong", source="spam")
        old.wait_for("kept", "wrong")
        # It would ignore the moment, and answer for the present.
        for read in (
            lambda: list(old.client.links(kept, known_at=1)),
            lambda: old.client.traverse(kept, known_at=1),
            lambda: old.client.schemas(known_at=0),
        ):
            with pytest.raises(NeotomaError, match="too old"):
                read()
        with pytest.raises(NeotomaError, match="it is older"):
            old.client.plan_revert(source="spam")

        new.client.revert(new.client.plan_revert(source="spam"))
        new.note("later")

        paused = old.wait_for_status(new, lambda status: status.state == "stopped")
        assert paused.last_error.reason == "UNKNOWN_FORMAT"
        assert old.keys() == {"kept", "wrong"}
        old.note("meanwhile")

        released.upgrade()

        converge(old, new)
        assert old.keys() == new.keys() == {"kept", "later", "meanwhile"}
        assert next(iter(old.client.history(wrong))).reverted_by
        assert old.client.verify().sound


def test_a_released_client_reads_and_watches_across_a_revert(shared_server, client, entity_type):
    with Shell(release.programs(), shared_server) as old:
        start = client.list(entity_type).cursor
        ada = client.store(entity_type, {"city": "London"}, key="ada").entity_id
        client.store(entity_type, {"city": "Atlantis"}, key="ada", source=entity_type)
        spam = client.store(entity_type, {"n": 1}, key="spam", source=entity_type).entity_id
        done = client.revert(client.plan_revert(source=entity_type))
        after = client.store(entity_type, {"pet": "cat"}, key="ada")

        heard = old.lines("watch", f"--type {entity_type} --from={start} --count 6")
        assert {(each["position"], each["entity_id"]) for each in heard[3:]} == {
            (done.position, ada),
            (done.position, spam),
            (after.position, ada),
        }
        resumed = old.lines("watch", f"--from={heard[2]['cursor']} --count 4")
        assert resumed[-1]["position"] == after.position
        assert [each["fields"] for each in old.lines("list", entity_type)] == [
            {"city": "London", "pet": "cat"}
        ]
        assert old("get", f"{ada} --known-at {done.position - 1}")["fields"] == {"city": "Atlantis"}
        assert old("why", f"{ada} city")["claims"][-1]["status"] == "winning"
        assert len(old.lines("history", ada)) >= 3
        assert old.lines("changes", "--newest-first --limit 2")[1]["position"] == done.position


def test_a_released_server_stops_writing_once_its_database_is_migrated(database_url, tmp_path):
    with release.ReleasedServer(tmp_path, database_url) as released:
        old = released.client()
        memo = old.store("memo", {"text": "Wrong"}, key="memo", source="spam").entity_id
        with Server(tmp_path, database_url) as today:
            new = today.client()
            position = new.revert(new.plan_revert(source="spam", ongoing=True)).position

            with pytest.raises(NeotomaError):
                old.store("memo", {"text": "Wrong again"}, key="memo", source="spam")

            assert (new.info().position, new.get_many([memo])) == (position, {})
            assert new.verify().sound
