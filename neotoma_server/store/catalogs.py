"""Each space's schemas and reverts, folded from the log and remembered."""

from sqlalchemy import Connection

from neotoma_server.core.schemas import Catalog
from neotoma_server.store import log


class Catalogs:
    def __init__(self) -> None:
        self._latest: dict[str, Catalog] = {}

    def forget(self) -> None:
        """For each new connection, since a restore or a failover may have put another log there."""
        self._latest = {}

    def at(self, connection: Connection, space: str, position: int) -> Catalog:
        """The catalog as of a committed position. With a head's `catalog_position`, no query."""
        remembered = self._latest
        latest = remembered.get(space) or Catalog()
        if latest.position == position:
            return latest
        base = latest if latest.position < position else Catalog()
        catalog = base.patched(log.catalog_records(connection, space, base.position, position))
        if catalog.position > latest.position:
            remembered[space] = catalog
        return catalog
