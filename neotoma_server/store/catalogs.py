"""Each space's schemas, folded from the log and remembered."""

from sqlalchemy import Connection

from neotoma_server.core.schemas import Catalog
from neotoma_server.store import log


class Catalogs:
    def __init__(self) -> None:
        self._latest: dict[str, Catalog] = {}

    def at(self, connection: Connection, space: str, position: int) -> Catalog:
        """The schemas as of a committed position. With a head's `schema_position`, no query."""
        latest = self._latest.get(space) or Catalog()
        if latest.position == position:
            return latest
        base = latest if latest.position < position else Catalog()
        catalog = base.patched(log.schema_records(connection, space, base.position, position))
        if catalog.position > latest.position:
            self._latest[space] = catalog
        return catalog
