"""Sends reads to a Postgres replica, for callers that say how far it must have come.

The replica only ever gives an answer. If it is behind, away or would refuse, the primary is asked.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog
from sqlalchemy.exc import DBAPIError

from neotoma_server import metrics
from neotoma_server.access.directory import Directory
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal
from neotoma_server.instance import Instance
from neotoma_server.read.reader import Reader
from neotoma_server.read.view import Response
from neotoma_server.store import settings
from neotoma_server.store.database import Database

_CHECK_SECONDS = 1
_PATIENCE_SECONDS = 2

log = structlog.get_logger()


class Replica:
    def __init__(self, primary: Instance, database: Database, directory: Directory) -> None:
        self._instance = Instance(database, primary.key)
        self._reader = Reader(self._instance, is_replica=True)
        self._directory = directory
        self._problem: str | None = "not checked yet"

    async def read(
        self, caller: Caller, request: object, read: Callable[[Reader], Awaitable[Response]]
    ) -> Response | None:
        """None leaves it to the primary."""
        if caller.min_position is None:
            return None
        response = None
        # A later page must be no older than the first. Without the primary, a key may be revoked.
        if not (self._problem or getattr(request, "page_token", "")) and self._directory.is_current:
            with suppress(Refusal, DBAPIError, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    response = await read(self._reader)
        metrics.replica_reads.labels("primary" if response is None else "replica").inc()
        return response

    async def follow(self) -> None:
        """Keep track of whether it can be used, until cancelled."""
        while True:
            problem = await self._check()
            if problem != self._problem:
                self._problem = problem
                if problem:
                    log.warning("not reading from the replica", cause=problem)
                else:
                    log.info("reading from the replica")
            await asyncio.sleep(_CHECK_SECONDS)

    async def _check(self) -> str | None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                key = await self._instance.database.read_urgently(self._instance_key)
        except (Refusal, TimeoutError):
            return "it does not answer"
        except DBAPIError:
            key = None
        return None if key == self._instance.key.public_key else "it is not of this instance"

    def _instance_key(self) -> bytes | None:
        with self._instance.database.reading() as connection:
            return settings.instance_key(connection)
