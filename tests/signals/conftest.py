from contextlib import ExitStack

import pytest

from tests.harness.server import Server
from tests.signals.caller import QUICK_HEARTBEAT, Caller


@pytest.fixture
def connect():
    """Makes `Caller`s, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(Caller(*args, **kwargs))


@pytest.fixture(scope="session")
def _pairs():
    """By engine. They outlive `pair`, so that a change of engine restarts nothing."""
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def pair(engine, _pairs, request, tmp_path_factory):
    """Two servers on one database, shared by many tests, with a quick heartbeat."""
    started, stack = _pairs
    if engine not in started:
        url = None if engine == "sqlite" else request.getfixturevalue("postgres").create_database()
        first = Server(tmp_path_factory.mktemp("pair"), url, options=QUICK_HEARTBEAT)
        started[engine] = stack.enter_context(first), first.sibling()
    return started[engine]


@pytest.fixture
def near(pair, connect):
    return connect(pair[0])


@pytest.fixture
def far(pair, connect):
    return connect(pair[1])
