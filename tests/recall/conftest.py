import uuid
from contextlib import ExitStack

import pytest

from neotoma import Client, Key
from neotoma._protocol.keys import key_path
from tests.cli.conftest import cli  # noqa: F401
from tests.recall.week import Week

EVERYTHING = [f"{action}:*" for action in ("read", "write", "correct", "link", "schema")]


class Space(ExitStack):
    """A space of its own on the shared server, since a briefing reads all of one."""

    def __init__(self, server):
        super().__init__()
        self.server, self.name = server, f"recall-{uuid.uuid4().hex[:8]}"
        server.client().create_space(self.name)
        self.owner = self.connect(Client)
        self.options = ["--space", self.name]

    def connect(self, kind, **settings):
        place = {"space": self.name, "data_dir": self.server.data_dir}
        return self.enter_context(kind(self.server.address, **place, **settings))

    def agent(self, name, *grants):
        """Its key file, for `--as`, is in its `session.key_file`."""
        key, path = Key.generate(), key_path(self.server.data_dir, f"{self.name}-{name}")
        key.save(path)
        self.owner.register_key(name, key.public_key, allow=list(grants or EVERYTHING))
        return self.connect(Client, key=path)


@pytest.fixture
def space(shared_server):
    with Space(shared_server) as made:
        yield made


@pytest.fixture
def owner(space):
    return space.owner


@pytest.fixture(scope="session")
def week(shared_server):
    """Only to be read."""
    with Space(shared_server) as made:
        yield Week(made)
