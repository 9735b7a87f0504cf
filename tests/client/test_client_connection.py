"""Servers that are absent, silent, flaky or replaced, and tokens that run out."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import quote

import grpc
import pytest

from neotoma import Client, Key, NeotomaError
from neotoma._client import connection
from neotoma._protocol import signing
from tests.harness.server import Server


def failure_of(call):
    with pytest.raises(NeotomaError) as failure:
        call()
    return failure.value


@pytest.fixture
def bound_socket():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound, f"127.0.0.1:{bound.getsockname()[1]}"


def test_no_server_is_one_sentence_even_with_no_key(connect, bound_socket, tmp_path):
    _, address = bound_socket
    error = failure_of(lambda: connect(address, data_dir=tmp_path).store("note", {"a": 1}, key="k"))
    assert str(error) == f"No server answers at {address}; start one with `neotoma-server serve`."


def test_a_silent_server_meets_the_deadline(connect, bound_socket, tmp_path):
    listener, address = bound_socket
    listener.listen()
    assert failure_of(connect(address, data_dir=tmp_path, timeout=0.2).info).reason == "TIMED_OUT"


@contextmanager
def relay_that_loses_replies(server, losses):
    """Passes unary calls on to `server`, but the first writes' replies never come back."""
    writes = []

    class Relay(grpc.GenericRpcHandler):
        def service(self, details):
            def forward(request, context):
                metadata = [
                    pair for pair in context.invocation_metadata() if pair[0] != "user-agent"
                ]
                reply = upstream.unary_unary(details.method)(request, metadata=metadata)
                if details.method.endswith("/Write"):
                    writes.append(request)
                    if len(writes) <= losses:
                        context.abort(grpc.StatusCode.UNAVAILABLE, "lost")
                return reply

            return grpc.unary_unary_rpc_method_handler(forward)

    with grpc.insecure_channel(server.address) as upstream, ThreadPoolExecutor(1) as pool:
        relay = grpc.server(pool, handlers=[Relay()])
        port = relay.add_insecure_port("127.0.0.1:0")
        relay.start()
        try:
            yield f"127.0.0.1:{port}", writes
        finally:
            relay.stop(None).wait()


def test_a_write_whose_reply_is_lost_is_stored_once(connect, shared_server, client, entity_type):
    with relay_that_loses_replies(shared_server, losses=2) as (address, writes):
        flaky = connect(address, data_dir=shared_server.data_dir)
        result = flaky.store(entity_type, {"n": 1}, new=True)
    assert result.replayed
    assert writes == [writes[0]] * 3
    assert [snapshot.entity_id for snapshot in client.list(entity_type)] == [result.entity_id]


def test_a_write_that_never_hears_back_says_that_it_may_be_stored(shared_server, entity_type):
    with (
        relay_that_loses_replies(shared_server, losses=100) as (address, _),
        Client(address, data_dir=shared_server.data_dir, timeout=1) as flaky,
    ):
        error = failure_of(lambda: flaky.store(entity_type, {"n": 1}, new=True))
    assert "may or may not have been stored" in error.message


def test_an_expired_token_is_replaced(either, monkeypatch):
    lifetimes = iter([-3600, 600])
    monkeypatch.setattr(
        connection,
        "bearer_token",
        lambda key, audience, _: signing.bearer_token(key, audience, next(lifetimes)),
    )
    assert either.schema("contact").built_in
    assert list(lifetimes) == []


def test_a_token_is_reused_and_then_renewed_before_it_expires(client, monkeypatch):
    client.info()
    first = client.session.credentials()
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 60)
    assert client.session.credentials() == first
    monkeypatch.setattr(time, "time", lambda: now + connection.TOKEN_LIFETIME_SECONDS - 60)
    assert client.session.credentials() != first


def test_another_instance_at_the_address_is_refused_until_trusted(server, tmp_path):
    client = server.client()
    first_id = client.info().instance_id
    server.stop()
    with Server(tmp_path, port=int(server.address.rpartition(":")[2])) as replacement:
        for refused in (client, server.client()):
            error = failure_of(lambda c=refused: c.store("note", {"title": "x"}, key="k"))
            assert error.reason == "INSTANCE_CHANGED"
            assert first_id in error.message
        newcomer = server.client(replacement.data_dir / "keys" / "owner.pem")
        assert newcomer.trust() != first_id
        assert server.client(replacement.data_dir / "keys" / "owner.pem").info().position == 0


def test_an_explicit_instance_outranks_the_pin(connect, shared_server, client, tmp_path):
    address, actual = shared_server.address, client.info().instance_id
    (tmp_path / "pins").mkdir()
    (tmp_path / "pins" / quote(address, safe="")).write_text("f" * 32)
    assert failure_of(connect(address, data_dir=tmp_path).info).reason == "INSTANCE_CHANGED"
    assert connect(address, data_dir=tmp_path, instance_id=actual).info().instance_id == actual
    wrong = connect(address, data_dir=shared_server.data_dir, instance_id="0" * 32)
    assert failure_of(wrong.info).reason == "INSTANCE_CHANGED"


def test_a_key_may_be_a_name_a_file_or_an_object(shared_server, entity_type):
    shared_server.agent(entity_type, "read:*", "write:*")
    path = shared_server.data_dir / "keys" / f"{entity_type}.pem"
    for key in (entity_type, path, str(path), Key.load(path)):
        agent = shared_server.client(key)
        stored = agent.store(entity_type, {"n": 1}, new=True)
        assert agent.get(stored.entity_id).provenance["n"].writer == entity_type
    assert failure_of(shared_server.client("nobody").schemas).reason == "KEY_FILE"


def test_a_closed_client_says_so(either):
    either.info()
    either.close()
    assert failure_of(either.info).reason == "CLOSED"
