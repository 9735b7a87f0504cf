"""What a watch receives."""

from itertools import islice

from neotoma import facts
from tests.server.raw import refused


def take(events, count):
    return list(islice(events, count))


def test_an_event_says_what_changed_and_who_changed_it(client, entity_type):
    with client.watch(types=[entity_type]) as events:
        first = client.store(entity_type, {"a": 1, "b": 1}, key="k", source="one")
        client.store(entity_type, {"a": 1, "b": 2}, key="k", source="two")
        client.update(first.entity_id, {"b": 2})
        created, disputed, settled = take(events, 3)
    assert (created.kind, created.entity_id, created.writer) == ("facts", first.entity_id, "owner")
    assert (created.position, created.observation_id) == (first.position, first.observation_id)
    assert (created.created, created.fields_changed) == (True, ["a", "b"])
    assert (disputed.created, disputed.fields_changed) == (False, ["b"])
    assert (disputed.conflicts_opened, disputed.conflicts_closed) == (["b"], [])
    assert (settled.fields_changed, settled.conflicts_closed) == ([], ["b"])


def test_a_cursor_resumes_in_the_middle_of_a_write(client, entity_type):
    start = client.list(entity_type).cursor
    client.write([facts(entity_type, {"n": n}, key=str(n)) for n in range(5)])
    with client.watch(types=[entity_type], start=start) as events:
        everything = take(events, 5)
    with client.watch(types=[entity_type], start=everything[1].cursor) as events:
        assert take(events, 3) == everything[2:]


def test_scope_and_grants_both_narrow_a_watch(shared_server, client, entity_type):
    hidden = f"{entity_type}_hidden"
    wanted = client.store(entity_type, {}, key="wanted").entity_id
    reader = shared_server.agent(entity_type, f"read:{entity_type}")
    with client.watch(entities=[wanted]) as by_entity, reader.watch() as by_grant:
        client.define_schema(entity_type, {"n": "integer"})
        secret = client.store(hidden, {"n": 1}, key="a")
        other = client.store(entity_type, {"n": 1}, key="other")
        last = client.store(entity_type, {"n": 1}, key="wanted")
        assert next(by_entity).position == last.position
        assert [event.entity_id for event in take(by_grant, 3)] == ["", other.entity_id, wanted]
    with refused("ENTITY_NOT_FOUND"):
        reader.get(secret.entity_id)
    assert {found.type for found in reader.list()} == {entity_type}
    with refused("NOT_GRANTED"):
        reader.store(entity_type, {}, key="a")


def test_a_write_through_one_server_reaches_a_watch_on_another(server):
    with server.sibling().client().watch() as events:
        stored = server.client().store("thing", {"n": 1}, key="a")
        assert next(events).observation_id == stored.observation_id


def test_a_cursor_that_is_not_from_this_log_is_refused(raw, client, entity_type):
    client.store(entity_type, {}, key="a")
    cursor = raw.call("Watch").cursor
    tag, position, rest = cursor[:8], int(cursor[8:24], 16), cursor[24:]
    for bad, reason in [
        ("nonsense", "INVALID_CURSOR"),
        ("", "INVALID_CURSOR"),
        (f"00000000{position:016x}{rest}", "INVALID_CURSOR"),
        (f"{tag}{position + 1:016x}{rest}", "CURSOR_NOT_IN_LOG"),
        (f"{tag}{position:016x}ffff{'0' * 16}", "CURSOR_NOT_IN_LOG"),
    ]:
        with refused(reason):
            raw.call("Watch", cursor=bad)
