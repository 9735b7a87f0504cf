"""One `neotoma web` for most tests, on a space of its own. The engine cannot matter to a client."""

import uuid
from contextlib import ExitStack

import pytest

from neotoma import Client, Key
from tests.harness.web import Web
from tests.web.calling import FRIENDLY_HOST, FRIENDLY_SITE, SPACE, http_client


@pytest.fixture(scope="session")
def backend(_shared_server_on):
    server = _shared_server_on("sqlite")
    server.client().create_space(SPACE)
    return server


@pytest.fixture(scope="session")
def web(backend):
    allowed = ["--allow-host", FRIENDLY_HOST, "--allow-origin", FRIENDLY_SITE]
    with Web(backend, "--space", SPACE, *allowed) as started:
        yield started


@pytest.fixture(autouse=True)
def _nothing_is_logged(web):
    """Whatever a test sends, no exception may escape."""
    before = web.log_text()
    yield
    assert web.log_text() == before


@pytest.fixture(scope="session")
def owner(backend):
    with Client(backend.address, space=SPACE, data_dir=backend.data_dir) as client:
        yield client


@pytest.fixture
def agent(backend, owner):
    """Gives the client of a new key with these grants."""

    def register(*grants):
        name, key = f"agent-{uuid.uuid4().hex[:8]}", Key.generate()
        owner.register_key(name, key.public_key, allow=list(grants))
        client = Client(backend.address, key=key, space=SPACE, data_dir=backend.data_dir)
        return clients.enter_context(client)

    with ExitStack() as clients:
        yield register


@pytest.fixture
def stranger(web):
    with http_client(web) as client:
        yield client


@pytest.fixture
def api(web, owner):
    with http_client(web, owner.token()) as client:
        yield client


@pytest.fixture
def signed_in(web):
    """As a browser that has used the link."""
    with http_client(web) as client:
        client.get(web.link)
        yield client
