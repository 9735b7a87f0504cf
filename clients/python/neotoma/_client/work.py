"""The loop that takes each entity that meets a condition, under a lease named by its ID.

A worker goes through the list of such entities, and takes those whose lease is free. Then it waits
on the stream, from the list's cursor, until a change may bring work or a lease is due to run
out, and goes through the list again. Nothing is kept but the leases, so any worker may die.

A result is stored in the write that releases the lease and notes there which version was
`finished`. An entity that still meets the condition after that is left alone, until a field that
the condition names changes. After a failure the lease rests, for longer each time.
"""

import asyncio
import math
import random
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from neotoma._client.connection import Session, log
from neotoma._client.consumers import CURSOR_REFUSALS, NOTHING_ARRIVED, Consumer
from neotoma._client.drafts import Draft
from neotoma._client.entities import Snapshot, get
from neotoma._client.events import Event, persistently, watch
from neotoma._client.filters import Condition, filters_of
from neotoma._client.leases import (
    AsyncLease,
    Lease,
    Tenure,
    checked_duration,
    define,
    found,
    lease_type,
    remaining,
    require_reading,
)
from neotoma._client.queries import list_entities
from neotoma._client.runners import AsyncRunner, BlockingRunner
from neotoma._client.steps import Operation, Page
from neotoma._client.values import checked_integer, checked_text
from neotoma._client.writes import checked_drafts
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma.v1.entity_service_pb2 import Filter

Result: TypeAlias = Iterable[Draft] | None
OnOutcome: TypeAlias = Callable[[Snapshot, Exception | None], object]

_RENEWALS_PER_LEASE = 3
_LONGEST_REST_SECONDS = 300


class Worker:
    """Finds the next entity. `work_blocking` and `work_async` run a handler on each."""

    def __init__(
        self,
        session: Session,
        type: str,
        where: Iterable[Condition],
        seconds: float,
        count: int | None,
        type_prefix: str,
    ) -> None:
        self._session = session
        self._type = checked_text(type, "type")
        self._lease_type = lease_type(type_prefix)
        if type in ("", self._lease_type):
            raise invalid("type", "Name the type of the entities to work on.")
        where = where if isinstance(where, Mapping) else list(where or ())
        self._names = sorted(_fields_in(filters_of(where)))
        self._selected = self._names or ["_"]  # To select none is to select all.
        self._list = partial(list_entities, session, type, where=where, fields=self._selected)
        self._tenure = partial(Tenure, session, type_prefix, seconds=checked_duration(seconds))
        self.wanted = math.inf if count is None else checked_integer(count, "count", 0, 2**63)
        # Finished entities that still meet the condition, by ID, with the version that was judged.
        self._finished: dict[str, int] = {}

    def start(self) -> Operation[None]:
        """Fails at once if the server is not there. From then on, any outage is outlasted."""
        yield from require_reading(self._session, self._type)
        yield from define(self._session, self._lease_type)
        yield from self._begin_pass()

    def next(self) -> Operation[tuple[Snapshot, Tenure]]:
        return persistently(self._next)

    def _next(self) -> Operation[tuple[Snapshot, Tenure]]:
        while True:
            if self._listed:
                taken = yield from self._try(self._listed[0])
                self._listed.popleft()
                if taken:
                    return taken
            elif self._page.fetch_next:
                self._turn_to((yield from self._page.fetch_next()))
            else:
                yield from self._wait()
                yield from self._begin_pass()

    def _begin_pass(self) -> Operation[None]:
        self._turn_to((yield from self._list()))
        self._finished_before, self._finished = self._finished, dict[str, int]()
        self._awaited_leases: set[str] = set()
        self._wake_at = math.inf

    def _turn_to(self, page: Page[Snapshot]) -> None:
        """Workers that all kept one order would race for every entity."""
        self._page, self._listed = page, deque(random.sample(page.items, len(page.items)))

    def _try(self, listed: Snapshot) -> Operation[tuple[Snapshot, Tenure] | None]:
        entity_id = listed.entity_id
        if self._finished_before.get(entity_id) == listed.version:
            self._finished[entity_id] = listed.version
            return None
        tenure = self._tenure(entity_id)
        self._awaited_leases.add(tenure.entity_id)
        lease = yield from tenure.read()
        finished = lease.fields.get("finished") if lease else None
        if isinstance(finished, int) and finished >= listed.version:
            self._finished[entity_id] = listed.version  # Usually by another, since it was listed.
            return None
        if lease and (term := (yield from remaining(self._session, lease))):
            self._wake_at = min(self._wake_at, time.monotonic() + term.seconds_left)
            return None
        # Read after the lease: a result that this misses has moved the lease on, and fails `take`.
        entity = yield from found(get(self._session, entity_id))
        if not entity or entity.deleted or entity.entity_id != entity_id:
            return None
        if self._values(entity) != self._values(listed):
            return None  # The stream has that change, so it will be listed again.
        if lease and (yield from self._is_finished(entity, lease)):
            self._finished[entity_id] = entity.version
            return None
        attempts = lease.fields.get("attempts") if lease else 0
        tenure.attempts = attempts + 1 if isinstance(attempts, int) else 1
        # If this or another's attempt comes to nothing, there may be no event to say so.
        self._wake_at = min(self._wake_at, time.monotonic() + tenure.seconds)
        is_taken = yield from tenure.take(lease, attempts=tenure.attempts)
        return (entity, tenure) if is_taken else None

    def _is_finished(self, entity: Snapshot, lease: Snapshot) -> Operation[bool]:
        """Whether the condition's fields have stayed as they were when it was last worked on."""
        if not isinstance(taken_at := lease.fields.get("finished"), int):
            return False
        if not self._names:
            return True
        finished_at = lease.provenance["finished"].position
        written = (entity.provenance[name] for name in self._names if name in entity.provenance)
        if any(each.position > finished_at for each in written):
            return False
        for position in (taken_at, finished_at):
            reading = get(self._session, entity.entity_id, known_at=position, fields=self._names)
            then = yield from found(reading)
            if not then or self._values(then) != self._values(entity):
                return False
        return True

    def _values(self, entity: Snapshot) -> list[Any]:
        return [entity.fields.get(name) for name in self._names]

    def _wait(self) -> Operation[None]:
        types = [self._type, self._lease_type]
        try:
            feed = (yield from watch(self._session, types=types, start=self._page.cursor)).feed
            while (seconds := self._wake_at - time.monotonic()) > 0:
                event = yield from Consumer(
                    feed, None, None if seconds == math.inf else seconds
                ).next()
                if self._may_bring_work(event):
                    return
        except NeotomaError as error:
            if error.reason not in (NOTHING_ARRIVED, *CURSOR_REFUSALS):
                raise

    def _may_bring_work(self, event: Event) -> bool:
        if event.entity_type == self._lease_type:  # A renewal changes no field.
            return event.entity_id in self._awaited_leases and bool(event.fields_changed)
        if event.kind in ("link", "unlink", "delete") or event.reference_change:
            return False
        if event.kind not in ("facts", "correction") or event.created or event.fields_truncated:
            return True
        # A finished entity is reopened even by the same value, which no event lists as a change.
        is_finished = event.entity_id in self._finished
        return any(is_finished or name in event.fields_changed for name in self._names)


