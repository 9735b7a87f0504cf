"""A watch resumes by itself from each way in which a stream can end without being at fault."""

import os
import select
import signal

import pytest

from neotoma import NeotomaError
from neotoma._client import connection
from neotoma._protocol import channels
from tests.harness.proxy import Proxy
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.one_engine


class SilencingProxy(Proxy):
    """Connections in `silenced` stay open and carry nothing, as when a router forgets them."""

    silenced = frozenset()

    def silence(self):
        with self._lock:
            self.silenced = frozenset(self._clients)

    def _relay(self, client, server):
        while True:
            for end in select.select([client, server], [], [])[0]:
                if not (chunk := end.recv(1 << 16)):
                    return
                if client not in self.silenced:
                    (server if end is client else client).sendall(chunk)


@pytest.fixture
def endings(monkeypatch):
    """The reasons of the calls that fail."""
    reasons, error_from = [], channels.error_from

    def noting(failure, address) -> NeotomaError:
        error = error_from(failure, address)
        reasons.append(error.reason)
        return error

    monkeypatch.setattr(channels, "error_from", noting)
    return reasons


def hears_the_next_write(events, writer, entity_type):
    stored = writer.store(entity_type, {"n": 1}, new=True)
    return next(iter(events)).observation_id == stored.observation_id


def test_after_a_connection_dies_silently(
    connect, shared_server, client, entity_type, monkeypatch, endings
):
    quicker = [
        (name, value // 10 if name.endswith(("time_ms", "timeout_ms")) else value)
        for name, value in channels.CHANNEL_OPTIONS
    ]
    monkeypatch.setattr(channels, "CHANNEL_OPTIONS", quicker)
    with SilencingProxy(shared_server.address) as proxy:
        events = connect(proxy.target, data_dir=shared_server.data_dir).watch(types=[entity_type])
        proxy.silence()
        assert hears_the_next_write(events, client, entity_type)
    assert "UNREACHABLE" in endings


def test_after_its_token_expires(either, client, entity_type, monkeypatch, endings):
    client.info()
    with monkeypatch.context() as patch:
        patch.setattr(connection, "TOKEN_LIFETIME_SECONDS", 2)
        name = either.create_subscription(entity_type, types=[entity_type]).name
        events = either.watch(subscription=name)
    wait_until(
        lambda: not any(each.connections for each in client.subscriptions() if each.name == name),
        "the server to end the stream",
    )
    assert hears_the_next_write(events, client, entity_type)
    assert "TOKEN_EXPIRED" in endings


def test_after_its_subscription_changes_and_after_a_shutdown(connect, server, endings):
    owner, sibling = server.client(), server.sibling()
    owner.create_subscription("work", types=["task"])
    events = connect(sibling.address, data_dir=server.data_dir).watch(subscription="work")
    wait_until(lambda: all(each.connections for each in owner.subscriptions()), "its report")
    os.kill(sibling.pid, signal.SIGSTOP)  # So that it never sees the subscription missing.
    owner.delete_subscription("work")
    owner.create_subscription("work", types=["note"])
    os.kill(sibling.pid, signal.SIGCONT)
    wait_until(lambda: next(iter(sibling.client().subscriptions())).connection_count == 0, "it")
    assert hears_the_next_write(events, owner, "note")
    sibling.stop()
    sibling.start()
    assert hears_the_next_write(events, owner, "note")
    assert {"SETTINGS_CHANGED", "SHUTTING_DOWN"} <= set(endings)
