"""A real streaming standby: reads from it, and failing over to it."""

import grpc
import pytest

from neotoma import Client, NeotomaError
from tests.harness.ports import LOOPBACK
from tests.harness.postgres import Postgres
from tests.harness.server import WITH_METRICS, Server
from tests.harness.waiting import wait_until
from tests.operations.workload import BATCH_SIZE, Batches
from tests.peers.sites import Sites, converge


@pytest.fixture
def database(own_postgres):
    return own_postgres.create_database().rpartition("/")[2]


@pytest.fixture
def standby(own_postgres, database):
    with Postgres(primary=own_postgres) as cluster:
        yield cluster


def test_no_acknowledged_write_is_lost_in_a_failover(own_postgres, standby, database, tmp_path):
    own_postgres.commit_only_with_a_standby()
    # The standby comes first, so the servers must pass it over until it is promoted.
    url = own_postgres.url(database).replace("@", f"@{LOOPBACK}:{standby.port},")
    with (
        Server(tmp_path / "cluster", url) as server,
        Server(tmp_path / "laptop") as laptop,
        Sites("default") as sites,
    ):
        here, there = sites.open("here", server), sites.open("there", laptop)
        here.link(there)
        events = server.sibling().client().watch(start="start")
        batches = Batches(server, count=48)

        assert batches.send_until(own_postgres.kill, after=12) == {grpc.StatusCode.UNAVAILABLE}
        standby.query("SELECT pg_promote()")

        batches.check_retries_complete_the_rest()
        positions = list(range(1, 48 * BATCH_SIZE + 1))
        assert [next(events).position for _ in positions] == positions
        converge(here, there)
        assert there.client.count("row") == len(positions)
        assert here.client.verify().sound


def test_a_replica_answers_only_when_it_has_the_callers_writes(
    own_postgres, standby, database, tmp_path
):
    options = ["--replica-url", standby.url(database), *WITH_METRICS]
    with Server(tmp_path, own_postgres.url(database), options=options) as server:

        def answers(by):
            return server.metrics().get(f'neotoma_replica_reads_total{{answered_by="{by}"}}', 0)

        def cities(client):
            (listed,) = client.list("person")
            return [client.get(ada).fields["city"], listed.fields["city"]]

        writer, other = (
            Client(server.address, data_dir=server.data_dir, replica_reads=True) for _ in range(2)
        )
        ada = writer.store("person", {"city": "London"}, key="ada").entity_id
        wait_until(lambda: writer.get(ada) and answers("replica"), "the replica to answer")

        standby.query("SELECT pg_wal_replay_pause()")
        paused = "SELECT pg_get_wal_replay_pause_state()"
        wait_until(lambda: standby.query(paused) == [("paused",)], "the replica to pause")
        events = other.watch()
        assert cities(other) == ["London"] * 2
        writer.store("person", {"city": "Paris"}, key="ada")
        memo = writer.store("memo", {"text": "new"}, key="m").entity_id

        assert cities(writer) == cities(server.client()) == ["Paris"] * 2
        with Client(server.address, data_dir=server.data_dir, replica_reads=True) as newcomer:
            assert cities(newcomer) == ["London"] * 2
            assert newcomer.get(memo).fields == {"text": "new"}
        next(events)
        assert cities(other) == ["Paris"] * 2

        standby.crash()
        assert cities(writer) == ["Paris"] * 2
        with pytest.raises(NeotomaError, match="no entity"):
            writer.get(ada[:-4] + "aaaa")
        for client in (writer, other):
            client.close()


def test_another_instances_database_is_no_replica(postgres, tmp_path):
    with Server(tmp_path / "stranger", postgres.create_database()) as stranger:
        stranger.client().store("memo", {"text": "not yours"}, key="m")
    options = ["--replica-url", stranger.database_url]
    with (
        Server(tmp_path / "own", postgres.create_database(), options=options) as server,
        Client(server.address, data_dir=server.data_dir, replica_reads=True) as client,
    ):
        wait_until(lambda: server.logged("not reading from the replica"), "the check")
        assert list(client.list("memo")) == []
