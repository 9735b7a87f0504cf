from contextlib import closing

import pytest

from neotoma_server.store.opening import open_database
from tests.access.parties import Admin
from tests.harness.wire import open_channel


@pytest.fixture(scope="module")
def operator(shared_server):
    with open_channel(shared_server) as channel:
        yield Admin.owner_of(shared_server, channel)


@pytest.fixture
def owner(operator):
    """The owner, in a space of the test's own."""
    return operator.new_space()


@pytest.fixture
def database(shared_server):
    with closing(open_database(shared_server.database_url, shared_server.data_dir)) as opened:
        yield opened
