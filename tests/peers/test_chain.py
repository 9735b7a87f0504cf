"""Three real servers in a chain: east (SQLite) dials middle, which dials west (both Postgres)."""

import io
import random
from collections import defaultdict

import pytest

from neotoma import facts
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.peers.sites import Sites, converge

FIELDS = ("departs", "arrives")


@pytest.fixture(scope="module")
def servers(postgres, tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("east")) as east,
        Server(tmp_path_factory.mktemp("middle"), postgres.create_database()) as middle,
        Server(tmp_path_factory.mktemp("west"), postgres.create_database()) as west,
    ):
        yield {"east": east, "middle": middle, "west": west}


@pytest.fixture
def chain(servers, entity_type):
    with Sites(entity_type) as sites:
        yield [sites.open(name, server) for name, server in servers.items()]


def link_up(east, middle, west):
    east.link(middle)
    middle.link(west)


@pytest.mark.slow
def test_a_chain_converges_after_kill_9_in_mid_sync(chain):
    east, middle, west = chain
    draw, claimed = random.Random(6), defaultdict(set)
    for number in range(18):  # Each website reports on every flight, to one of the servers.
        drafts = []
        for flight in map(str, range(100)):
            times = {field: "9:05" if draw.random() < 0.05 else "9:00" for field in FIELDS}
            drafts.append(facts("flight", times, key=flight, source=f"website{number}"))
            for field, time in times.items():
                claimed[flight, field].add(time)
        chain[number % 3].client.write(drafts)
    conflicts = {place for place, times in claimed.items() if len(times) > 1}
    assert 0 < len(conflicts) < len(claimed)

    # Each is killed as soon as a first batch has been committed, with others on their way.
    middle.dial(west)
    east.link(middle)
    wait_until(lambda: middle.client.info().position > 600, "a batch from the east")
    middle.server.kill()
    west.accept(middle)
    assert west.client.info().position == 600
    middle.server.start()
    wait_until(lambda: west.client.info().position > 600, "a batch from the middle")
    for site in west, east:
        site.server.kill()
    for site in west, east:
        site.server.launch()
    for site in west, east:
        site.server.wait_until_ready()

    wait_until(lambda: all(s.client.info().position >= 1800 for s in chain), "every observation")
    converge(*chain)
    for site in chain:
        flights = site.client.list("flight", only_conflicted=True)
        assert {(each.keys[0], field) for each in flights for field in each.conflicts} == conflicts
        assert site.client.info().position == 1800


def test_a_write_keeps_its_id_and_writer_and_its_source_follows(chain):
    link_up(*chain)
    east, _, west = chain
    for start, end in (east, west), (west, east):
        source_id = start.client.upload_source(start.name.encode(), name="scan.txt").source_id
        sent = start.client.store("memo", {"text": "x"}, key=start.name, source_id=source_id)
        end.wait_for(start.name)
        said = end.client.get(sent.entity_id).provenance["text"]
        assert (said.observation_id, said.tier) == (sent.observation_id, "SIGNED")
        assert (said.writer_key, said.origin) == (
            start.client.session.key.public_key,
            start.instance_id,
        )
        wait_for_source(end, source_id)
        described = end.client.download_source(source_id, content := io.BytesIO())
        assert (content.getvalue(), described.name) == (start.name.encode(), "scan.txt")


def wait_for_source(site, source_id):
    wait_until(lambda: source_id in {s.source_id for s in site.client.sources()}, "the source")


def test_a_ring_has_no_echoes(chain):
    link_up(*chain)
    east, _, west = chain
    west.link(east)
    for site in chain:
        site.note(site.name)
    converge(*chain)
    for site, following in zip(chain, chain[1:] + chain[:1], strict=True):
        site.client.sync_peer(following.name)
    assert [site.client.info().position for site in chain] == [3, 3, 3]


def test_a_relay_passes_only_the_origins_that_are_named(chain):
    east, middle, west = chain
    east.link(middle, on_demand=True)
    middle.link(west, on_demand=True, send_origins=[])
    east.note("east")
    middle.note("middle")
    east.client.sync_peer("middle")
    middle.client.sync_peer("west")
    assert west.keys() == {"middle"}
    changed = middle.client.change_peer("west", send_origins=["east"])
    assert changed.send_origins == [east.instance_id]
    middle.client.sync_peer("west")
    assert west.keys() == {"middle", "east"}
