"""Where reads run: on threads that the spaces share, or on a Postgres replica.

A space never takes all of the threads, and reads of the past, which may be long, have their own.
Gets that arrive together share one query. The replica serves callers that say how far it must have
come, and only ever gives an answer: if it is behind, away or would refuse, the primary is asked.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import structlog

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.entity_service_pb2 import GetEntityRequest, GetEntityResponse, Query
from neotoma.v1.history_service_pb2 import DiffEntityRequest
from neotoma_server import monitoring
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Directory
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import MAX_WAITING_READS
from neotoma_server.core.names import is_entity_id, type_of
from neotoma_server.gathering import Gathering
from neotoma_server.instance import Instance
from neotoma_server.read.entities import get_entity, present_response
from neotoma_server.read.view import Request, Response, View, read
from neotoma_server.store import Connection, DatabaseFailure, entities, settings
from neotoma_server.store.database import (
    PAST_READER_THREADS,
    READER_THREADS,
    Database,
    Interruptible,
)

_GETS_PER_QUERY = 64
_GATHERING_SECONDS = 0.004
_BRIEF_SECONDS = 1
_CHECK_SECONDS = 1
_PATIENCE_SECONDS = 2
log = structlog.get_logger()


class _Get(NamedTuple):
    caller: Caller
    request: GetEntityRequest
    # None sends it the usual way.
    reply: asyncio.Future[GetEntityResponse | None]


class Reader:
    def __init__(self, instance: Instance, *, is_replica: bool = False) -> None:
        self._instance = instance
        self._is_replica = is_replica
        self._waiting: Counter[str] = Counter()
        # One thread is always left for the other spaces.
        self._threads: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(READER_THREADS - 1)
        )
        self._past_threads: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(PAST_READER_THREADS - 1)
        )
        self._gets: dict[str, list[_Get]] = {}
        self._gatherings: dict[str, Gathering] = defaultdict(lambda: Gathering(_GATHERING_SECONDS))
        self._tasks: set[asyncio.Task[None]] = set()

    async def answer(
        self, caller: Caller, answer: Callable[[View, Request], Response], request: Request
    ) -> Response:
        def if_not_behind(view: View, request: Request) -> Response:
            if self._is_behind(view):
                raise Refusal(reasons.ERROR_REASON_DATABASE_UNAVAILABLE, "The replica is behind.")
            return answer(view, request)

        _check_room(self._waiting[caller.space])
        self._waiting[caller.space] += 1
        try:
            database = self._instance.database
            work = partial(read, self._instance, caller, if_not_behind, request)
            if _is_of_the_past(request):
                async with self._past_threads[caller.space]:
                    return await database.read_the_past(work)
            async with self._threads[caller.space]:
                return await database.read(work)
        finally:
            self._waiting[caller.space] -= 1

    async def get(self, caller: Caller, request: GetEntityRequest) -> GetEntityResponse:
        if _is_plain(caller, request) and (response := await self._get_together(caller, request)):
            return response
        return await self.answer(caller, get_entity, request)

    def _get_together(
        self, caller: Caller, request: GetEntityRequest
    ) -> asyncio.Future[GetEntityResponse | None]:
        """A get joins the next query, never one that has begun, so it sees every earlier write."""
        space = caller.space
        if space not in self._gets:
            self._gets[space] = []
            task = asyncio.create_task(self._drain(space))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        _check_room(len(self._gets[space]))
        get = _Get(caller, request, asyncio.get_running_loop().create_future())
        self._gets[space].append(get)
        self._gatherings[space].note_arrival(len(self._gets[space]))
        return get.reply

    async def _drain(self, space: str) -> None:
        queue, gathering = self._gets[space], self._gatherings[space]
        try:
            while queue:
                await gathering.wait(len(queue))
                gets = [get for get in queue[:_GETS_PER_QUERY] if not get.reply.cancelled()]
                del queue[:_GETS_PER_QUERY]
                try:
                    responses = await self._answered(space, gets)
                except Exception:  # Each meets its own error, if it has one, the usual way.
                    responses = [None] * len(gets)
                for get, response in zip(gets, responses, strict=True):
                    if not get.reply.done():
                        get.reply.set_result(response)
                gathering.expect(len(gets) + len(queue))
        finally:
            del self._gets[space]

    async def _answered(self, space: str, gets: list[_Get]) -> list[GetEntityResponse | None]:
        database, answer_all = self._instance.database, partial(self._answer_all, space, gets)

        def on_a_thread() -> list[GetEntityResponse | None]:
            with database.reading_once() as connection:
                return answer_all(connection)

        # On a thread, a query that is kept waiting can be stopped once its callers have gone.
        with suppress(TimeoutError):
            async with asyncio.timeout(_BRIEF_SECONDS):
                if responses := await database.briefly(answer_all):
                    return responses
        work = Interruptible.on_behalf_of([get.reply for get in gets])
        return await database.read(work.run, on_a_thread)

    def _answer_all(
        self, space: str, gets: list[_Get], connection: Connection
    ) -> list[GetEntityResponse | None]:
        instance, responses = self._instance, []
        wanted = {get.request.entity_id for get in gets}
        head, found = entities.whole_with_head(connection, space, wanted)
        if head is None:
            return [None] * len(gets)
        catalog = instance.catalogs.at(connection, space, head.catalog_position)
        for caller, request, _ in gets:
            view = View(instance, connection, caller, head, catalog)
            stored = None if self._is_behind(view) else found.get(request.entity_id)
            responses.append(present_response(view, stored, request.fields) if stored else None)
        return responses

    def _is_behind(self, view: View) -> bool:
        return self._is_replica and view.head.position < (view.caller.min_position or 0)


def _is_plain(caller: Caller, request: GetEntityRequest) -> bool:
    return (
        not (request.HasField("as_of") or request.page_token or caller.is_guest)
        and is_entity_id(request.entity_id)
        and caller.may_read(type_of(request.entity_id))
    )


def _is_of_the_past(request: object) -> bool:
    query = getattr(request, "query", None)
    as_of = query.as_of if isinstance(query, Query) else getattr(request, "as_of", None)
    return isinstance(request, DiffEntityRequest) or bool(as_of and as_of.ByteSize())


def _check_room(waiting: int) -> None:
    if waiting >= MAX_WAITING_READS:
        message = "Too many reads are waiting. Try again shortly."
        raise Refusal(reasons.ERROR_REASON_OVERLOADED, message)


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
            with suppress(Refusal, DatabaseFailure, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    response = await read(self._reader)
        monitoring.replica_reads.labels("primary" if response is None else "replica").inc()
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
        except DatabaseFailure:
            key = None
        return None if key == self._instance.key.public_key else "it is not of this instance"

    def _instance_key(self) -> bytes | None:
        with self._instance.database.reading() as connection:
            return settings.instance_key(connection)
