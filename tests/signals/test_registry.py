"""Named subscriptions."""

from tests.harness.waiting import wait_until
from tests.server.raw import refused
from tests.signals.caller import ids_of


def subscribe(caller, name, **fields):
    """To the type of the same name."""
    request = {"name": name, "scope": {"entity_types": [name]}, **fields}
    return caller.call("CreateSubscription", **request).subscription


def test_a_subscription_and_its_lag_survive_restarts(server, connect):
    owner = connect(server)
    owner.store("chore", "before")
    created = subscribe(owner, "chore")
    watch = owner.watch(subscription="chore")
    first = owner.store("chore", "first")
    assert ids_of(watch.take(1)) == first
    assert server.stop() == 0
    with refused("SHUTTING_DOWN"):
        watch.expect_no_more_events()

    server.start()
    owner = connect(server)
    missed = owner.store("chore", "second", "third")
    listed = owner.subscriptions()["chore"]
    assert (listed.scope, listed.start_cursor) == (created.scope, created.start_cursor)
    assert (listed.created_by, listed.connection_count, listed.positions_behind) == ("owner", 0, 2)
    assert ids_of(owner.watch(subscription="chore", cursor=watch.cursor).take(2)) == missed
    # The server keeps nobody's place.
    assert ids_of(owner.watch(subscription="chore").take(3)) == first + missed


def test_connections_and_their_lag_show_on_any_server(pair, connect, near, far, entity_type):
    subscribe(near, entity_type)
    stalled = connect(pair[0]).watch(subscription=entity_type)
    reading = far.watch(subscription=entity_type)
    reading.take(len(near.flood(entity_type)))

    def who_is_behind(caller):
        connections = caller.subscriptions()[entity_type].connections
        return sorted(connection.positions_behind > 0 for connection in connections)

    wait_until(lambda: who_is_behind(near) == who_is_behind(far) == [False, True], "two streams")
    listed = far.subscriptions()[entity_type]
    assert (listed.connection_count, listed.positions_behind) == (2, 0)
    assert all(c.key_name == "owner" and "127.0.0.1" in c.address for c in listed.connections)
    stalled.cancel()
    wait_until(lambda: who_is_behind(far) == [False], "the stalled stream to go")


def test_deleting_a_subscription_ends_its_streams_on_every_server(near, far, entity_type):
    subscribe(near, entity_type)
    watches = [caller.watch(subscription=entity_type) for caller in (near, far)]
    near.call("DeleteSubscription", name=entity_type)
    for watch in watches:
        with refused("SUBSCRIPTION_NOT_FOUND", entity_type):
            watch.expect_no_more_events()
    assert entity_type not in far.subscriptions()


def test_a_subscription_made_anew_does_not_inherit_progress(near, entity_type):
    near.store(entity_type, "a")
    subscribe(near, entity_type)
    watch = near.watch(subscription=entity_type)
    near.call("DeleteSubscription", name=entity_type)
    with refused("SUBSCRIPTION_NOT_FOUND"):
        watch.expect_no_more_events()
    subscribe(near, entity_type, from_beginning=True)
    assert near.subscriptions()[entity_type].positions_behind == near.position()


def test_only_its_creator_or_an_admin_lists_and_deletes_it(pair, connect, near, entity_type):
    names = [f"{entity_type}{letter}" for letter in "ab"]
    for name in names:
        pair[0].agent(name, f"read:{name}")
    creator, other = (connect(pair[0], name) for name in names)
    for name in names:
        subscribe(creator, name)
    assert list(creator.subscriptions()) == names
    assert set(names) <= set(near.subscriptions())
    assert other.subscriptions() == {}
    with refused("NOT_GRANTED"):
        other.call("DeleteSubscription", name=names[0])

    # Anyone may watch it, and receives only what their own key may read.
    near.store(names[0], "a")
    assert len(creator.watch(subscription=names[0]).read_until(near.now())) == 1
    assert other.watch(subscription=names[0]).read_until(near.now()) == []

    creator.call("DeleteSubscription", name=names[0])
    near.call("DeleteSubscription", name=names[1])
    assert creator.subscriptions() == {}


def test_bad_subscriptions_are_refused(near, entity_type):
    assert subscribe(near, entity_type) == subscribe(near, entity_type)
    with refused("ALREADY_EXISTS", "another scope"):
        subscribe(near, entity_type, scope={})
    with refused("INVALID_REQUEST", "not both"):
        near.watch(entity_type, subscription=entity_type)
    with refused("INVALID_REQUEST", "not an entity ID"):
        subscribe(near, "bad", scope={"entity_ids": ["nonsense"]})
    for name in ("", "a b", "a\0b", "x" * 65):
        with refused("INVALID_REQUEST", "name"):
            subscribe(near, name, scope={})
    for name in ("unknown", "a\0b", "x" * 100_000):
        with refused("SUBSCRIPTION_NOT_FOUND"):
            near.watch(subscription=name)
        with refused("SUBSCRIPTION_NOT_FOUND"):
            near.call("DeleteSubscription", name=name)
