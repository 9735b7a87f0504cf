"""The loop: which entities it takes, when it takes them again, and how it ends."""

import asyncio
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from neotoma import AsyncClient, NeotomaError, Reference, correction, facts
from neotoma._client.work import Worker
from tests.harness.waiting import wait_until

OPEN = [("status", "=", "open")]
LONG = 600  # No test can wait for such a lease to run out.


@pytest.fixture
def add(client, entity_type):
    def store(key, **fields):
        return client.store(entity_type, fields or {"status": "open"}, key=key).entity_id

    return store


@pytest.fixture
def start(shared_server, entity_type, prefix):
    """Starts a worker in a thread. The function that it gives waits for the next outcome."""
    with ExitStack() as running:

        def start(handle, *, server=shared_server, **options):
            me, outcomes = server.client(), queue.Queue()
            options = {"where": OPEN, "seconds": LONG, "type_prefix": prefix} | options
            options["on_outcome"] = lambda entity, error: outcomes.put((entity.keys[0], error))
            pool = running.enter_context(ThreadPoolExecutor(1))
            running.callback(pool.submit(me.work, entity_type, handle, **options).result)
            running.callback(me.close)
            return lambda: outcomes.get(timeout=60)

        yield start


def setting(**fields):
    return lambda entity, _: [facts(entity.type, fields, entity_id=entity.entity_id)]


def test_it_takes_what_is_there_and_what_comes(client, add, start, entity_type):
    add("old"), add("closed", status="closed"), client.delete(add("deleted"))
    outcome = start(setting(status="done"))
    assert outcome() == ("old", None)
    for key in ("new", "closed", "old"):
        add(key)
        assert outcome() == (key, None)
    assert client.count(entity_type, where=[("status", "=", "done")]) == 3


@pytest.mark.one_engine
def test_an_idle_worker_asks_nothing(shared_server, client, add, entity_type, prefix, monkeypatch):
    client.take_lease(add("held"), seconds=LONG, type_prefix=prefix)
    me, calls = shared_server.client(), []
    call = me._call
    monkeypatch.setattr(me, "_call", lambda step: calls.append(step.method.name) or call(step))
    with ThreadPoolExecutor(1) as pool, me:
        working = pool.submit(me.work, entity_type, setting(status="done"), type_prefix=prefix)
        wait_until(lambda: "EventService/Watch" in calls, "the worker to wait")
        with pytest.raises(TimeoutError):
            working.result(timeout=1)
        assert calls.index("EventService/Watch") == len(calls) - 1


@pytest.mark.one_engine
def test_only_a_change_that_may_bring_work_is_followed_by_a_list(
    shared_server, client, add, entity_type, prefix, monkeypatch
):
    closed, doomed = add("closed", status="closed"), add("doomed", status="closed")
    me, calls, heard = shared_server.client(), [], []
    call, judge = me._call, Worker._may_bring_work
    monkeypatch.setattr(me, "_call", lambda step: calls.append(step.method.name) or call(step))
    monkeypatch.setattr(Worker, "_may_bring_work", lambda *a: heard.append(a[1]) or judge(*a))
    options = {"where": OPEN, "count": 1, "type_prefix": prefix}
    with ThreadPoolExecutor(1) as pool, me:
        working = pool.submit(me.work, entity_type, setting(status="done"), **options)
        wait_until(lambda: "EventService/Watch" in calls, "the worker to wait")
        calls.clear()
        for change in (
            partial(add, "closed", status="closed", note="edited"),
            partial(client.store, f"{entity_type}_x", {"about": Reference(closed)}, key="x"),
            partial(client.link, closed, "blocks", doomed),
            partial(client.delete, doomed),
            partial(add, "closed"),
        ):
            position = change() and client.info().position
            wait_until(lambda p=position: heard and heard[-1].position == p, "the event")
        working.result(timeout=60)
    assert calls.count("EntityService/ListEntities") == 1


def test_a_restored_or_corrected_entity_is_taken(client, add, start):
    deleted, closed = add("deleted"), add("closed", status="closed")
    client.delete(deleted), add("first")
    outcome = start(lambda *_: None)
    assert outcome() == ("first", None)
    client.restore(deleted)
    assert outcome() == ("deleted", None)
    client.write([correction(closed, {"status": "open"})])
    assert outcome() == ("closed", None)


@pytest.mark.one_engine
def test_tasks_that_always_fail_starve_no_other(add, start):
    def handle(entity, lease):
        if entity.keys != ["good"]:
            time.sleep(0.4)  # Together they outlast their first rests, so one is always due.
            raise ValueError("No.")

    bad = [add(f"bad{number}") for number in range(4)]
    outcome = start(handle)
    assert outcome()[1]
    add("good")
    # The rest of this pass, and at most all of the next.
    assert ("good", None) in (outcome() for _ in range(2 * len(bad)))


