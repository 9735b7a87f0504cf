"""Subscriptions, and cursor files: a consumer misses nothing, however it ends."""

import asyncio
import json
from itertools import islice

import pytest

from neotoma import AsyncClient, NeotomaError, Reference, facts


def refusal(call, *arguments, **options):
    with pytest.raises(NeotomaError) as caught:
        call(*arguments, **options)
    return caught.value


def positions(events, count):
    return [event.position for event in islice(events, count)]


def write(client, entity_type, count):
    written = client.write([facts(entity_type, {"n": n}, new=True) for n in range(count)])
    return [result.position for result in written.results]


def test_a_subscription_from_creation_to_deletion(either, entity_type):
    name = entity_type
    write(either, entity_type, 1)
    created = either.create_subscription(name, types=[entity_type], kinds=["facts"])
    assert (created.types, created.kinds, created.created_by) == ([entity_type], ["facts"], "owner")
    [after] = write(either, entity_type, 1)
    events = either.watch(subscription=name)
    assert positions(events, 1) == [after]
    [listed] = [each for each in either.subscriptions() if each.name == name]
    assert [connection.key_name for connection in listed.connections] == ["owner"]

    either.delete_subscription(name)
    assert refusal(list, events).reason == "SUBSCRIPTION_NOT_FOUND"
    events.close()
    assert refusal(either.watch, subscription=name).reason == "SUBSCRIPTION_NOT_FOUND"


def test_a_subscription_made_again_starts_afresh(either, entity_type):
    written = write(either, entity_type, 3)
    for _ in range(2):
        either.create_subscription(entity_type, types=[entity_type], from_beginning=True)
        events = either.watch(subscription=entity_type)
        assert positions(events, 3) == written
        events.close()
        either.delete_subscription(entity_type)


def test_an_event_is_handled_only_once_the_next_is_asked_for(either, entity_type):
    either.create_subscription(entity_type, types=[entity_type])
    written = write(either, entity_type, 4)
    for expected in (written[:2], written[1:4], written[3:]):
        events = either.watch(subscription=entity_type)
        assert positions(events, len(expected)) == expected
        events.close()


def test_leaving_the_block_saves_unless_it_is_by_an_exception(client, entity_type, tmp_path):
    options = {"types": [entity_type], "start": "start", "cursor_file": tmp_path / "cursor"}
    written = write(client, entity_type, 3)
    with pytest.raises(ZeroDivisionError), client.watch(**options) as events:
        next(events).position / 0
    with client.watch(**options) as events:
        assert next(events).position == written[0]

    async def go_on():
        async with AsyncClient(client.session.address, data_dir=client.session.data_dir) as other:
            with pytest.raises(ZeroDivisionError):
                async with await other.watch(**options) as events:
                    (await anext(events)).position / 0
            async with await other.watch(**options) as events:
                return (await anext(events)).position

    assert asyncio.run(go_on()) == written[1]
    with client.watch(**options) as events:
        assert next(events).position == written[2]


def test_now_is_remembered_before_any_event(either, entity_type, tmp_path):
    options = {"types": [entity_type], "cursor_file": tmp_path / "cursor"}
    either.watch(**options).close()
    written = write(either, entity_type, 1)
    assert positions(either.watch(**options, timeout=30), 1) == written


def test_idle_cursors_are_saved(client, entity_type, tmp_path):
    file = tmp_path / "cursor"
    start = client.list(entity_type).cursor
    write(client, f"other{entity_type}", 3)
    with client.watch(types=[entity_type], start=start, cursor_file=file, timeout=0.2) as events:
        while events.cursor == start:
            assert refusal(next, events).reason == "NOTHING_ARRIVED"
        assert json.loads(file.read_text())["cursor"] == events.cursor


def test_each_key_has_a_cursor_and_each_cursor_one_consumer(shared_server, either, entity_type):
    either.create_subscription(entity_type, types=[entity_type])
    written = write(either, entity_type, 2)
    first = either.watch(subscription=entity_type)
    assert positions(first, 2) == written
    assert refusal(either.watch, subscription=entity_type).reason == "CURSOR_FILE_IN_USE"
    agent = shared_server.agent(entity_type, "read:*")
    assert positions(agent.watch(subscription=entity_type), 2) == written


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "CURSOR_FILE"),
        (b'\xff{"follows": "every e', "CURSOR_FILE"),
        (b'{"follows": "every event", "cursor": "now"}', "CURSOR_FILE"),
        (b'{"follows": "every event", "cursor": ""}', "CURSOR_FILE"),
        (b'{"follows": "task", "cursor": "00"}', "CURSOR_FILE"),
        (b'{"follows": "every event", "cursor": "00"}', "INVALID_CURSOR"),
    ],
)
def test_a_bad_file_is_kept_and_says_how_to_start_again(client, tmp_path, content, reason):
    file = tmp_path / "cursor"
    file.write_bytes(content)
    error = refusal(client.watch, cursor_file=file, start="start")
    assert (error.reason, file.read_bytes()) == (reason, content)
    assert f"To start again, delete {file}" in error.message
    file.unlink()
    client.watch(cursor_file=file).close()


@pytest.mark.parametrize(
    "options",
    [
        {"subscription": "../up"},
        {"subscription": "a", "types": ["task"]},
        {"timeout": 0},
        {"timeout": float("nan")},
        {"cursor_file": 3},
    ],
)
def test_bad_options_are_refused(client, options):
    assert refusal(client.watch, **options).code == "INVALID_ARGUMENT"


def test_a_wait_may_time_out_and_go_on(either, entity_type):
    events = either.watch(types=[entity_type], timeout=0.1)
    assert refusal(list, events).reason == "NOTHING_ARRIVED"
    written, seen = write(either, entity_type, 2), []
    while len(seen) < 2:
        assert refusal(seen.extend, events).reason == "NOTHING_ARRIVED"
    assert [event.position for event in seen] == written


def test_a_reference_is_signalled_on_its_target(client, entity_type):
    target = client.store(entity_type, {"n": 1}, key="target").entity_id
    with client.watch(entities=[target]) as events:
        referrer = client.store(entity_type, {"parent": Reference(target)}, new=True).entity_id
        client.update(referrer, {"parent": None})
        seen = [(e.reference_change, e.link_kind, e.other_entity_id) for e in islice(events, 2)]
    assert seen == [("gained", "parent", referrer), ("lost", "parent", referrer)]
