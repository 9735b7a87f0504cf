"""Commands, routes and tools reply with the release's keys, whichever version is at either end."""

import subprocess

import pytest

from tests.harness import release
from tests.harness.programs import INSTALLED, ROOT
from tests.harness.server import Server
from tests.promises import adapters, tour
from tests.promises.documents import keys_of
from tests.promises.records import broken
from tests.promises.shell import Shell


@pytest.fixture
def peer(tmp_path):
    with Server(tmp_path / "peer") as started:
        yield started


def assert_the_python_client_works(programs, server):
    command = [programs / "python", ROOT / "tests/promises/programs/user.py"]
    assert subprocess.check_output(command, env=server.env, text=True) == "IDEMPOTENCY_KEY_REUSED\n"


def test_todays_command_http_and_mcp(tmp_path, peer):
    with Server(tmp_path) as server, Shell(INSTALLED, server) as run:
        ada = tour.take(run, peer)
        assert [
            *broken("output", keys_of(run.printed)),
            *broken("http", adapters.http_surface(INSTALLED, server, ada)),
            *broken("mcp", adapters.mcp_surface(INSTALLED, server, ada)),
        ] == []


def test_the_releases_command_and_client_on_todays_server(tmp_path, peer):
    with Server(tmp_path) as server, Shell(release.programs(), server) as run:
        tour.take(run, peer)
        assert broken("output", keys_of(run.printed)) == []
        assert_the_python_client_works(release.programs(), server)


def test_todays_command_and_client_on_the_releases_server(tmp_path, peer):
    with release.ReleasedServer(tmp_path) as server, Shell(INSTALLED, server) as run:
        tour.take(run, peer)
        assert broken("output", keys_of(run.printed)) == []
        assert_the_python_client_works(INSTALLED, server)
