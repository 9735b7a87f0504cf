"""Group commit: the writes that arrive during one transaction share the next.

A lone write never waits for company, and under load the cost of a commit is shared.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.write_service_pb2 import WriteResponse
from neotoma_server import metrics
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal
from neotoma_server.instance import Instance
from neotoma_server.signals.feed import Feeds
from neotoma_server.store.interruptions import Abandoned, Interruptible
from neotoma_server.write.admission import Submission
from neotoma_server.write.group import Committed, Result, commit_group

_MAX_GROUP_OBSERVATIONS = 1000
_MAX_GROUP_BYTES = 4 * limits.MIB


@dataclass(slots=True)
class _Waiting:
    submission: Submission
    reply: asyncio.Future[WriteResponse]

    def answer(self, answer: WriteResponse | Exception) -> None:
        if self.reply.done():  # The caller has gone.
            return
        if isinstance(answer, Exception):
            self.reply.set_exception(answer)
        else:
            self.reply.set_result(answer)


class Committer:
    """Each space has its own queue, so a busy one does not hold up another."""

    def __init__(self, instance: Instance, feeds: Feeds, on_growth: Callable[[str], None]) -> None:
        """`on_growth` is given the space, after each commit that has added to its log."""
        self._instance = instance
        self._feeds = feeds
        self._on_growth = on_growth
        self._queues: dict[str, deque[_Waiting]] = {}
        self._waiting_bytes: dict[str, int] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks: set[asyncio.Task[None]] = set()

    def check_room(self, space: str) -> None:
        if space in self._queues and (
            len(self._queues[space]) >= limits.MAX_WAITING_WRITES
            or self._waiting_bytes[space] >= limits.MAX_WAITING_WRITE_BYTES
        ):
            raise Refusal(
                reasons.ERROR_REASON_OVERLOADED, "Too many writes are waiting. Try again shortly."
            )

    async def submit(self, submission: Submission) -> WriteResponse:
        space = submission.caller.space
        self.check_room(space)
        if space not in self._queues:
            self._queues[space], self._waiting_bytes[space] = deque(), 0
            task = asyncio.create_task(self._drain(space))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        waiting = _Waiting(submission, asyncio.get_running_loop().create_future())
        self._queues[space].append(waiting)
        self._waiting_bytes[space] += submission.size_bytes
        metrics.waiting_writes.inc()
        try:
            return await waiting.reply
        finally:
            metrics.waiting_writes.dec()

    async def commit_alone(self, space: str, work: Callable[[], Committed[Result]]) -> Result:
        """Run a transaction that locks the space's head, and signal what it has committed.

        They take turns here, so that one space's cannot fill the threads by waiting for the lock.
        """
        async with self._turns[space]:
            started = time.perf_counter()
            committed = await self._instance.database.write(work)
            metrics.commit_seconds.observe(time.perf_counter() - started)
        if committed.event_batches:
            before, after = committed.head_before.position, committed.event_batches[-1].position
            metrics.observations.inc(after - before)
            self._instance.database.note_growth(before, after)
        self._feeds.publish(committed.head_before, committed.event_batches)
        if committed.event_batches:
            self._on_growth(space)
        await self._instance.database.finish_erasures()
        return committed.result

    async def _drain(self, space: str) -> None:
        try:
            while self._queues[space]:
                if group := self._next_group(space):
                    await self._commit(space, group)
        finally:
            del self._queues[space], self._waiting_bytes[space]

    def _next_group(self, space: str) -> list[_Waiting]:
        queue = self._queues[space]
        group: dict[bytes, _Waiting] = {}
        observations = size_bytes = 0
        while queue and observations < _MAX_GROUP_OBSERVATIONS and size_bytes < _MAX_GROUP_BYTES:
            submission = queue[0].submission
            goes_alone = submission.goes_alone
            if group and (goes_alone or submission.replay_key in group):
                break
            waiting = queue.popleft()
            self._waiting_bytes[space] -= submission.size_bytes
            if waiting.reply.cancelled():
                continue
            group[submission.replay_key] = waiting
            observations += len(submission.observations)
            size_bytes += submission.size_bytes
            if goes_alone:
                break
        return list(group.values())

    async def _commit(self, space: str, group: list[_Waiting]) -> None:
        submissions = [waiting.submission for waiting in group]
        # It can be stopped while it waits for the head, and never once it is committing.
        work = Interruptible.on_behalf_of([waiting.reply for waiting in group])
        commit = partial(commit_group, self._instance, space, submissions)
        try:
            answers = await self.commit_alone(space, partial(work.run, commit))
        except Abandoned:
            return
        except Exception as error:
            if len(group) == 1 or _is_outage(error):
                for waiting in group:
                    waiting.answer(error)
            else:  # One write has spoiled the transaction. Find it, and spare the others.
                await self._commit(space, group[: len(group) // 2])
                await self._commit(space, group[len(group) // 2 :])
            return
        for waiting, answer in zip(group, answers, strict=True):
            waiting.answer(answer)


def _is_outage(error: Exception) -> bool:
    return isinstance(error, Refusal) and error.reason == reasons.ERROR_REASON_DATABASE_UNAVAILABLE
