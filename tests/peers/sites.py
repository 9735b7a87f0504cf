"""Real servers as peers. A site is one space of one server, seen by its owner."""

from contextlib import ExitStack

import pytest

from neotoma import Client, NeotomaError
from tests.harness.waiting import wait_until


class Site:
    def __init__(self, name, server, client):
        self.name, self.server, self.client = name, server, client
        info = client.info()
        self.public_key, self.instance_id = info.public_key, info.instance_id

    def accept(self, other, **settings):
        return self.client.add_peer(other.name, other.public_key, **settings)

    def dial(self, other, **settings):
        return self.accept(other, **{"address": other.server.address} | settings)

    def link(self, other, **settings):
        """This side dials, with these settings. The other allows everything."""
        other.accept(self)
        return self.dial(other, **settings)

    def note(self, key, type="memo", **options):
        return self.client.store(type, {"text": key}, key=key, **options).entity_id

    def keys(self, type="memo"):
        return {key for snapshot in self.client.list(type) for key in snapshot.keys}

    def wait_for(self, *keys, type="memo"):
        wait_until(lambda: self.keys(type) >= set(keys), f"{keys} on {self.name}")

    def wait_for_status(self, other, condition):
        wait_until(lambda: condition(self.client.peer(other.name)), f"the status of {other.name}")
        return self.client.peer(other.name)


class Sites(ExitStack):
    """Opens sites in one space. On leaving, it ends their links, since servers may be shared."""

    def __init__(self, space):
        super().__init__()
        self.space = space

    def open(self, name, server, **options):
        options["data_dir"] = server.data_dir
        with Client(server.address, space="default", **options) as operator:
            if self.space not in operator.spaces():
                operator.create_space(self.space)
        client = self.enter_context(Client(server.address, space=self.space, **options))
        self.callback(_remove_peers, client)
        return Site(name, server, client)


def _remove_peers(client):
    for status in list(client.peers()):
        client.remove_peer(status.peer.name)


def converge(*sites):
    wait_until(lambda: len({site.client.digest().digest for site in sites}) == 1, "equal digests")


def failure_of(call, *arguments, **options):
    with pytest.raises(NeotomaError) as failure:
        call(*arguments, **options)
    return failure.value
