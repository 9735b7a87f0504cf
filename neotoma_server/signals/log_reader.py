"""The one read of the log behind both catching up and following live."""

from sqlalchemy import Connection

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.cursors import AFTER_ALL_EVENTS, Cursor
from neotoma_server.core.errors import Refusal
from neotoma_server.instance import Instance
from neotoma_server.store import events, log
from neotoma_server.store.events import EventBatch


def cursor_not_in_log(problem: str) -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_CURSOR_NOT_IN_LOG,
        f"The cursor {problem}; the database may have been restored from a backup. "
        "List again and watch from the list's cursor, or watch from the beginning.",
    )


class LogReader:
    def __init__(self, instance: Instance, space: str) -> None:
        self._database = instance.database
        self.space = space
        self.cursors = instance.cursors(space)

    async def head(self, checking: Cursor | None = None) -> Cursor:
        return await self._database.read(self._head, checking)

    async def after(self, cursor: Cursor) -> tuple[list[EventBatch], bool]:
        """The next few writes with events after the cursor, and whether they end the log."""
        return await self._database.read(self._after, cursor)

    def _head(self, checking: Cursor | None) -> Cursor:
        with self._database.reading() as connection:
            return self._checked_head(connection, checking)

    def _after(self, cursor: Cursor) -> tuple[list[EventBatch], bool]:
        with self._database.reading() as connection:
            head = self._checked_head(connection, cursor)
            if cursor == head:
                return [], True
            is_partway = cursor.event_index != AFTER_ALL_EVENTS
            batches = events.batches_after(connection, self.space, cursor.position - is_partway)
            return batches, batches[-1].position == head.position

    def _checked_head(self, connection: Connection, cursor: Cursor | None) -> Cursor:
        """Checked on every read, since a failover can take a log back under a running stream."""
        head = log.read_head(connection, self.space)
        if cursor is not None and cursor != self.cursors.beginning:
            chain: bytes | None = head.chain
            if cursor.position != head.position:
                chain = log.chain_at(connection, self.space, cursor.position)
            if chain != cursor.chain:
                raise cursor_not_in_log(
                    "is ahead of the log" if chain is None else "is from another history"
                )
        return Cursor(head.position, AFTER_ALL_EVENTS, head.chain)
