"""Fixtures for the command and MCP, on the space that `api` and `signed_in` use."""

import pytest

from tests.cli.conftest import Cli
from tests.mcp.conftest import portal
from tests.mcp.hosts import Host, in_process
from tests.web.calling import SPACE

__all__ = ["cli", "host", "in_the_space", "portal"]


@pytest.fixture
def in_the_space(backend, monkeypatch):
    monkeypatch.setenv("NEOTOMA_ADDRESS", backend.address)
    monkeypatch.setenv("NEOTOMA_DATA_DIR", str(backend.data_dir))
    monkeypatch.setenv("NEOTOMA_SPACE", SPACE)


@pytest.fixture
def cli(in_the_space, capsys):
    return Cli(capsys)


@pytest.fixture
def host(in_the_space, backend, portal):
    with Host(portal, in_process, backend, "owner") as connected:
        yield connected
