"""Each test runs once for each seed. `FUZZ_SEEDS=20` runs more than CI does, on both engines."""

import os
from contextlib import ExitStack
from functools import cache
from random import Random

import pytest

from tests.fuzz.mutations import Mutator
from tests.fuzz.target import Target
from tests.harness.limits import cap_memory
from tests.harness.server import Server


@pytest.fixture(params=range(int(os.environ.get("FUZZ_SEEDS", "1"))))
def seed(request):
    return request.param


@pytest.fixture
def random(seed):
    return Random(seed)


@pytest.fixture
def engine(seed):
    """Postgres comes first, as the stricter about what it is given."""
    return ("postgres", "sqlite")[seed % 2]


@pytest.fixture
def mutate(random):
    return Mutator(random)


@pytest.fixture(scope="session")
def _capped_server_on(request, tmp_path_factory):
    with ExitStack() as running:

        @cache
        def start(engine):
            url = None
            if engine == "postgres":
                url = request.getfixturevalue("postgres").create_database()
            server = running.enter_context(Server(tmp_path_factory.mktemp("fuzzed"), url))
            cap_memory(server.pid, spare_mib=1536)
            return server

        yield start


@pytest.fixture
def target(engine, _capped_server_on):
    """A space of the test's own, with a story in it."""
    with Target(_capped_server_on(engine)) as opened:
        yield opened


@pytest.fixture(scope="session")
def _unchanging_target_on(_capped_server_on):
    with ExitStack() as opened:
        yield cache(lambda engine: opened.enter_context(Target(_capped_server_on(engine))))


@pytest.fixture
def unchanging_target(engine, _unchanging_target_on):
    """Shared by the tests that only read."""
    return _unchanging_target_on(engine)
