"""One link between two real servers: a laptop on SQLite, and a team server on Postgres."""

import io
import shutil

import pytest

from neotoma import Key
from neotoma_server import certificates
from tests.harness.proxy import Proxy
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.peers.sites import Sites, converge, failure_of


@pytest.fixture
def sites(entity_type):
    with Sites(entity_type) as opened:
        yield opened


@pytest.fixture
def laptop(sites, _shared_server_on):
    return sites.open("laptop", _shared_server_on("sqlite"))


@pytest.fixture
def team(sites, _shared_server_on):
    return sites.open("team", _shared_server_on("postgres"))


def test_every_kind_of_change_reaches_the_peer(laptop, team):
    laptop.link(team)
    here, there = laptop.client, team.client
    there.define_schema("order", fields={"total": "integer"})
    order = here.store("order", {"total": 1, "due": "soon"}, key="o").entity_id
    here.store("order", {"due": None}, key="o")
    here.store(
        "order",
        {"city": "Ghent"},
        key="o",
        observed_at=here.get(order).provenance["total"].observed_at.replace(year=2001),
    )
    here.correct(order, {"total": 2})
    here.retract(here.store("order", {"mistake": True}, key="o").observation_id)
    kept, double, gone = (team.note(key) for key in ("kept", "double", "gone"))
    there.merge(double, kept)
    there.delete(gone)
    laptop.wait_for("kept")
    here.link(order, "mentions", kept)
    converge(laptop, team)

    for client in here, there:
        assert client.get(order).fields == {"city": "Ghent", "due": None, "total": 2}
        assert client.get(order).provenance["city"].observed_at.year == 2001
        assert client.get(double).entity_id == kept
        assert client.get(gone).deleted
        assert [link.to_id for link in client.links(order)] == [kept]
        assert "total" in client.schema("order").fields


def test_events_name_the_origin_and_the_first_writer(laptop, team):
    laptop.link(team)
    with team.client.watch(types=["memo"], timeout=60) as events:
        sent = laptop.client.store("memo", {"text": "far"}, key="far")
        far = next(events)
        team.note("near")
        near = next(events)
    assert (far.origin, near.origin) == (laptop.instance_id, team.instance_id)
    assert (far.observation_id, far.tier, far.created) == (sent.observation_id, "SIGNED", True)
    assert far.writer_key == laptop.client.session.key.public_key != near.writer_key


def test_updates_in_turn_agree_and_updates_apart_conflict_on_both(laptop, team):
    laptop.link(team)
    memo = laptop.note("m")
    converge(laptop, team)
    team.client.update(memo, {"text": "in turn"})
    converge(laptop, team)
    assert laptop.client.get(memo).conflicts == {}

    laptop.client.pause_peer("team")
    for site in laptop, team:
        site.client.update(memo, {"text": site.name})
    laptop.client.resume_peer("team")
    converge(laptop, team)
    for site in laptop, team:
        claims = site.client.get(memo).conflicts["text"]
        assert [(claim.value, claim.provenance.origin) for claim in claims] == [
            ("team", team.instance_id),
            ("laptop", laptop.instance_id),
        ]


@pytest.mark.parametrize("limiter", ["laptop", "team"])
@pytest.mark.parametrize("direction", ["send", "receive"])
def test_either_side_can_make_a_link_one_way(laptop, team, limiter, direction):
    laptop.link(team, on_demand=True)
    limiting, other = (laptop, team) if limiter == "laptop" else (team, laptop)
    limiting.client.change_peer(other.name, direction=direction)
    source, sink = (limiting, other) if direction == "send" else (other, limiting)
    source.note("passes")
    sink.note("stays")
    laptop.client.sync_peer("team")
    assert (source.keys(), sink.keys()) == ({"passes"}, {"passes", "stays"})

    laptop.client.change_peer("team", on_demand=False)
    source.note("live")
    sink.wait_for("live")
    assert source.keys() == {"passes", "live"}
    limiting.client.change_peer(other.name, direction="both")
    source.wait_for("stays")


