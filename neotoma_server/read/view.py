"""One moment of one space, as one caller may see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from neotoma_server.access.grants import Caller
from neotoma_server.core.schemas import Catalog
from neotoma_server.instance import Instance
from neotoma_server.store import log

Request = TypeVar("Request")
Response = TypeVar("Response")


@dataclass(slots=True)
class View:
    instance: Instance
    connection: Connection
    caller: Caller
    head: log.Head
    catalog: Catalog

    @property
    def space(self) -> str:
        return self.head.space

    @property
    def cursor(self) -> str:
        return self.instance.cursors(self.space).encode(self.head.position, self.head.chain)


def read(
    instance: Instance,
    caller: Caller,
    answer: Callable[[View, Request], Response],
    request: Request,
) -> Response:
    with instance.database.reading() as connection:
        head = log.read_head(connection, caller.space)
        catalog = instance.catalogs.at(connection, caller.space, head.schema_position)
        return answer(View(instance, connection, caller, head, catalog), request)