@pytest.mark.parametrize("where", [(), OPEN], ids=["all", "open"])
@pytest.mark.parametrize("result", [{"note": "seen"}, {"status": "open"}], ids=["other", "same"])
def test_one_that_still_meets_the_condition_is_done_once(client, add, start, where, result):
    first = add("first")
    outcome = start(setting(**result), where=where, count=1)
    assert outcome() == ("first", None)
    client.link(first, "blocks", first)
    add("first", note="edited")
    outcome = start(setting(**result), where=where)  # It knows only what the leases say.
    for key in ("second", "third"):
        add(key)
        assert outcome() == (key, None)
    if where:
        add("first")
        assert outcome() == ("first", None)


def test_a_retracted_result_is_done_again(client, add, start):
    task = add("a")
    outcome = start(setting(status="done"))
    assert outcome() == ("a", None)
    client.retract(client.get(task).provenance["status"].observation_id)
    assert outcome() == ("a", None)


def test_stages_pass_an_entity_on(client, add, start):
    shipped = start(setting(status="shipped"), where=[{"any": [("status", "=", "built")]}])
    built = start(setting(status="built"))
    task = add("a")
    assert built() == shipped() == ("a", None)
    assert client.get(task).fields == {"status": "shipped"}


def test_it_picks_up_what_a_dead_worker_left(client, add, start, prefix):
    dead = client.take_lease(add("dead"), seconds=0.5, type_prefix=prefix)
    alive = client.take_lease(add("alive"), seconds=LONG, type_prefix=prefix)
    outcome = start(setting(status="done"))
    assert outcome() == ("dead", None)
    with pytest.raises(NeotomaError, match="no longer held"):
        dead.renew()
    alive.release()
    assert outcome() == ("alive", None)


@pytest.mark.one_engine
def test_the_lease_is_renewed_while_the_handler_runs(add, start):
    def outlast(entity, lease):
        for _ in range(4):
            wait_until(lambda before=lease.position: lease.position > before, "a renewal")

    add("slow")
    assert start(outlast, seconds=0.2)() == ("slow", None)


@pytest.mark.one_engine
def test_a_failure_rests_for_longer_each_time_and_holds_up_nothing(client, add, start, prefix):
    def handle(entity, lease):
        if entity.keys == ["bad"] and lease.attempts == 1:
            raise ValueError("No.")
        if entity.keys == ["bad"] and lease.attempts == 2:
            return [facts(entity.type, {"status": "done"})]  # It names no entity.
        return setting(status="done")(entity, lease)

    add("bad")
    outcome = start(handle)
    assert isinstance(outcome()[1], ValueError)
    assert outcome()[1].reason == "NO_IDENTITY"
    add("good")
    assert {outcome(), outcome()} == {("good", None), ("bad", None)}
    [lease] = client.list(f"{prefix}lease", where=[("name", "=", add("bad", note=""))])
    log = list(client.history(lease.entity_id))
    assert [entry.fields["seconds"] for entry in log] == [LONG, 1, LONG, 2, LONG, 0]
    for rest, retaking in (log[1:3], log[3:5]):
        assert (retaking.recorded_at - rest.recorded_at).total_seconds() >= rest.fields["seconds"]


@pytest.mark.one_engine
def test_it_outlasts_a_restart_in_the_middle_of_a_task(server, start, entity_type):
    is_working, is_down = threading.Event(), threading.Event()

    def handle(entity, lease):
        is_working.set()
        assert is_down.wait(60)
        return setting(status="done")(entity, lease)

    owner = server.client()
    owner.store(entity_type, {"status": "open"}, key="before")
    outcome = start(handle, server=server)
    assert is_working.wait(60)
    server.kill()
    is_down.set()
    server.start()
    assert outcome() == ("before", None)
    owner.store(entity_type, {"status": "open"}, key="after")
    assert outcome() == ("after", None)


@pytest.mark.one_engine
def test_cancelling_it_releases_the_lease(shared_server, client, add, entity_type, prefix):
    async def cancel_while_working():
        is_renewed = asyncio.Event()

        async def hang(entity, lease):
            taken_at = lease.position
            while lease.position == taken_at:
                await asyncio.sleep(0.02)
            is_renewed.set()
            await asyncio.Event().wait()

        async with AsyncClient(shared_server.address, data_dir=shared_server.data_dir) as me:
            working = asyncio.create_task(me.work(entity_type, hang, seconds=1, type_prefix=prefix))
            await is_renewed.wait()
            working.cancel()
            with pytest.raises(asyncio.CancelledError):
                await working

    add("a")
    asyncio.run(cancel_while_working())
    [lease] = client.list(f"{prefix}lease")
    assert [lease.fields.get(name) for name in ("process", "seconds", "finished")] == [
        None,
        0,
        None,
    ]


@pytest.mark.one_engine
def test_a_missing_grant_ends_it_at_once(shared_server, add, entity_type, prefix):
    add("a")
    needed = [f"read:{entity_type}", f"read:{prefix}lease", f"write:{prefix}lease"]
    for number, missing in enumerate(needed):
        me = shared_server.agent(f"{prefix}{number}", *set(needed) - {missing})
        with pytest.raises(NeotomaError, match=f"lacks the grant {missing} "):
            me.work(entity_type, setting(), type_prefix=prefix)
