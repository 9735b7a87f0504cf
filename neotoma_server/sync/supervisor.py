"""Keeps each live link running in one server process, under a lease that any other can take over.

Two processes that both believed that they held a link would only waste work, since a receiver
ignores a batch that does not answer its cursor. So the lease needs no fencing and no exact clocks.
"""

import asyncio
import random
from contextlib import suppress

import structlog

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import peer_pb2 as pb
from neotoma.v1.replication_service_pb2 import Standing
from neotoma_server.access.settings import Directory
from neotoma_server.core.errors import Refusal
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.values import timestamp
from neotoma_server.signals.feed import THIS_PROCESS
from neotoma_server.store import peers
from neotoma_server.store.peers import Contact
from neotoma_server.sync.connection import dialled
from neotoma_server.sync.link import Home, Link, StartOver
from neotoma_server.sync.status import LEASE_US, REPORT_SECONDS, wall_clock_us

_FIRST_PAUSE_SECONDS = 0.1
_LAST_PAUSE_SECONDS = 5
_CLAIM_SECONDS = 0.5
_NO_FAILURE = (reasons.ERROR_REASON_TOKEN_EXPIRED, reasons.ERROR_REASON_SETTINGS_CHANGED)
_NEEDS_A_PERSON = (reasons.ERROR_REASON_PEER_WRONG_KEY, reasons.ERROR_REASON_UNKNOWN_FORMAT)

log = structlog.get_logger()


async def supervise(home: Home, directory: Directory) -> None:
    """Starts and stops links as the settings change, until cancelled."""
    running: dict[tuple[str, str], tuple[PeerGrant, asyncio.Task[None]]] = {}
    try:
        while True:
            settings = directory.settings
            wanted = {
                key: grant
                for key, grant in settings.peers.items()
                if grant.peer.address and not (grant.peer.paused or grant.peer.on_demand)
            }
            outdated = [key for key, (grant, _) in running.items() if wanted.get(key) != grant]
            await _stop([running.pop(key)[1] for key in outdated])
            for key in wanted.keys() - running.keys():
                keeper = Keeper(home, key[0], wanted[key])
                running[key] = wanted[key], asyncio.create_task(keeper.keep())
            await directory.changed_from(settings)
    finally:
        await _stop([task for _, task in running.values()])


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)


class Keeper:
    """Holds one link's lease, and keeps the link's news in the database with it."""

    def __init__(self, home: Home, space: str, grant: PeerGrant) -> None:
        self._home = home
        self._database = home.instance.database
        self._space = space
        self._grant = grant
        self._news = pb.PeerStatus()
        self._theirs = Standing()
        self._has_news = asyncio.Event()

    async def keep(self) -> None:
        while True:
            try:
                if await self._claim():
                    await self._hold()
            except Refusal:
                pass  # The database is away. It has been logged.
            except Exception:
                log.exception("cannot keep the link", space=self._space, peer=self._grant.peer.name)
            await asyncio.sleep(_CLAIM_SECONDS)

    async def _claim(self) -> bool:
        last = await self._database.read(self._last_contact)
        if last.until_us > wall_clock_us() and last.holder != THIS_PROCESS:
            return False
        self._news, self._theirs = last.status, last.theirs
        self._news.state = pb.PEER_STATE_WAITING
        return await self._renew(LEASE_US)

    def _last_contact(self) -> Contact:
        with self._database.reading() as connection:
            return peers.contact(connection, self._space, self._grant.peer_id, is_dialled=True)

    async def _hold(self) -> None:
        dialling = asyncio.create_task(self._keep_dialling())
        try:
            while True:
                # Not `wait_for`, which on Python 3.11 loses a cancellation that comes with news.
                with suppress(TimeoutError):
                    async with asyncio.timeout(REPORT_SECONDS):
                        await self._has_news.wait()
                self._has_news.clear()
                if not await self._renew(LEASE_US):
                    return
        finally:
            await _stop([dialling])
            with suppress(Refusal):
                await self._renew(0)

    async def _renew(self, lease_us: int) -> bool:
        news = Contact(pb.PeerStatus(), Standing(), wall_clock_us() + lease_us, THIS_PROCESS)
        news.status.CopyFrom(self._news)
        news.theirs.CopyFrom(self._theirs)
        return await self._database.write(note_dialled, self._home, self._space, self._grant, news)

    async def _keep_dialling(self) -> None:
        loop, pause_seconds = asyncio.get_running_loop(), _FIRST_PAUSE_SECONDS
        while True:
            began = loop.time()
            try:
                await self._run_link()
            except StartOver:
                pause_seconds = _FIRST_PAUSE_SECONDS
            except Refusal as refusal:
                if refusal.reason not in _NO_FAILURE:
                    self._note_failure(refusal)
            except Exception:
                log.exception("link failed", space=self._space, peer=self._grant.peer.name)
                self._note_failure(Refusal(reasons.ERROR_REASON_INTERNAL, "See the server's log."))
            if loop.time() - began > _LAST_PAUSE_SECONDS:
                pause_seconds = _FIRST_PAUSE_SECONDS
            # Uneven, so that the satellites of a restarted server do not all dial at once.
            await asyncio.sleep(pause_seconds * random.uniform(0.5, 1))
            pause_seconds = min(pause_seconds * 2, _LAST_PAUSE_SECONDS)

    async def _run_link(self) -> None:
        async with dialled(self._home.instance, self._grant) as line:
            link = Link(self._home, self._space, self._grant, line, self._news)
            await link.report()
            self._theirs = link.theirs
            self._has_news.set()
            await link.follow()

    def _note_failure(self, refusal: Refusal) -> None:
        news = self._news
        if refusal.message != news.last_error.message or news.state == pb.PEER_STATE_LIVE:
            peer = self._grant.peer.name
            log.warning("link is down", space=self._space, peer=peer, cause=refusal.message)
        now = timestamp(wall_clock_us())
        news.last_error.CopyFrom(
            pb.LinkError(reason=refusal.reason, message=refusal.message, occurred_at=now)
        )
        is_stopped = refusal.reason in _NEEDS_A_PERSON
        news.state = pb.PEER_STATE_STOPPED if is_stopped else pb.PEER_STATE_RETRYING
        self._has_news.set()


def note_dialled(home: Home, space: str, grant: PeerGrant, news: Contact) -> bool:
    with home.instance.database.writing() as connection:
        is_held = peers.note_contact(connection, space, grant.peer_id, True, news, wall_clock_us())
        connection.commit()
        return is_held
