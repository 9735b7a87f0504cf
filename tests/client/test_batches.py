"""Writes that overlap share a call, and nothing else about them changes."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from neotoma import AsyncClient, NeotomaError
from neotoma._client import batches
from tests.harness import release
from tests.harness.server import WITH_METRICS, Server

pytestmark = pytest.mark.one_engine
BATCHES = 'neotoma_calls_total{outcome="OK",rpc="BatchWrite"}'


@pytest.fixture(scope="module")
def metered(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("metered"), options=WITH_METRICS) as server:
        yield server


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """Then writes overlap however slow the machine is."""
    monkeypatch.setattr(batches, "_PATIENCE_SECONDS", 1)


def by_threads(server, writes):
    with server.client() as client, ThreadPoolExecutor(len(writes)) as threads:
        client.whoami()
        calls = [threads.submit(write, client) for write in writes]
        return [call.exception() or call.result() for call in calls]


def by_tasks(server, writes):
    async def run():
        async with AsyncClient(server.address, data_dir=server.data_dir) as client:
            await client.whoami()
            calls = (write(client) for write in writes)
            return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(run())


def check_each_gets_its_own_answer(together, server, entity_type):
    def write(n):  # Every fifth names no entity.
        return lambda client: client.store(entity_type, {f"f{n}": n}, key=str(n) if n % 5 else None)

    (alone,) = together(server, [write(0)])
    answers = together(server, [write(n) for n in range(40)])
    assert alone.reason == "NO_IDENTITY"
    assert [vars(refusal) for refusal in answers[::5]] == [vars(alone)] * 8
    del answers[::5]
    assert [(each.results[0].applied, each.replayed) for each in answers] == [
        ([f"f{n}"], False) for n in range(40) if n % 5
    ]


@pytest.mark.parametrize("together", [by_threads, by_tasks])
def test_overlapping_writes_share_calls(together, metered, entity_type):
    before = metered.metrics().get(BATCHES, 0)
    check_each_gets_its_own_answer(together, metered, entity_type)
    assert metered.metrics()[BATCHES] > before


def test_writes_in_turn_go_alone(metered, entity_type):
    before, client = metered.metrics().get(BATCHES), metered.client()
    for n in range(5):
        client.store(entity_type, {"n": n}, key="a")
    assert metered.metrics().get(BATCHES) == before


def test_a_released_server_gets_them_one_by_one(tmp_path):
    with release.ReleasedServer(tmp_path) as server:
        check_each_gets_its_own_answer(by_threads, server, "threaded")
        check_each_gets_its_own_answer(by_tasks, server, "awaited")


def test_each_keeps_its_own_deadline_and_cancellation(metered, entity_type):
    async def run(client, process):
        def store(key):
            return asyncio.create_task(client.store(entity_type, {"n": 1}, key=key))

        await client.whoami()
        process.send_signal(signal.SIGSTOP)
        ahead, cancelled, *patient = map(store, "abcd")
        await asyncio.sleep(0)
        client.session.timeout_seconds = 0.05
        cancelled.cancel()
        with pytest.raises(NeotomaError, match="did not answer in time"):
            await store("e")
        process.send_signal(signal.SIGCONT)
        return await asyncio.gather(ahead, *patient)

    async def with_client(process):
        async with AsyncClient(metered.address, data_dir=metered.data_dir) as client:
            return await run(client, process)

    process = psutil.Process(metered.pid)
    try:
        stored = asyncio.run(with_client(process))
    finally:
        process.send_signal(signal.SIGCONT)
    listed = {snapshot.entity_id for snapshot in metered.client().list(entity_type)}
    assert listed == {each.entity_id for each in stored if not each.replayed}
    assert len(listed) == 3
