import uuid
from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal

from tests.cli.conftest import cli  # noqa: F401
from tests.mcp.hosts import DEFAULT_GRANTS, NEW, Host, in_process


@pytest.fixture(scope="session")
def portal():
    with start_blocking_portal() as running:
        yield running


@pytest.fixture
def name():
    """A key name that no other test uses."""
    return f"host-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def new_host(shared_server, portal):
    """Connects a host with a new key, which is in its `name`."""
    with ExitStack() as connected:

        def connect(*grants, mode=NEW):
            name = f"host-{uuid.uuid4().hex[:8]}"
            shared_server.agent(name, *grants or DEFAULT_GRANTS).close()
            host = connected.enter_context(Host(portal, in_process, shared_server, name, mode=mode))
            host.name = name
            return host

        yield connect


@pytest.fixture
def host(new_host):
    return new_host()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home, so that no test sees or edits a real host's configuration."""
    moved = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "OPENCLAW_CONFIG_PATH", "OPENCLAW_STATE_DIR")
    for variable in (*moved, "XDG_CONFIG_HOME"):
        monkeypatch.delenv(variable, raising=False)
    folder = tmp_path / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder
