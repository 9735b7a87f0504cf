import pytest

from tests.server.raw import Raw


@pytest.fixture
def raw(shared_server):
    caller = Raw(shared_server)
    with caller.channel:
        yield caller
