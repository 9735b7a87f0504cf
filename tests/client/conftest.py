"""`either`: a test written once runs through the blocking client and through the asyncio one."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import grpc
import pytest

from neotoma import (
    AsyncClient,
    AsyncGuestClient,
    AsyncListing,
    AsyncStream,
    Client,
    GuestClient,
    Key,
)
from neotoma.v1.instance_service_pb2 import GetInfoResponse


class Awaiting:
    """Gives an AsyncClient, and the lists and streams that it returns, a blocking face."""

    def __init__(self, target, runner):
        self._target = target
        self._runner = runner

    def __getattr__(self, name):
        attribute = getattr(self._target, name)
        if not callable(attribute):
            return attribute
        return lambda *args, **kwargs: self._settled(attribute(*args, **kwargs))

    def __iter__(self):
        items = aiter(self._target)
        while (item := self._settled(anext(items, None))) is not None:
            yield item

    def _settled(self, result):
        async def wait():
            return await result if inspect.isawaitable(result) else result

        value = self._runner.run(wait())
        is_iterable = isinstance(value, AsyncListing | AsyncStream)
        return Awaiting(value, self._runner) if is_iterable else value


@pytest.fixture(params=["blocking", pytest.param("asyncio", marks=pytest.mark.one_engine)])
def connect(request):
    """Makes clients of the flavour under test, and closes them afterwards.

    Both send the same requests, so only one of them needs to meet both engines.
    """
    opened = []
    with asyncio.Runner() as runner:

        def make(address, *, guest=False, **options):
            blocking, awaited = (GuestClient, AsyncGuestClient) if guest else (Client, AsyncClient)
            if request.param == "blocking":
                opened.append(blocking(address, **options))
            else:
                opened.append(Awaiting(awaited(address, **options), runner))
            return opened[-1]

        yield make
        for client in opened:
            client.close()


@pytest.fixture
def either(connect, shared_server):
    return connect(shared_server.address, data_dir=shared_server.data_dir)


@pytest.fixture
def space(client, entity_type):
    """A space that no other test uses, so that its keys, policies and limits are the test's."""
    client.create_space(entity_type)
    return entity_type


@pytest.fixture
def join(connect, shared_server, space):
    """Makes clients of that space."""
    return partial(connect, shared_server.address, space=space, data_dir=shared_server.data_dir)


@pytest.fixture
def scripted(connect, tmp_path_factory):
    """Makes a client of a server that gives one call the answers that no real server would."""

    def info(*_):
        return GetInfoResponse(instance_id="a" * 32)

    def make(path, answer):
        class Script(grpc.GenericRpcHandler):
            def service(self, call):
                respond = answer if call.method == f"/neotoma.v1.{path}" else info
                streams = inspect.isgeneratorfunction(respond)
                handler = (
                    grpc.unary_stream_rpc_method_handler
                    if streams
                    else grpc.unary_unary_rpc_method_handler
                )
                return handler(respond, None, lambda response: response.SerializeToString())

        server = grpc.server(running.enter_context(ThreadPoolExecutor(2)), handlers=[Script()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        running.callback(server.stop, None)
        data_dir = tmp_path_factory.mktemp("data")
        return connect(f"127.0.0.1:{port}", key=Key.generate(), data_dir=data_dir)

    with ExitStack() as running:
        yield make
