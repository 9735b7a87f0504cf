"""Fixtures: a space of the test's own, through either client and the command."""

import pytest

from neotoma import Client
from tests.cli.conftest import cli
from tests.client.conftest import connect, join, space
from tests.harness.server import Server

__all__ = ["cli", "connect", "elsewhere", "join", "other_server", "owner", "space"]


@pytest.fixture
def owner(shared_server, entity_type, monkeypatch):
    """Of a new space, which the command uses too."""
    monkeypatch.setenv("NEOTOMA_SPACE", entity_type)
    with new_space_of(shared_server, entity_type) as client:
        yield client


@pytest.fixture(scope="session")
def other_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("other")) as started:
        yield started


@pytest.fixture
def elsewhere(other_server, entity_type):
    """The owner of an empty space of the same name, on another instance."""
    with new_space_of(other_server, entity_type) as client:
        yield client


def new_space_of(server, name):
    with Client(server.address, space="default", data_dir=server.data_dir) as client:
        client.create_space(name)
    return Client(server.address, space=name, data_dir=server.data_dir)
