"""An erasure reaches the peers that allow it, and nothing brings back what it took."""

from itertools import permutations
from types import SimpleNamespace

import pytest

from neotoma import Key
from neotoma.v1.archive_service_pb2 import ImportRequest
from neotoma.v1.observation_pb2 import Observation
from neotoma_server.proofs import archives
from neotoma_server.store import writes as stored_writes
from tests.erasure.traces import files_holding, tables_holding
from tests.harness.server import Server
from tests.harness.waiting import wait_until
from tests.harness.wire import text_facts
from tests.model.writers import signed_with_records
from tests.peers.nodes import SPACE, Node

MARKER = "zyxwombat"
NOW_US, DAY_US = 1_700_000_000 * 10**6, 86_400 * 10**6
WRITER = Key(b"writer".ljust(32))


@pytest.fixture(scope="module")
def other_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("other")) as server:
        yield server


@pytest.fixture
def there(sites, other_server):
    return sites.open("there", other_server)


def test_a_peer_is_named_until_it_allows_erasures_and_cannot_send_it_back(cli, here, there):
    here.accept(there)
    there.dial(here, on_demand=True)
    ada = there.client.store("person", {"name": MARKER}, key="ada").entity_id
    there.client.sync_peer("here")
    assert "Not yet applied by: there." in cli.text("erase", ada, "--yes")
    there.client.sync_peer("here")
    assert there.client.count("person") == 1
    assert "Not applied   1 erasure from here" in cli.text("peer", "status")

    here.client.remove_peer("there")
    here.accept(there)  # So it takes the other's log from the start.
    there.client.sync_peer("here")
    assert tables_holding(here.server, MARKER) == set()

    there.client.change_peer("here", allow=["erase"])
    there.client.sync_peer("here")
    assert files_holding(there.server.data_dir, MARKER) == set()
    assert there.client.digest().digest == here.client.digest().digest
    here.wait_for_status(there, lambda status: not status.unapplied_erasure_count)


def test_a_peer_limited_to_one_type_loses_a_source_that_several_cite(here, there):
    there.accept(here, allow=["erase"])
    here.dial(there, types=["task"], allow=["sources"])
    source_id = here.client.upload_source(b"minutes").source_id
    for entity_type in ("memo", "task"):
        here.note("a", entity_type, source_id=source_id)
    wait_until(lambda: list(there.client.sources()), "the source")
    plan = here.client.plan_erasure(source_ids=[source_id])
    assert here.client.erase(plan, peer_wait_seconds=30).pending_peers == []
    assert list(there.client.sources()) == []


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    made = [Node(tmp_path_factory.mktemp("node"), name) for name in "abc"]
    yield made
    for node in made:
        node.database.close()


def write_on(node, observation):
    """Returns the write as an archive that was made just then would hold it."""
    moment = SimpleNamespace(now_us=node.instance.clock.now_us(), records=[])
    signed, _ = signed_with_records(moment, [observation], "w", WRITER, node.instance.instance_id)
    position = node.write("w", WRITER, signed).position
    with node.database.reading() as connection:
        stored = stored_writes.holding(connection, SPACE, [position])
        return stored.accepted(dict(enumerate(signed.observations)))


def take_in(node, *writes):
    arrivals = archives.arrivals_of(node.owner, ImportRequest(writes=writes))
    return archives.commit_import(node.instance, SPACE, arrivals).result.added


@pytest.mark.parametrize("skew_us", [DAY_US, -DAY_US])
def test_old_facts_go_and_new_ones_stay_whatever_the_order_and_the_clocks(nodes, skew_us):
    writer, eraser, third = nodes
    writer.reset(lambda: NOW_US, skew_us)
    eraser.reset(lambda: NOW_US)
    old = write_on(writer, text_facts("person", "ada", {"old": "yes"}))
    ada = writer.records()[-1].entity_id
    take_in(eraser, old)
    erasure = write_on(eraser, Observation(entity_type="person", entity_id=ada, erase={}))
    take_in(writer, erasure)
    new = write_on(writer, text_facts("person", "ada", {"new": "yes"}))

    for order in permutations([old, erasure, new]):
        for batches in ([order], [[write] for write in order]):
            third.reset(lambda: NOW_US)
            for batch in batches:
                take_in(third, *batch)
            assert take_in(third, old) == 0
            assert [name for r in third.records() for name in r.observation.facts.fields] == ["new"]
            assert third.digest() == writer.digest()
            third.verify()
