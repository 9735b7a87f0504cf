"""Checks that each write has its events, and that they name its observations and its writer.

What an event says had changed is not checked, since only reducing the log in order would tell.
"""

from sqlalchemy import Connection

from neotoma.v1.event_service_pb2 import WatchResponse
from neotoma_server.core.cursors import AFTER_ALL_EVENTS, CursorCodec
from neotoma_server.proofs.damage import Damaged, unreadable_as
from neotoma_server.store import events, log, surveys
from neotoma_server.store.packing import decompress
from neotoma_server.store.stored_writes import StoredWrite


class EventChecks:
    """Takes pages of the log that are sound. What it finds waits, as other damage matters more."""

    def __init__(self, connection: Connection, cursors: CursorCodec, space: str) -> None:
        self._connection, self._space = connection, space
        self._cursors = cursors
        self._position = 0
        self._found: Damaged | None = None

    def take(self, page: list[StoredWrite]) -> None:
        if self._found:
            return
        try:
            self._check(page)
        except Damaged as found:
            self._found = found

    def finish(self) -> None:
        if self._found:
            raise self._found
        beyond = self._position, log.END_OF_ANY_LOG
        if surveys.event_rows(self._connection, self._space, *beyond, limit=1):
            raise Damaged("There are events beyond the end of the log.")

    def _check(self, page: list[StoredWrite]) -> None:
        span = self._position, page[-1].observations[-1].position
        rows = iter(surveys.event_rows(self._connection, self._space, *span, limit=len(page)))
        write = page[0]

        def damaged(_cause: str = "") -> Damaged:
            message = f"The events of position {write.row.position} are not those of the log."
            return Damaged(message, entity_id=write.observations[0].entity_id)

        with unreadable_as(damaged):
            for write in page:
                last = write.observations[-1]
                position, chain, body = next(rows, (0, b"", b""))
                if (position, chain) != (last.position, last.chain):
                    raise damaged()
                body = body or events.body_at(self._connection, self._space, position)
                if not self._describe(WatchResponse.FromString(decompress(body)), write):
                    raise damaged()
                self._position = position

    def _describe(self, stored: WatchResponse, write: StoredWrite) -> bool:
        remaining, writer = iter(stored.events), write.context.writer
        for row in write.observations:
            position, chain = row.position, row.chain
            named = position, row.observation_id.hex(), row.kind, writer
            last_cursor = self._cursors.encode(position, chain, AFTER_ALL_EVENTS)
            for index, event in enumerate(remaining):
                if (event.position, event.observation_id, event.kind, event.writer) != named:
                    return False
                if event.cursor == last_cursor:
                    break
                if event.cursor != self._cursors.encode(position, chain, index):
                    return False
            else:
                return False
        return next(remaining, None) is None
