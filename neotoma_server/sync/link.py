"""Runs both directions of a link, from the side that dials."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass

import grpc

from neotoma.v1 import replication_service_pb2 as pb
from neotoma.v1.peer_pb2 import PeerStatus
from neotoma.v1.peer_service_pb2 import SyncPeerResponse
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.limits import MAX_MATCHED_SOURCES
from neotoma_server.instance import Instance
from neotoma_server.signals.feed import Feeds
from neotoma_server.sync import receiver, sender, status
from neotoma_server.sync.connection import CALL_SECONDS, Line
from neotoma_server.sync.cursors import advanced
from neotoma_server.sync.sources import PeerSources
from neotoma_server.write.commit import Committer

# Keeps a peer that never comes into step from taking a whole core.
_OUT_OF_STEP_PAUSE_SECONDS = 0.05
_FIRST_SOURCE_PAUSE_SECONDS = 0.25
_LAST_SOURCE_PAUSE_SECONDS = 60
# A batch with a schema patch may take a receiver as long as the patch took its origin.
_SEND_SECONDS = 3600
# For the largest source on a slow line. A peer that is frozen or gone fails a ping much sooner.
_SOURCE_SECONDS = 3600


class StartOver(Exception):
    """What the link learned at its start no longer holds. It is no failure."""


@dataclass(frozen=True)
class Home:
    """This instance's end of its links."""

    instance: Instance
    feeds: Feeds
    committer: Committer


async def _say_nothing(_progress: SyncPeerResponse) -> None:
    pass


