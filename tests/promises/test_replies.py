"""Commands, routes and tools reply with the release's keys, whichever version is at either end."""

import subprocess

import pytest

from tests.harness import release
from tests.harness.programs import INSTALLED, ROOT
from tests.harness.server import Server
from tests.promises import tour
from tests.promises.documents import keys_of
from tests.promises.record import replies
from tests.promises.records import broken
from tests.promises.shell import Shell


@pytest.fixture
def peer(tmp_path):
    with Server(tmp_path / "peer") as started:
        yield started


def assert_the_python_client_works(programs, server):
    command = [programs / "python", ROOT / "tests/promises/programs/user.py"]
    assert subprocess.check_output(command, env=server.env, text=True) == "IDEMPOTENCY_KEY_REUSED\n"


def test_todays_command_http_and_mcp(tmp_path):
    assert [line for part, today in replies(tmp_path).items() for line in broken(part, today)] == []


def test_the_releases_command_and_client_on_todays_server(tmp_path, peer):
    with Server(tmp_path) as server, Shell(release.programs(), server) as run:
        tour.take(run, peer)
        assert broken("output", keys_of(run.printed), release=release.VERSION) == []
        assert_the_python_client_works(release.programs(), server)


def test_todays_command_and_client_on_the_releases_server(tmp_path, peer):
    with release.ReleasedServer(tmp_path) as server, Shell(INSTALLED, server) as run:
        tour.take(run, peer)
        assert broken("output", keys_of(run.printed), release=release.VERSION) == []
        assert_the_python_client_works(INSTALLED, server)
