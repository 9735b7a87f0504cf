"""Further spaces on a running server. The owner has every grant in each."""

from neotoma import Client
from tests.signals.caller import Caller


def new_space(server, name):
    """The owner's client of it."""
    with Caller(server) as owner:
        owner.call("CreateSpace", name=name)
    return Client(server.address, space=name, data_dir=server.data_dir)
