"""LangGraph's checkpointer, under LangGraph's own suite and under real graphs."""

import asyncio
import base64
import random
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest

from neotoma import NeotomaError
from tests.harness.programs import ROOT
from tests.harness.waiting import wait_until

FILE = random.Random(0).randbytes(4_000_000)  # More than a write holds.


@pytest.fixture
def graphs():
    from tests.frameworks import graphs

    return graphs


def test_the_conformance_suite(saver):
    from langgraph.checkpoint.conformance import checkpointer_test, validate

    @checkpointer_test(name="Neotoma")
    async def made():
        yield saver

    results = asyncio.run(validate(made)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 58 + 23


@pytest.mark.one_engine("postgres")
def test_a_killed_graph_resumes_in_another_process(owner, saver, shared_server, graphs):
    ran = []
    graph, job = graphs.forked(saver, ran.append), graphs.thread("job")
    command = [sys.executable, "-m", graphs.__name__, owner.session.space]
    with subprocess.Popen(command, env=shared_server.env, cwd=ROOT) as process:
        try:
            wait_until(lambda: "quick" in graph.get_state(job).values.get("done", ()), "a step")
            assert process.poll() is None
        finally:
            process.kill()
    state = graph.invoke(None, job)
    assert ran == ["slow", "report"]
    assert state == {"done": ["fetch", "quick", "slow", "report"], "file": bytes(range(256)) * 1000}


@pytest.mark.one_engine
def test_interrupts_subgraphs_and_forks_go_as_in_memory(saver, graphs):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    def ask(state):
        return {"done": [interrupt("first?"), interrupt("second?")]}

    async def story(checkpointer):
        inner = graphs.chain(None, graphs.saying("inner"), ask)
        graph = graphs.chain(checkpointer, graphs.saying("a"), inner, graphs.saying("z"))
        config = graphs.thread(7)
        await graph.ainvoke({"done": []}, config)
        await graph.ainvoke(Command(resume="yes"), config)
        assert "yes" in (await graph.ainvoke(Command(resume="no"), config))["done"]
        early = [each async for each in graph.aget_state_history(config)][-2]
        forks = [graph.update_state(early.config, {"done": [word]}) for word in ("left", "right")]
        states = [*map(graph.get_state, forks), *graph.get_state_history(config)]
        return [(each.values, each.next, each.metadata["step"]) for each in states]

    assert asyncio.run(story(saver)) == asyncio.run(story(InMemorySaver()))


@pytest.mark.one_engine
def test_large_state_is_stored_once_and_nothing_is_searched_or_recalled(owner, saver, graphs):
    start = owner.recall().cursor
    graph = graphs.chain(saver, lambda _: {"file": FILE}, *[graphs.saying("heron")] * 3)
    for _ in range(2):
        graph.invoke({}, graphs.thread("heron"))
    assert graph.get_state(graphs.thread("heron")).values["file"] == FILE
    assert [source.size_bytes // 1000 for source in owner.sources()] == [4000]
    assert list(owner.search("heron langgraph", wait_seconds=30)) == []
    assert owner.recall(since=start).entity_ids == owner.recall("heron").entity_ids == []


@pytest.mark.one_engine
def test_deleting_hides_a_thread_and_erasing_destroys_it_alone(owner, saver, graphs):
    graph = graphs.chain(saver, graphs.saying("secret"))
    given, mine, other = {"file": FILE[:20_000]}, graphs.thread("mine"), graphs.thread("other")
    whole = graph.invoke(given, other)
    position = owner.store("note", {"body": "before"}, key="n").position
    graph.invoke(given, mine)
    saver.delete_thread("mine")
    assert graph.get_state(mine).values == {}
    assert graph.invoke(given, mine) == whole

    [thread] = owner.lookup("mine", type="langgraph_thread")
    owner.erase(owner.plan_erasure(thread.entity_id, with_sources=True))
    assert graph.get_state(mine).values == {}
    assert not any(entry.fields for entry in owner.changes() if entry.position > position)
    assert {source.size_bytes // 1000 for source in owner.sources()} == {20}
    kept = len(list(owner.sources()))
    assert graph.get_state(other).values == whole
    graph.invoke(given, mine)  # The same content, whose sources were erased.
    assert graph.get_state(mine).values == whole
    assert len(list(owner.sources())) > kept
    assert owner.lookup("mine", type="langgraph_thread")


@pytest.mark.one_engine
def test_a_missing_value_is_an_error_and_not_an_empty_channel(owner, saver, graphs):
    graph = graphs.chain(saver, graphs.saying("a" * 5000))
    graph.invoke({}, graphs.thread("t"))
    for value in owner.list("langgraph_value"):
        owner.delete(value.entity_id)
    with pytest.raises(NeotomaError, match="its value of 'done'"):
        graph.get_state(graphs.thread("t"))


@pytest.mark.one_engine
@pytest.mark.parametrize("is_refused", [False, True])
def test_writes_share_a_commit_with_the_next_checkpoint_or_go_alone(
    owner, saver, monkeypatch, is_refused
):
    from langgraph.checkpoint.base import empty_checkpoint

    monkeypatch.setattr("neotoma._frameworks.checkpoints._HANDOVER_SECONDS", 60)
    first = saver.put({"configurable": {"thread_id": "t"}}, empty_checkpoint(), {}, {})
    with ThreadPoolExecutor() as pool:
        stored = pool.submit(saver.put_writes, first, [("done", "a")], "task")
        wait_until(lambda: saver._handover._offers, "the offer")
        if is_refused:
            with pytest.raises(NeotomaError):
                saver.put(first, empty_checkpoint(), {"run_id": "r" * 2_000_000}, {})
        else:
            saver.put(first, empty_checkpoint(), {}, {})
            [write_id] = {entry.write_id for entry in list(owner.changes())[-2:]}
            assert write_id
        stored.result()
    assert saver.get_tuple(first).pending_writes == [("task", "done", "a")]


@pytest.mark.one_engine
def test_writes_wait_for_their_own_checkpoint_however_slow(owner, saver, monkeypatch):
    from langgraph.checkpoint.base import empty_checkpoint

    thread, checkpoint, may_go = {"thread_id": "t"}, empty_checkpoint(), threading.Event()
    saver.put({"configurable": thread}, empty_checkpoint(), {}, {})
    store, sent = saver._put, []
    monkeypatch.setattr(saver, "_put", lambda *a: (sent.append(a), may_go.wait(60), store(*a)))
    config = {"configurable": thread | {"checkpoint_id": checkpoint["id"]}}
    with ThreadPoolExecutor() as pool:
        own = pool.submit(saver.put, {"configurable": thread}, checkpoint, {}, {})
        wait_until(lambda: sent, "the checkpoint")
        stored = pool.submit(saver.put_writes, config, [("done", "a")], "task")
        try:
            with pytest.raises(TimeoutError):
                stored.result(timeout=0.3)
            assert len(sent) == 1
        finally:
            may_go.set()
        own.result(), stored.result()
    assert saver.get_tuple(config).pending_writes == [("task", "done", "a")]


@pytest.mark.one_engine
def test_small_content_is_compressed_and_may_not_swell_without_bound(owner, saver, graphs):
    graph, job = graphs.chain(saver, graphs.saying("ab" * 2000)), graphs.thread("t")
    graph.invoke({}, job)
    assert graph.get_state(job).values == {"done": ["ab" * 2000]}
    [value] = owner.list("langgraph_value")
    assert len(value.fields["content"]) < 200
    bomb = base64.b64encode(zlib.compress(bytes(10_000_000))).decode()
    owner.update(value.entity_id, {"content": f"zlib:{bomb}"})
    with pytest.raises(ValueError, match="damaged"):
        graph.get_state(job)


@pytest.mark.one_engine
def test_copying_and_pruning_keep_what_a_delta_channel_needs(saver, graphs):
    from langgraph.channels.delta import DeltaChannel

    def extend(state, writes):
        return [*state, *(word for write in writes for word in write)]

    class State(TypedDict):
        done: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]

    graph = graphs.chain(saver, *map(graphs.saying, "abcdef"), state=State)
    graph.invoke({"done": []}, graphs.thread("t"))
    saver.copy_thread("t", "copy")
    saver.prune(["copy"])
    assert graph.get_state(graphs.thread("copy")).values == {"done": list("abcdef")}
    assert 1 < len([*saver.list(graphs.thread("copy"))]) < len([*saver.list(graphs.thread("t"))])


@pytest.mark.one_engine
def test_a_transcript_channel_is_refused_before_anything_rests_on_it(saver, graphs):
    from langgraph.channels.transcript import TranscriptChannel

    class State(TypedDict):
        messages: Annotated[list, TranscriptChannel(list)]

    graph = graphs.chain(saver, lambda _: {"messages": [("ai", "Hello")]}, state=State)
    with pytest.raises(TypeError, match="does not store transcripts"):
        graph.invoke({"messages": [("user", "Hi")]}, graphs.thread("t"))


@pytest.mark.one_engine
def test_any_text_names_a_thread_of_its_own(saver, graphs):
    graph = graphs.chain(saver, lambda _: {})
    names = ["é", "e\u0301", "a/b", "a%2Fb", "x" * 600, "x" * 601]
    for name in names:
        graph.invoke({"done": [name]}, graphs.thread(name), durability="exit")
    assert [graph.get_state(graphs.thread(name)).values["done"][0] for name in names] == names


@pytest.mark.one_engine
def test_a_key_needs_no_more_than_the_documented_grants(owner, saver, agent, graphs):
    given = {"file": FILE[:20_000]}
    graphs.chain(saver, graphs.saying("a")).invoke(given, graphs.thread("t"))
    types = [schema.type for schema in owner.schemas() if schema.bookkeeping]
    reader = type(saver)(agent(*(f"read:{name}" for name in types)))
    assert reader.get(graphs.thread("t"))["channel_values"]["file"] == given["file"]
    grants = [f"{action}:{name}" for action in ("read", "write") for name in types]
    graph = graphs.chain(type(saver)(agent(*grants)), graphs.saying("b"))
    assert graph.invoke(given, graphs.thread("t"))["done"] == ["a", "b"]
