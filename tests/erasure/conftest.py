import pytest

from neotoma import Client, Key
from tests.cli.conftest import cli  # noqa: F401
from tests.client.conftest import connect  # noqa: F401
from tests.peers.sites import Sites


@pytest.fixture
def sites(entity_type):
    with Sites(entity_type) as opened:
        yield opened


@pytest.fixture
def here(sites, shared_server, monkeypatch):
    """A space of the test's own, which `cli` uses too."""
    site = sites.open("here", shared_server)
    monkeypatch.setenv("NEOTOMA_SPACE", sites.space)
    return site


@pytest.fixture
def owner(here):
    return here.client


@pytest.fixture
def agent(here, sites):
    """Makes clients with these grants, in that space."""

    def make(*grants):
        key, server = Key.generate(), here.server
        here.client.register_key(f"k{key.public_key.hex()[:12]}", key.public_key, allow=grants)
        client = Client(server.address, key=key, space=sites.space, data_dir=server.data_dir)
        return sites.enter_context(client)

    return make
