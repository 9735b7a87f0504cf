"""One lease: who may take it, and what a write under it does."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from neotoma import AsyncClient, NeotomaError, facts, link
from neotoma._client import writes
from neotoma._protocol.signing import IncreasingClock
from tests.harness.waiting import wait_until
from tests.leases import programs

BRIEFLY = 0.1


@pytest.fixture
def take(client, prefix):
    return partial(client.take_lease, "nightly", type_prefix=prefix)


@pytest.fixture
def holder(client, prefix):
    return partial(client.lease_holder, "nightly", type_prefix=prefix)


@pytest.fixture
def skew(monkeypatch):
    """Moves this process's clock, and not the server's."""

    def by(minutes):
        monkeypatch.setattr(writes, "_CLOCK", IncreasingClock())
        programs.skew(60 * minutes, monkeypatch.setattr)

    return by


def refusal(call, *arguments, **options):
    with pytest.raises(NeotomaError) as refused:
        call(*arguments, **options)
    return refused.value


def test_it_is_held_until_it_is_released(client, take, holder, prefix):
    assert holder() is None
    with take(seconds=600) as lease:
        held, first = holder(), lease.position
        assert (held.writer, held.process.rpartition(":")[2]) == ("owner", str(os.getpid()))
        error = refusal(take)
        assert error.reason == "LEASE_HELD"
        assert "held by owner until" in error.message
        lease.renew()
        assert lease.position > first
        [entity] = client.list(f"{prefix}lease")
        renewal = list(client.history(entity.entity_id))[-1]
        assert holder().expires_at == renewal.recorded_at + timedelta(seconds=600)
    assert holder() is None
    assert refusal(lease.renew).reason == "LEASE_LOST"
    assert take().position > lease.position


def test_one_of_many_takes_it(take):
    def attempt(_):
        try:
            return take() and "taken"
        except NeotomaError as error:
            return error.reason

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(attempt, range(8))) == [*["LEASE_HELD"] * 7, "taken"]


def test_a_lost_lease_stores_nothing(client, take, holder, entity_type):
    frozen = take(seconds=BRIEFLY)
    wait_until(lambda: not holder(), "the lease to run out")
    frozen.write([facts(entity_type, {"n": 1}, key="a")])  # Nobody has taken it yet.
    wait_until(lambda: not holder(), "the lease to run out")
    successor = take(seconds=600)
    error = refusal(frozen.write, [facts(entity_type, {"n": 2}, key="a")])
    assert (error.code, error.reason, frozen.is_lost) == ("ABORTED", "LEASE_LOST", True)
    frozen.release()
    assert client.info().position == successor.position
    assert holder()


def test_another_refusal_keeps_its_reason_and_the_lease(take, entity_type):
    lease = take()
    error = refusal(lease.write, [facts(entity_type, {"n": 1}, key="a", expected_version=7)])
    assert [(each.reason, each.field) for each in error.faults] == [
        ("VERSION_MISMATCH", "observations[0].expected_version")
    ]
    parent, child = facts(entity_type, key="parent"), facts(entity_type, {"n": 1}, new=True)
    drafts = [parent, child, link(child, "part_of", parent)]
    assert len(lease.write(drafts).results) == 3
    assert not any(draft.observation.HasField("observed_at") for draft in drafts)


@pytest.mark.one_engine
def test_a_write_whose_reply_was_lost_is_not_stored_twice(client, take, entity_type, monkeypatch):
    lease, send = take(), client._batcher.write

    def time_out(*arguments):
        send(*arguments)
        raise NeotomaError("DEADLINE_EXCEEDED", "TIMED_OUT", "No answer.")

    result = [facts(entity_type, {"n": 1}, new=True)]
    with monkeypatch.context() as patch:
        patch.setattr(client._batcher, "write", time_out)
        assert refusal(lease.write, result).reason == "TIMED_OUT"
    assert refusal(lease.write, result).reason == "LEASE_LOST"
    assert client.count(entity_type) == 1


@pytest.mark.parametrize("minutes", [-9, 9])
def test_a_wrong_clock_neither_shortens_nor_stretches_it(take, holder, skew, minutes):
    skew(minutes)
    lease = take(seconds=120)
    skew(-minutes)
    assert refusal(take).reason == "LEASE_HELD"
    lease.release()
    take(seconds=BRIEFLY)
    skew(minutes)
    wait_until(lambda: not holder(), "the lease to run out")
    take(seconds=120)
    assert holder()


@pytest.mark.parametrize("named_by", ["entity_id", "key", "identity"])
def test_a_slow_worker_outdoes_a_fast_writer(client, take, skew, entity_type, named_by):
    declared = {"tags": {"type": "list", "strategy": "union"}}
    client.define_schema(entity_type, declared, identity=[["code"]])
    name = {"key": "a"} if named_by == "key" else {}
    ahead = datetime.now(UTC) + timedelta(minutes=9)
    first = {"code": "a", "status": "open"}
    task = client.store(entity_type, first, observed_at=ahead, source="board", **name).entity_id
    later = ahead + timedelta(seconds=1)
    client.store(entity_type, {"tags": ["todo", "x"]}, entity_id=task, observed_at=later)
    skew(-9)
    name = {"entity_id": task} if named_by == "entity_id" else name
    done = {"code": "a", "status": "done"}
    take().write([facts(entity_type, done, remove={"tags": ["todo"]}, **name)])
    snapshot = client.get(task)
    assert (snapshot.fields, snapshot.conflicts) == (done | {"tags": ["x"]}, {})


def test_a_fast_worker_leaves_nothing_in_the_future(client, take, skew, entity_type):
    skew(9)
    task = take().write([facts(entity_type, {"status": "done"}, key="a")]).entity_id
    skew(0)
    client.store(entity_type, {"status": "open"}, key="a")
    assert client.get(task).fields == {"status": "open"}


@pytest.mark.parametrize("undo", ["erase", "revert", "delete"])
def test_it_can_be_taken_after_its_entity_is_undone(client, take, holder, prefix, undo):
    lease = take(seconds=BRIEFLY)
    [entity] = client.list(f"{prefix}lease")
    if undo == "erase":
        client.erase(client.plan_erasure(entity.entity_id))
    elif undo == "revert":
        client.revert(
            client.plan_revert(observation_ids=[entity.provenance["name"].observation_id])
        )
    else:
        client.delete(entity.entity_id)
    assert refusal(lease.renew).reason == "LEASE_LOST"
    wait_until(lambda: not holder(), "the lease to run out")
    take()
    assert holder()


@pytest.mark.one_engine
def test_read_and_write_are_grants_enough(shared_server, client, take, prefix):
    grants = [f"read:{prefix}lease", f"write:{prefix}lease"]
    for name in "ab":
        worker = shared_server.agent(prefix + name, *grants)
        worker.take_lease("nightly", type_prefix=prefix).release()
    assert refusal(client.schema, f"{prefix}lease").reason == "SCHEMA_NOT_FOUND"
    assert client.count(f"{prefix}lease", only_conflicted=True) == 0
    take()
    assert client.schema(f"{prefix}lease").bookkeeping

    stranger = shared_server.agent(f"{prefix}c", "read:note")
    for call in (stranger.take_lease, stranger.lease_holder):
        error = refusal(call, "nightly", type_prefix=prefix)
        assert (error.reason, f"read:{prefix}lease" in error.message) == ("NOT_GRANTED", True)


@pytest.mark.one_engine
@pytest.mark.parametrize("has_schema", [False, True])
def test_a_type_of_another_shape_is_left_alone(client, take, prefix, has_schema):
    if has_schema:
        client.define_schema(f"{prefix}lease", {"name": "text", "rent": "decimal"})
    position = client.store(f"{prefix}lease", {"name": "Flat 2", "rent": 900}, key="flat").position
    assert refusal(take).reason == "TYPE_IN_USE"
    assert client.info().position == position


@pytest.mark.one_engine
@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "30", None, True])
def test_a_bad_duration_is_refused(take, seconds):
    assert refusal(take, seconds=seconds).faults[0].field == "seconds"


@pytest.mark.one_engine
def test_awaited_writes_take_turns(shared_server, client, entity_type, prefix):
    async def hold():
        place = {"address": shared_server.address, "data_dir": shared_server.data_dir}
        async with AsyncClient(**place) as me:
            async with await me.take_lease("nightly", type_prefix=prefix) as lease:
                results = ([facts(entity_type, {"n": n}, new=True)] for n in range(5))
                await asyncio.gather(lease.renew(), *map(lease.write, results))
                assert await me.lease_holder("nightly", type_prefix=prefix)
            assert not await me.lease_holder("nightly", type_prefix=prefix)

    asyncio.run(hold())
    assert client.count(entity_type) == 5
