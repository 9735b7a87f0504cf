"""Group commit: the writes that arrive during one transaction share the next.

A small group of ordinary writes is first tried without the lock, on the event loop: one query reads
its entities, and one statement commits it if the log has not moved. It is the same code either way.
Whatever that attempt does not expect (another server's write, a repeat, a refusal, a failover) ends
it with nothing stored, and the group is run again under the lock, which alone may refuse a write.

Most refusals are found before a write has changed anything, and its neighbours carry on. A few can
only be found afterwards (a required field that the snapshot would lack). Those fail the
transaction, and the committer tries the group again in halves.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Generic, TypeVar

import structlog

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.write_service_pb2 import WriteResponse
from neotoma_server import monitoring
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal
from neotoma_server.core.kinds import CLAIM_KINDS, LINK_KINDS, kind_of
from neotoma_server.core.limits import MAX_REPLY_BYTES
from neotoma_server.gathering import Gathering
from neotoma_server.instance import Instance
from neotoma_server.signals.feed import Feeds, announcement_of
from neotoma_server.store import Connection, clocks, log, read_backs, writes
from neotoma_server.store.database import Abandoned, Interruptible, lock_not_free
from neotoma_server.store.events import EventBatch
from neotoma_server.store.log import Head
from neotoma_server.write.admission import Submission
from neotoma_server.write.log import accept, record_built_in_schemas, record_if_absent
from neotoma_server.write.replies import Replies, replay_of
from neotoma_server.write.validation import (
    Plan,
    check_against_log,
    check_outcomes,
    named_observations,
    resolve,
)
from neotoma_server.write.workspace import NeedsLock, Workspace

Answer = WriteResponse | Refusal
Result = TypeVar("Result")
_MAX_GROUP_OBSERVATIONS = 1000
_MAX_GROUP_BYTES = 4 * limits.MIB
# More would keep the event loop from its other calls for too long.
_MAX_BRIEF_OBSERVATIONS = 128
_MAX_BRIEF_BYTES = 64 * limits.KIB
_GATHERING_SECONDS = 0.008


@dataclass(slots=True)
class Committed(Generic[Result]):
    result: Result
    head_before: Head
    event_batches: list[EventBatch]


def commit_group(
    instance: Instance, space: str, submissions: Sequence[Submission]
) -> Committed[list[Answer]]:
    """Gives one answer for each submission.

    No two submissions may share a replay key. One that `goes_alone` comes alone.
    """
    with instance.database.writing() as connection:
        return _commit_in(Workspace(instance, connection, space), submissions)


def _commit_in(workspace: Workspace, submissions: Sequence[Submission]) -> Committed[list[Answer]]:
    steps = _plan(workspace, submissions)
    _prefetch(workspace, [step for step in steps if isinstance(step, Plan)])
    replies = Replies(workspace)
    answers = [_carry_out(workspace, s, replies) if isinstance(s, Plan) else s for s in steps]
    if not workspace.is_locked and any(isinstance(answer, Refusal) for answer in answers):
        raise NeedsLock
    stored = [
        (submission, answer)
        for submission, answer in zip(submissions, answers, strict=True)
        if isinstance(answer, WriteResponse) and not answer.replayed
    ]
    replies.finish()
    _queue_replies(workspace, stored)
    if submissions[0].is_dry_run:
        for _, reply in stored:
            reply.ClearField("receipt")
        return Committed(answers, workspace.first_head, [])
    workspace.commit(announcement_of(workspace.space))
    return Committed(answers, workspace.first_head, workspace.event_batches)


def _plan(workspace: Workspace, submissions: Sequence[Submission]) -> list[Plan | Answer]:
    # Without the lock, a repeat shows when its reply's key clashes.
    replay_keys = [submission.replay_key for submission in submissions if workspace.is_locked]
    first_replies = writes.first_replies(workspace.connection, workspace.space, replay_keys)
    steps: list[Plan | Answer] = []
    for submission in submissions:
        try:
            if first := first_replies.get(submission.replay_key):
                steps.append(replay_of(first, submission, workspace))
            else:
                steps.append(resolve(submission, workspace.catalog))
        except Refusal as refusal:
            steps.append(refusal)
    return steps


def _prefetch(workspace: Workspace, plans: list[Plan]) -> None:
    """One query for the whole group, instead of one for each write."""
    workspace.load_entities(
        entity_id
        for plan in plans
        for resolution in plan.resolutions
        for entity_id in (resolution.entity_id, resolution.to_entity_id)
        if entity_id
    )
    workspace.observations(
        named
        for plan in plans
        for observation in plan.submission.observations
        for named in named_observations(observation)
    )


def _carry_out(workspace: Workspace, plan: Plan, replies: Replies) -> Answer:
    try:
        check_against_log(plan, workspace)
    except Refusal as refusal:
        return refusal
    submission = plan.submission
    for observation in submission.prelude:
        record_if_absent(workspace, observation)
    record_built_in_schemas(workspace, submission.observations)
    if submission.read_back:
        read_backs.queue(workspace.changes, submission.read_back)
    receipt, outcomes = accept(
        workspace,
        submission.signed,
        submission.observations,
        plan.resolutions,
        submission.writer,
        submission.written_at_us,
        submission.values,
    )
    check_outcomes(outcomes, workspace)
    reply = WriteResponse(position=workspace.head.position, receipt=receipt)
    replies.fill(reply, outcomes, submission.caller)
    if submission.preview:
        workspace.flush()
        # Where a merge or a link leads is part of the outcome. What a field refers to is not.
        changed = (a.entity_id for o in outcomes for a in o.affected if not a.reference_change)
        entity_ids = list(dict.fromkeys(changed))
        submission.preview(
            workspace.connection, workspace.head, workspace.catalog, entity_ids, reply
        )
    return reply


def _queue_replies(workspace: Workspace, stored: list[tuple[Submission, WriteResponse]]) -> None:
    for submission, reply in stored:
        if reply.ByteSize() > MAX_REPLY_BYTES:
            raise Refusal(
                reasons.ERROR_REASON_LIMIT_EXCEEDED,
                "The write sets so many fields that its reply would pass 4 MiB. Split it.",
            )
        writes.queue_reply(workspace.changes, workspace.space, submission.replay_key, reply)


@dataclass(slots=True)
class _Waiting:
    submission: Submission
    reply: asyncio.Future[WriteResponse]
    is_batched: bool
    since: float = field(default_factory=time.monotonic)

    def answer(self, answer: WriteResponse | Exception) -> None:
        if self.reply.done():  # The caller has gone.
            return
        if isinstance(answer, Exception):
            self.reply.set_exception(answer)
        else:
            self.reply.set_result(answer)


@dataclass(slots=True)
class _Lane:
    """One space's waiting writes, and what its last commit has shown."""

    queue: deque[_Waiting] = field(default_factory=deque)
    size_bytes: int = 0
    is_draining: bool = False
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    gathering: Gathering = field(default_factory=lambda: Gathering(_GATHERING_SECONDS))
    # Where this process left the log, and whether nobody else had written since the time before.
    head: Head | None = None
    is_sole_writer: bool = False
    # When the commit under way began, and when the last one failed, if that was for an outage.
    busy_since: float = inf
    failed_at: float = -inf
    is_clock_ahead: bool = False


