"""Further spaces on a running server. The owner has every grant in each."""

from contextlib import closing

from neotoma import Client
from neotoma_server.instance import open_instance
from neotoma_server.store import settings


def new_space(server, name):
    """The owner's client of it."""
    instance = open_instance(server.data_dir, server.database_url)
    with closing(instance.database), instance.database.writing() as connection:
        settings.begin_change(connection)
        settings.create_space(connection, instance.instance_id, name)
        connection.commit()
    return Client(server.address, space=name, data_dir=server.data_dir)