class Link:
    def __init__(
        self,
        home: Home,
        space: str,
        grant: PeerGrant,
        line: Line,
        news: PeerStatus,
        on_progress: Callable[[SyncPeerResponse], Awaitable[None]] = _say_nothing,
    ) -> None:
        self.theirs = pb.Standing()
        self.progress = SyncPeerResponse()
        self._home = home
        self._database = home.instance.database
        self._space = space
        self._grant = grant
        self._line = line
        self._news = news
        self._on_progress = on_progress
        self._sources = PeerSources(home.instance, space, grant)
        self._sources_wanted = asyncio.Event()

    async def sync_once(self) -> None:
        """Either side may notice that the other was rolled back, and then has more to send."""
        await self.report()
        await self._pull(once=True)
        await self._push(once=True)
        await self._pull(once=True)
        await self._exchange_sources()
        await self.report()

    async def follow(self) -> None:
        """Call after `report`. Runs until one of its parts fails."""
        parts = [self._keep_reporting(), self._keep_exchanging_sources(), self._pull(once=False)]
        # If both sides dial, each only pulls.
        parts += [] if self.theirs.is_pulling else [self._push(once=False)]
        try:
            async with asyncio.TaskGroup() as group:
                for part in parts:
                    group.create_task(part)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def report(self) -> None:
        own = await self._own_standing()
        answer = await self._line.stub.Report(
            pb.ReportRequest(space=self._space, standing=own),
            metadata=self._line.metadata,
            timeout=CALL_SECONDS,
        )
        status.note_report(self._news, answer.standing, self._home.instance.clock.now_us())
        self.theirs.CopyFrom(answer.standing)

    def _own_standing(self) -> Awaitable[pb.Standing]:
        instance = self._home.instance
        return self._database.read(status.own_standing, instance, self._space, self._grant)

    async def _keep_reporting(self) -> None:
        terms = _terms_of(self.theirs)
        while True:
            await asyncio.sleep(status.REPORT_SECONDS)
            position = self.theirs.resume.at.position
            await self.report()
            if _terms_of(self.theirs) != terms or self.theirs.resume.at.position < position:
                raise StartOver

    async def _pull(self, once: bool) -> None:
        while self._grant.incoming.is_open and self.theirs.sends:
            resume = (await self._own_standing()).resume
            request = pb.ReplicateRequest(space=self._space, resume=resume, once=once)
            call = self._line.stub.Replicate(request, metadata=self._line.metadata)
            try:
                if await self._take_all(call, once):
                    return
            finally:
                call.cancel()

    async def _take_all(self, responses: AsyncIterable[pb.ReplicateResponse], once: bool) -> bool:
        """False if something else has moved the cursor meanwhile."""
        home = self._home
        async for response in responses:
            batch = response.batch
            taken = await receiver.take(
                home.instance, home.committer, self._space, self._grant, batch
            )
            self.theirs.position = batch.end.position + batch.remaining
            self.progress.received += taken.taken
            if not await self._was_taken(batch, taken, once):
                return False
        if not once:
            raise StartOver
        return True

    async def _push(self, once: bool) -> None:
        home, line = self._home, self._line
        while self._grant.outgoing.is_open and self.theirs.HasField("resume"):
            start = pb.Resume.FromString(self.theirs.resume.SerializeToString())
            batches = sender.batches(
                home.instance, home.feeds, self._space, self._grant, start, once
            )
            async with aclosing(batches):
                async for batch in batches:
                    request = pb.SendRequest(space=self._space, batch=batch)
                    taken = await line.stub.Send(
                        request, metadata=line.metadata, timeout=_SEND_SECONDS
                    )
                    await self._note_reply(batch, taken)
                    self.progress.sent += taken.taken
                    if not await self._was_taken(batch, taken, once):
                        break
                else:
                    return

    async def _note_reply(self, batch: pb.Batch, taken: pb.SendResponse) -> None:
        """A cursor past an erasure, without word that it was held back, would read as done."""
        if taken.HasField("held_back_erasure_count"):
            self.theirs.held_back_erasure_count = taken.held_back_erasure_count
        elif any(map(receiver.erases, batch.writes)):
            await self.report()
        self.theirs.resume.CopyFrom(taken.resume)

    async def _was_taken(self, batch: pb.Batch, taken: pb.SendResponse, once: bool) -> bool:
        if taken.wants_sources:
            self._sources_wanted.set()
        self.progress.remaining = batch.remaining
        await self._on_progress(self.progress)
        if batch.rolled_back and not once:
            raise StartOver  # The other direction must start from zero, and is asleep.
        is_taken = taken.resume == advanced(batch)
        if not is_taken:
            await asyncio.sleep(_OUT_OF_STEP_PAUSE_SECONDS)
        return is_taken

    async def _keep_exchanging_sources(self) -> None:
        pause_seconds = _FIRST_SOURCE_PAUSE_SECONDS
        while True:
            self._sources_wanted.clear()
            is_done = await self._exchange_sources()
            try:
                async with asyncio.timeout(None if is_done else pause_seconds):
                    await self._sources_wanted.wait()
                pause_seconds = _FIRST_SOURCE_PAUSE_SECONDS
            except TimeoutError:
                pause_seconds = min(pause_seconds * 2, _LAST_SOURCE_PAUSE_SECONDS)

    async def _exchange_sources(self) -> bool:
        """False if either side still lacks some."""
        line, request, is_done = self._line, pb.MatchSourcesRequest(space=self._space), True
        own_after = ""
        while True:
            wanted = await self._database.read(self._sources.wanted, own_after)
            request.wanted[:] = wanted
            match = await line.stub.MatchSources(
                request, metadata=line.metadata, timeout=CALL_SECONDS
            )
            to_fetch = set(match.available).intersection(wanted)
            to_send = await self._database.read(self._sources.available, match.wanted)
            passed = [await _passes(self._fetch_source(source_id)) for source_id in to_fetch]
            passed += [await _passes(self._send_source(source_id)) for source_id in to_send]
            is_done &= sum(passed) == len(wanted) + len(match.wanted)
            if max(len(wanted), len(match.wanted)) < MAX_MATCHED_SOURCES:
                return is_done
            own_after = max([own_after, *wanted])
            request.after = max([request.after, *match.wanted])

    async def _fetch_source(self, source_id: str) -> None:
        request = pb.FetchSourceRequest(space=self._space, source_id=source_id)
        call = self._line.stub.FetchSource(
            request, metadata=self._line.metadata, timeout=_SOURCE_SECONDS
        )
        try:
            messages = aiter(call)
            if first := await anext(messages, None):
                await self._sources.take(first.source, (part.content async for part in messages))
        finally:
            call.cancel()

    async def _send_source(self, source_id: str) -> None:
        source = await self._sources.described(source_id)

        async def messages() -> AsyncIterator[pb.SendSourceRequest]:
            yield pb.SendSourceRequest(space=self._space, source=source)
            async for piece in self._sources.pieces(source):
                yield pb.SendSourceRequest(content=piece)

        await self._line.stub.SendSource(
            messages(), metadata=self._line.metadata, timeout=_SOURCE_SECONDS
        )


async def _passes(transfer: Awaitable[None]) -> bool:
    """A source that is damaged or has gone stays wanted, and stalls nothing else."""
    try:
        await transfer
    except Refusal:
        return False
    except grpc.aio.AioRpcError as failure:
        if failure.code() not in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND):
            raise
        return False
    return True


def _terms_of(theirs: pb.Standing) -> tuple[object, ...]:
    """What decides which directions run, and where they start."""
    return theirs.sends, theirs.is_pulling, theirs.resume.receiver_scope