class Committer:
    """Each space has its own queue, so a busy one does not hold up another."""

    def __init__(self, instance: Instance, feeds: Feeds, on_growth: Callable[[str], None]) -> None:
        """`on_growth` is given the space, after each commit that has added to its log."""
        self._instance = instance
        self._feeds = feeds
        self._on_growth = on_growth
        self._lanes: dict[str, _Lane] = defaultdict(_Lane)
        self._tasks: set[asyncio.Task[None]] = set()

    def check_room(self, space: str) -> None:
        lane = self._lanes[space]
        if (
            len(lane.queue) >= limits.MAX_WAITING_WRITES
            or lane.size_bytes >= limits.MAX_WAITING_WRITE_BYTES
        ):
            raise Refusal(
                reasons.ERROR_REASON_OVERLOADED, "Too many writes are waiting. Try again shortly."
            )

    def stalled_spaces(self) -> set[str]:
        """Those whose commit is taking long, or whose last one has lately met an outage."""
        database, now = self._instance.database, time.monotonic()
        return {
            space
            for space, lane in self._lanes.items()
            if now - lane.busy_since > database.stall_seconds / 2
            or now - lane.failed_at < database.lock_wait_seconds
        }

    async def refuse_overdue_writes(self) -> None:
        """Until cancelled. Those that have yet to begin wait no longer than for any other lock."""
        database = self._instance.database
        while True:
            await asyncio.sleep(database.stall_seconds / 10)
            earliest = time.monotonic() - database.lock_wait_seconds
            for lane in self._lanes.values():
                while lane.queue and lane.queue[0].since < earliest:
                    waiting = lane.queue.popleft()
                    lane.size_bytes -= waiting.submission.size_bytes
                    waiting.answer(lock_not_free())

    async def finish(self) -> None:
        """Wait for the commits under way, which must never be cancelled."""
        if self._tasks:
            await asyncio.wait(self._tasks)

    @asynccontextmanager
    async def _turn_of(self, lane: _Lane) -> AsyncIterator[None]:
        seconds = self._instance.database.lock_wait_seconds
        try:  # A timer is too dear for every write.
            async with asyncio.timeout(seconds) if lane.turn.locked() else nullcontext():
                await lane.turn.acquire()
        except TimeoutError:
            raise lock_not_free() from None
        lane.busy_since = time.monotonic()
        try:
            yield
        except Refusal as refusal:
            if _is_outage(refusal):
                lane.failed_at = time.monotonic()
            raise
        finally:
            lane.busy_since = inf
            lane.turn.release()

    async def submit(self, submission: Submission, *, is_batched: bool = False) -> WriteResponse:
        space = submission.caller.space
        self.check_room(space)
        lane = self._lanes[space]
        if not lane.is_draining:
            lane.is_draining = True
            task = asyncio.create_task(self._drain(space))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        waiting = _Waiting(submission, asyncio.get_running_loop().create_future(), is_batched)
        lane.queue.append(waiting)
        lane.size_bytes += submission.size_bytes
        lane.gathering.note_arrival(len(lane.queue))
        monitoring.waiting_writes.inc()
        try:
            return await waiting.reply
        finally:
            monitoring.waiting_writes.dec()

    async def commit_alone(self, space: str, work: Callable[[], Committed[Result]]) -> Result:
        """Run a transaction that locks the space's head, and signal what it has committed.

        They take turns here, so that one space's cannot fill the threads by waiting for the lock.
        """
        lane = self._lanes[space]
        async with self._turn_of(lane):
            started, lane.is_sole_writer = time.perf_counter(), False
            committed = await self._instance.database.write(work)
        await self._signal(space, committed, started)
        return committed.result

    async def _commit_briefly(
        self, space: str, submissions: list[Submission]
    ) -> list[Answer] | None:
        """None if nothing is known to be stored, and the group must be run under the lock."""
        instance, lane = self._instance, self._lanes[space]

        def attempt(connection: Connection) -> Committed[list[Answer]]:
            head = lane.head if lane.is_sole_writer else log.read_head(connection, space)
            workspace = Workspace(instance, connection, space, assumed_head=head)
            committed = _commit_in(workspace, submissions)
            lane.head, lane.is_sole_writer = workspace.head, lane.head == head
            return committed

        async with self._turn_of(lane):
            started = time.perf_counter()
            try:
                committed = await instance.database.briefly(attempt)
            except Exception:  # Reads that straddle another's commit can fail in any way.
                return None
        if committed is None:
            return None
        await self._signal(space, committed, started)
        return committed.result

    async def _signal(self, space: str, committed: Committed[Result], started: float) -> None:
        monitoring.commit_seconds.observe(time.perf_counter() - started)
        self._lanes[space].failed_at = -inf
        self._check_clock(committed.head_before)
        if committed.event_batches:
            before, after = committed.head_before.position, committed.event_batches[-1].position
            monitoring.observations.inc(after - before)
            self._instance.database.note_growth(before, after)
        self._feeds.publish(committed.head_before, committed.event_batches)
        if committed.event_batches:
            self._on_growth(space)
        await self._instance.database.finish_erasures()

    def _check_clock(self, head: Head) -> None:
        lane, is_ahead = self._lanes[head.space], clocks.is_ahead(head.recorded_at_us)
        if is_ahead and not lane.is_clock_ahead:
            structlog.get_logger().warning(
                "the log is ahead of the clock",
                space=head.space,
                advice=clocks.advice(head.recorded_at_us),
            )
        lane.is_clock_ahead = is_ahead

    async def _drain(self, space: str) -> None:
        lane = self._lanes[space]
        try:
            while lane.queue:
                await lane.gathering.wait(len(lane.queue))
                if group := self._next_group(lane):
                    await self._commit(space, group)
                # A client that batches holds its writes back until its last call is answered.
                lane.gathering.expect(sum(not each.is_batched for each in (*group, *lane.queue)))
        finally:
            lane.is_draining = False

    def _next_group(self, lane: _Lane) -> list[_Waiting]:
        queue = lane.queue
        group: dict[bytes, _Waiting] = {}
        observations = size_bytes = 0
        while queue and observations < _MAX_GROUP_OBSERVATIONS and size_bytes < _MAX_GROUP_BYTES:
            submission = queue[0].submission
            goes_alone = submission.goes_alone
            if group and (goes_alone or submission.replay_key in group):
                break
            waiting = queue.popleft()
            lane.size_bytes -= submission.size_bytes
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
        is_brief = _is_brief(submissions)
        try:
            answers = await self._commit_briefly(space, submissions) if is_brief else None
            if answers is None:
                # It can be stopped while it waits for the head, and never once it is committing.
                work = Interruptible.on_behalf_of([waiting.reply for waiting in group])
                commit = partial(commit_group, self._instance, space, submissions)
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
        _answer(group, answers)


def _answer(group: list[_Waiting], answers: list[Answer]) -> None:
    for waiting, answer in zip(group, answers, strict=True):
        waiting.answer(answer)


def _is_brief(submissions: list[Submission]) -> bool:
    """Whether they are few, and of the kinds that replay nothing."""
    observations = [each for submission in submissions for each in submission.observations]
    return (
        len(observations) <= _MAX_BRIEF_OBSERVATIONS
        and sum(submission.size_bytes for submission in submissions) <= _MAX_BRIEF_BYTES
        and not any(submission.faults or submission.is_dry_run for submission in submissions)
        and all(kind_of(each) in (*CLAIM_KINDS, *LINK_KINDS) for each in observations)
    )


def _is_outage(error: Exception) -> bool:
    return isinstance(error, Refusal) and error.reason == reasons.ERROR_REASON_DATABASE_UNAVAILABLE
