"""The Search RPC, and the indexes behind it."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import structlog

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import search_service_pb2 as pb
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import Directory
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal
from neotoma_server.instance import Instance
from neotoma_server.read.reader import Reader
from neotoma_server.read.view import Response, View
from neotoma_server.search import model
from neotoma_server.search.indexer import Indexer
from neotoma_server.search.indexes import VectorIndex, WordIndex
from neotoma_server.search.queries import Plan, Search
from neotoma_server.search.text import Analyzer

_RELOAD_SECONDS = 300

log = structlog.get_logger()


class Searching:
    def __init__(
        self,
        instance: Instance,
        directory: Directory,
        reader: Reader,
        indexer: Indexer,
        model_name: str | None,
        languages: Iterable[str],
    ) -> None:
        self._instance = instance
        self._directory = directory
        self._reader = reader
        self._indexer = indexer
        self._model_name = model_name
        self._words = WordIndex(instance, Analyzer(languages))
        self._vectors: VectorIndex | None = None
        self._has_tried_model = asyncio.Event()

    async def follow(self) -> None:
        """Keep the indexes up with the log, until cancelled."""
        self._indexer.add(self._words, self._directory.settings.spaces)
        await asyncio.gather(self._indexer.run(), self._load_model())

    async def search(self, caller: Caller, request: pb.SearchRequest) -> pb.SearchResponse:
        _check(request)
        has_wait = request.HasField("max_wait_ms")
        wait_ms = request.max_wait_ms if has_wait else limits.DEFAULT_SEARCH_WAIT_MS
        return await self.when_indexed(
            caller, lambda search, view: search.of(view, request), request.mode, wait_ms
        )

    async def when_indexed(
        self,
        caller: Caller,
        read: Callable[[Search, View], Response],
        mode: pb.SearchMode.ValueType,
        wait_ms: int = limits.DEFAULT_SEARCH_WAIT_MS,
    ) -> Response:
        """A read that can search, once the indexes have the earlier writes or the wait is over."""
        deadline = asyncio.get_running_loop().time() + wait_ms / 1000
        if mode != pb.SEARCH_MODE_KEYWORD:
            with suppress(TimeoutError):
                # Half, so that a slow download leaves the keyword index time to catch up.
                async with asyncio.timeout(wait_ms / 2000):
                    await self._has_tried_model.wait()

        def if_current(view: View, plan: Plan) -> Response | int:
            """If an index is behind, the position that it should reach."""
            search = Search.within(view, plan, view.head.position)
            return search.position if search.is_behind else read(search, view)

        def regardless(position: int, view: View, plan: Plan) -> Response:
            return read(Search.within(view, plan, position), view)

        plan = self._plan(mode)
        first = await self._reader.answer(caller, if_current, plan)
        if not isinstance(first, int):
            return first
        self._indexer.note_growth(caller.space)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                for index in plan.indexes:
                    await self._indexer.reach(index, caller.space, first)
        return await self._reader.answer(caller, partial(regardless, first), plan)

    def _plan(self, wanted: pb.SearchMode.ValueType) -> Plan:
        analyzer = self._words.analyzer
        if wanted == pb.SEARCH_MODE_KEYWORD or not self._vectors:
            return Plan(pb.SEARCH_MODE_KEYWORD, [self._words], None, analyzer)
        if wanted == pb.SEARCH_MODE_SEMANTIC:
            return Plan(wanted, [self._vectors], self._vectors, analyzer)
        return Plan(pb.SEARCH_MODE_HYBRID, [self._words, self._vectors], self._vectors, analyzer)

    async def _load_model(self) -> None:
        while self._model_name and not self._vectors:
            try:
                loaded = await _on_daemon_thread(partial(model.load, self._model_name))
                self._vectors = await self._instance.database.write(
                    VectorIndex, self._instance, loaded
                )
            except (model.ModelMissing, Refusal) as error:
                log.warning("searching by keyword only", cause=str(error))
                self._has_tried_model.set()
                await asyncio.sleep(_RELOAD_SECONDS)
            else:
                self._indexer.add(self._vectors, self._directory.settings.spaces)
                has_pgvector = self._vectors.graphs is not None
                log.info("semantic search ready", model=self._model_name, pgvector=has_pgvector)
        self._has_tried_model.set()


def _on_daemon_thread(load: Callable[[], model.Model]) -> asyncio.Future[model.Model]:
    """A pool's thread would keep a stopping server waiting for a download."""
    result: Future[model.Model] = Future()

    def run() -> None:
        try:
            result.set_result(load())
        except Exception as error:
            result.set_exception(error)

    result.set_running_or_notify_cancel()
    threading.Thread(target=run, name="model", daemon=True).start()
    return asyncio.wrap_future(result)


def _check(request: pb.SearchRequest) -> None:
    if not request.text.strip():
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "Give some text to search for.")
    if request.mode not in pb.SearchMode.values():
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "This server does not know that mode.")
    for name, value, most in (
        ("The text's length", len(request.text), limits.MAX_SEARCH_CHARACTERS),
        ("`limit`", request.limit, limits.MAX_SEARCH_HITS),
        ("`max_wait_ms`", request.max_wait_ms, limits.MAX_SEARCH_WAIT_MS),
    ):
        if value < 0:
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, f"{name} may not be negative.")
        if value > most:
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, f"{name} may be at most {most}.")