def work_blocking(
    client: BlockingRunner,
    worker: Worker,
    handle: Callable[[Snapshot, Lease], Result],
    on_outcome: OnOutcome | None,
) -> None:
    try:
        client._run(worker.start())
        while worker.wanted:
            entity, tenure = client._run_drained(worker.next())
            lease, failure, has_ended = Lease(client, tenure), None, threading.Event()
            threading.Thread(target=_keep, args=(lease, has_ended), daemon=True).start()
            try:
                lease._run(_finish(tenure, entity, handle(entity, lease)))
                worker.wanted -= 1
            except Exception as error:
                failure = error
            finally:
                has_ended.set()
                lease._run(_let_go(tenure, failure))
            (on_outcome or _log_failure)(entity, failure)
    except NeotomaError as error:
        if error.reason != "CLOSED":
            raise


async def work_async(
    client: AsyncRunner,
    worker: Worker,
    handle: Callable[[Snapshot, AsyncLease], Awaitable[Result]],
    on_outcome: OnOutcome | None,
) -> None:
    try:
        await client._run(worker.start())
        while worker.wanted:
            entity, tenure = await client._run_drained(worker.next())
            lease, failure, has_ended = AsyncLease(client, tenure), None, asyncio.Event()
            keeping = asyncio.create_task(_keep_async(lease, has_ended))
            try:
                await lease._run(_finish(tenure, entity, await handle(entity, lease)))
                worker.wanted -= 1
            except Exception as error:
                failure = error
            finally:
                has_ended.set()
                await keeping  # Cancelled in mid-write, it would leave the version unknown.
                await lease._run(_let_go(tenure, failure))
            (on_outcome or _log_failure)(entity, failure)
    except NeotomaError as error:
        if error.reason != "CLOSED":
            raise


def _keep(lease: Lease, has_ended: threading.Event) -> None:
    while not (lease.is_lost or has_ended.wait(lease._tenure.seconds / _RENEWALS_PER_LEASE)):
        with suppress(NeotomaError):  # If it matters, the result's write fails too.
            lease.renew()


async def _keep_async(lease: AsyncLease, has_ended: asyncio.Event) -> None:
    while not (lease.is_lost or has_ended.is_set()):
        try:
            await asyncio.wait_for(has_ended.wait(), lease._tenure.seconds / _RENEWALS_PER_LEASE)
        except TimeoutError:
            with suppress(NeotomaError):
                await lease.renew()


def _finish(tenure: Tenure, entity: Snapshot, result: Result) -> Operation[None]:
    """Trying again is safe: an attempt that was stored has moved the lease on."""
    drafts = checked_drafts(() if result is None else result)
    return persistently(partial(tenure.end, drafts, finished=entity.version, attempts=0))


def _let_go(tenure: Tenure, failure: Exception | None) -> Operation[None]:
    rest_seconds = min(2 ** min(tenure.attempts - 1, 16), _LONGEST_REST_SECONDS) if failure else 0
    with suppress(NeotomaError):  # Then it runs out instead.
        yield from tenure.release(rest_seconds)


def _log_failure(entity: Snapshot, failure: Exception | None) -> None:
    if failure:
        log.warning("The work on %s failed.", entity.entity_id, exc_info=failure)


def _fields_in(filters: Iterable[Filter]) -> set[str]:
    """Within a map, the inner filters name its keys."""
    return {
        name
        for each in filters
        for name in ([each.field] if each.field else _fields_in(each.filters))
    }