def test_when_both_sides_dial_each_write_arrives_once(laptop, team):
    laptop.dial(team)
    team.dial(laptop)
    for number in range(10):
        laptop.note(f"l{number}")
        team.note(f"t{number}")
    converge(laptop, team)
    for site, other in (laptop, team), (team, laptop):
        site.wait_for_status(other, lambda status: status.state == "live" and not status.lag_in)
        assert (site.client.info().position, len(site.keys())) == (20, 20)


def test_sync_once_counts_and_compare_names_what_differs(laptop, team):
    laptop.link(team, on_demand=True)
    both, _ = laptop.note("both"), laptop.note("same")
    team.note("theirs")
    progress = []
    synced = laptop.client.sync_peer("team", on_progress=progress.append)
    assert (synced.received, synced.sent) == (progress[-1].received, progress[-1].sent) == (1, 2)
    assert (synced.status.lag_in, synced.status.lag_out, synced.status.last_error) == (0, 0, None)
    assert abs(synced.status.clock_skew_seconds) < 60
    again = laptop.client.sync_peer("team", from_start=True)
    assert (again.received, again.sent) == (0, 0)

    team.client.update(both, {"text": "changed"})
    here, there = laptop.note("here"), team.note("there", "jotting")
    found = laptop.client.compare_peer("team")
    assert found.compared == 5
    assert {d.entity_id: (d.exists_here, d.exists_there) for d in found.differences} == {
        both: (True, True),
        here: (True, False),
        there: (False, True),
    }
    assert laptop.client.compare_peer("team", types=["jotting"]).compared == 1
    assert laptop.client.digest().digest != team.client.digest().digest
    laptop.client.sync_peer("team")
    assert laptop.client.compare_peer("team").differences == []
    assert laptop.client.digest().digest == team.client.digest().digest


def test_a_pause_on_the_dialled_side_stops_both_directions(laptop, team):
    laptop.link(team)
    laptop.note("before")
    team.wait_for("before")
    team.client.pause_peer("laptop")
    refused = laptop.wait_for_status(team, lambda status: status.state == "retrying")
    assert "paused" in refused.last_error.message
    assert team.client.peer("laptop").state == "paused"
    laptop.note("up")
    team.note("down")
    assert failure_of(laptop.client.sync_peer, "team").reason == "LINK_FAILED"
    assert (laptop.keys(), team.keys()) == ({"before", "up"}, {"before", "down"})
    team.client.resume_peer("laptop")
    converge(laptop, team)


def test_a_wider_grant_brings_what_was_held_back(laptop, team):
    team.accept(laptop, types=["memo"])
    laptop.dial(team)
    laptop.note("later", "jotting")
    laptop.note("now")
    team.wait_for("now")
    status = team.client.peer("laptop")
    assert (team.keys("jotting"), status.held_back_count) == (set(), 1)
    assert [held.reason for held in status.held_back] == ["NOT_GRANTED"]
    team.client.change_peer("laptop", types=["*"])
    team.wait_for("later", type="jotting")
    assert team.client.peer("laptop").held_back_count == 0


def test_a_removed_peer_is_refused_and_what_it_sent_stays(laptop, team):
    laptop.link(team)
    laptop.note("before")
    team.wait_for("before")
    team.client.remove_peer("laptop")
    laptop.wait_for_status(team, lambda status: status.state == "retrying")
    laptop.note("after")
    assert failure_of(laptop.client.sync_peer, "team").reason == "LINK_FAILED"
    assert (team.keys(), list(team.client.peers())) == ({"before"}, [])
    team.accept(laptop)
    team.wait_for("after")
    changes = [entry.change for entry in team.client.audit() if entry.subject == "laptop"]
    assert changes == ["peer added", "peer removed", "peer added"]


