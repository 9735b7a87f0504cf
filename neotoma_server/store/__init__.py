"""The only code that knows tables, columns, SQL and the formats of what is stored.

A caller opens a transaction on a `Database` and passes its `Connection`, which is opaque outside
this package, to functions that take and give named rows. Each of them works within one space, and
none commits. The rows of a write are not sent one by one: `queue` functions gather them in a
`RowChanges`, and the engine applies them together.

The log and the sources are the truth. The database itself refuses to change the log, but for
blanking what an erasure names. Events, entities, links and indexes are derived, and can be made
again from the log. Settings are local, and never replicate.

Both engines give the same answers. How each connects, locks and writes is in postgres.py and
sqlite.py.
"""

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError as DatabaseFailure
from sqlalchemy.exc import IntegrityError as AlreadyStored
from sqlalchemy.exc import OperationalError

__all__ = ["AlreadyStored", "Connection", "DatabaseFailure", "is_outage"]


def is_outage(error: DatabaseFailure) -> bool:
    """A session that Postgres ended, as it does a frozen server's, fails with another class."""
    return isinstance(error, OperationalError) or error.connection_invalidated
