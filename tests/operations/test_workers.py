"""`--workers`: several processes behind one port."""

import os
import signal

import psutil
import pytest

from tests.harness.programs import INSTALLED
from tests.harness.server import WITH_METRICS, Server, ServerExitedError
from tests.harness.waiting import wait_until

OPTIONS = ["--workers", "2", *WITH_METRICS]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def worker_ids(server):
    return [entry["pid"] for entry in server.logged("ready")]


@pytest.mark.slow
def test_workers_share_a_port_and_one_that_dies_is_replaced(postgres, tmp_path):
    url = postgres.create_database()
    with Server(tmp_path, url, programs=INSTALLED, options=OPTIONS) as server:
        first, second = worker_ids(server)
        events = server.client().watch(start="start")
        # Each client has a connection of its own, which the kernel gives to either worker.
        stored = [server.client().store("memo", {"n": n}, key=str(n)).entity_id for n in range(12)]
        assert server.metrics()['neotoma_calls_total{outcome="OK",rpc="Write"}'] == 12
        with pytest.raises(ServerExitedError, match="already in use"):
            port = int(server.address.rpartition(":")[2])
            Server(tmp_path, url, port=port, options=OPTIONS).start()

        for pid in (first, second):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: len(worker_ids(server)) == 4, "new workers")
        stored.append(server.client().store("memo", {"n": 12}, key="12").entity_id)
        assert [next(events).entity_id for _ in stored] == stored
        assert server.metrics()["neotoma_observations_total"] == 13

        assert server.stop() == 0
        assert all(map(has_ended, worker_ids(server)))


def test_workers_do_not_outlive_their_parent(postgres, tmp_path):
    with Server(tmp_path, postgres.create_database(), options=OPTIONS) as server:
        server.kill()
        wait_until(lambda: all(map(has_ended, worker_ids(server))), "the workers to stop")
        assert len(server.logged("stopping")) == 2


def test_workers_need_postgres(tmp_path):
    with pytest.raises(ServerExitedError, match="need Postgres"):
        Server(tmp_path, options=OPTIONS).start()