def test_cited_sources_pass_both_ways_and_uncited_ones_stay(laptop, team):
    laptop.link(team, on_demand=True)
    contents = {laptop: b"up" * 1_500_000, team: b"down"}
    cited = {site: site.client.upload_source(c).source_id for site, c in contents.items()}
    for site, source_id in cited.items():
        site.note(site.name, source_id=source_id)
    uncited = team.client.upload_source(b"nobody cites this").source_id
    assert laptop.client.sync_peer("team").status.missing_source_count == 0
    for site, other in (laptop, team), (team, laptop):
        other.client.download_source(cited[site], fetched := io.BytesIO())
        assert fetched.getvalue() == contents[site]
    assert failure_of(laptop.client.source, uncited).reason == "SOURCE_NOT_FOUND"


def test_a_link_comes_back_after_its_connection_is_cut(laptop, team):
    with Proxy(team.server.address) as proxy:
        laptop.link(team, address=proxy.target)
        for number in range(3):
            laptop.note(f"up{number}")
            team.note(f"down{number}")
            converge(laptop, team)
            assert proxy.cut()
            laptop.wait_for_status(team, lambda status: status.last_error)
        status = laptop.wait_for_status(team, lambda status: status.state == "live")
    assert (status.last_error.reason, len(team.keys())) == ("LINK_FAILED", 6)


def test_a_link_over_tls_trusts_the_key_and_no_certificate(laptop, sites, tmp_path):
    server = Server(tmp_path, options=["--tls"])
    certificate = certificates.make(server.data_dir, ["db.internal"], replace=False)
    another = certificates.make(tmp_path / "another", [], replace=False)
    sites.enter_context(server)
    secured = sites.open("secured", server, tls_ca=certificate)
    secured.accept(laptop)
    secured.note("secret")

    laptop.client.add_peer("secured", Key.generate().public_key, address=server.address)
    stopped = laptop.wait_for_status(secured, lambda status: status.state == "stopped")
    assert stopped.last_error.reason == "PEER_WRONG_KEY"
    laptop.client.remove_peer("secured")

    laptop.dial(secured, on_demand=True)
    for wrong in {"transport": "cleartext"}, {"tls_ca": another}:
        laptop.client.change_peer("secured", **wrong)
        assert failure_of(laptop.client.sync_peer, "secured").reason == "LINK_FAILED"
    assert laptop.keys() == set()
    laptop.client.change_peer("secured", tls_ca=certificate)
    assert laptop.client.sync_peer("secured").received == 1

    laptop.client.change_peer("secured", transport="pinned", on_demand=False)
    laptop.note("pinned")
    secured.wait_for("pinned")


def test_a_restored_instance_gets_back_what_it_lost(team, sites, tmp_path):
    server = sites.enter_context(Server(tmp_path / "laptop"))
    laptop = sites.open("laptop", server)
    laptop.link(team)
    laptop.note("backed up")
    converge(laptop, team)
    server.stop()
    shutil.copytree(server.data_dir, tmp_path / "backup")
    server.start()
    laptop.note("lost here")
    team.note("lost from there")
    converge(laptop, team)

    team.client.pause_peer("laptop")
    server.stop()
    shutil.rmtree(server.data_dir)
    shutil.copytree(tmp_path / "backup", server.data_dir)
    server.start()
    laptop.note("after the restore")
    assert laptop.keys() == {"backed up", "after the restore"}
    team.client.resume_peer("laptop")
    converge(laptop, team)
    assert len(laptop.keys()) == 4
    assert team.client.peer("laptop").rollbacks_noticed == 1


def test_a_sibling_takes_the_link_over_after_kill_9(laptop, sites, postgres, tmp_path):
    first = sites.enter_context(Server(tmp_path, postgres.create_database()))
    team = sites.open("team", first)
    team.link(laptop)
    team.note("through the first")
    laptop.wait_for("through the first")  # It holds the link, since it is alone.

    second = sites.open("team", first.sibling())
    second.note("written on the second")
    laptop.wait_for("written on the second")
    first.kill()
    second.note("up")
    laptop.note("down")
    converge(laptop, second)
    assert len(laptop.keys()) == 4
    wait_until(lambda: second.client.peer("laptop").state == "live", "the status")
    first.start()  # For `sites` to clean up through.
