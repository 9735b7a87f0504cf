"""The local settings: as they are at one moment, kept current, and changed.

`Settings` is one version of them all, and makes the callers. The `Directory` keeps the latest in
memory, so that checking a call needs no query, and replaces it whole when the stored version
moves. A change never relies on that copy: `changing` loads the settings afresh, under their lock.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import structlog
from google.protobuf.message import Message
from nacl.bindings import crypto_core_ed25519_is_valid_point

from neotoma._protocol.signing import instance_id_of
from neotoma.v1 import access_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.event_service_pb2 import Subscription
from neotoma.v1.peer_pb2 import Peer
from neotoma_server.access.grants import ANONYMOUS, READS_ALL, SUBMITS, Caller
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.flows import PeerGrant, grant_of
from neotoma_server.core.limits import (
    DEFAULT_GUEST_LIMITS,
    DEFAULT_TOKEN_LIFETIME_SECONDS,
    MAX_LIFETIME_SECONDS,
)
from neotoma_server.core.names import EVERYTHING
from neotoma_server.core.well_formed import has_unknown_fields
from neotoma_server.instance import Instance
from neotoma_server.store import Connection, read_backs, settings, subscriptions
from neotoma_server.store.database import Database
from neotoma_server.store.log import lock_head, space_not_found

# A space and a name.
_Key = tuple[str, str]

_POLL_SECONDS = 0.4
_PATIENCE_SECONDS = 5

log = structlog.get_logger()


@dataclass
class Settings:
    version: int = -1
    spaces: frozenset[str] = frozenset()
    agents: dict[_Key, pb.Agent] = field(default_factory=dict)
    policies: dict[str, dict[str, pb.Policy]] = field(default_factory=dict)
    chosen_guest_limits: dict[_Key, pb.GuestLimits] = field(default_factory=dict)
    revoked_read_backs: frozenset[bytes] = frozenset()
    subscriptions: dict[_Key, Subscription] = field(default_factory=dict)
    peers: dict[_Key, PeerGrant] = field(default_factory=dict)
    _callers: dict[tuple[bytes, str], Caller] = field(default_factory=dict)

    @cached_property
    def _agents_by_key(self) -> dict[tuple[str, bytes], pb.Agent]:
        return {
            (space, key): agent
            for (space, _), agent in self.agents.items()
            for key in (agent.public_key, *agent.former_keys)
        }

    def agent_with_key(self, public_key: bytes, space: str) -> pb.Agent | None:
        """Whoever has the key, or once had it."""
        by_key = self._agents_by_key
        return by_key.get((space, public_key)) or by_key.get((EVERYTHING, public_key))

    def agent_named(self, name: str, space: str) -> pb.Agent | None:
        return self.agents.get((space, name)) or self.agents.get((EVERYTHING, name))

    def caller(self, public_key: bytes, space: str) -> Caller | None:
        """None for a key that the space does not know. One that it has shut out is refused."""
        if known := self._callers.get((public_key, space)):
            return known
        agent = self.agent_with_key(public_key, space)
        if agent is None:
            return None
        _check_standing(agent, public_key)
        if space not in self.spaces:
            raise space_not_found(space)
        types: dict[int, frozenset[str]] = {}
        for grant in agent.grants:
            types[grant.action] = types.get(grant.action, frozenset()) | {grant.entity_type}
        caller = self._callers[public_key, space] = Caller(
            agent.name,
            public_key,
            space,
            types,
            self.policies.get(space, {}),
            {g.entity_type: g.max_priority for g in agent.grants if g.HasField("max_priority")},
            first_key=next(iter(agent.former_keys), b""),
            in_all_spaces=agent.all_spaces,
            max_token_lifetime_seconds=agent.max_token_lifetime_seconds
            or DEFAULT_TOKEN_LIFETIME_SECONDS,
        )
        return caller

    def peer_named(self, name: str, space: str) -> PeerGrant:
        if grant := self.peers.get((space, name)):
            return grant
        message = f"The space {space} has no peer named {quoted(name)}."
        raise Refusal(reasons.ERROR_REASON_PEER_NOT_FOUND, message)

    def peer(self, public_key: bytes, space: str) -> Caller:
        grant = self._peers_by_key.get((space, public_key))
        if grant is None:
            raise Refusal(
                reasons.ERROR_REASON_KEY_UNKNOWN,
                f"The key {public_key.hex()} is not that of a peer of the space {quoted(space)}. "
                "`neotoma peer add` adds one.",
            )
        if grant.peer.paused:
            raise Refusal(reasons.ERROR_REASON_PEER_PAUSED, f"{grant.peer.name} is paused here.")
        return Caller(grant.peer.name, public_key, space, {}, peer=grant)

    @cached_property
    def _peers_by_key(self) -> dict[tuple[str, bytes], PeerGrant]:
        return {(space, grant.peer.public_key): grant for (space, _), grant in self.peers.items()}

    def guest(self, public_key: bytes, space: str) -> Caller | None:
        """None if the space lets guests do nothing, or does not exist: the two look the same."""
        guest = self._guests.get(space)
        return guest and replace(guest, public_key=public_key)

    @cached_property
    def _guests(self) -> dict[str, Caller]:
        guests = {}
        for space, policies in self.policies.items():
            types: dict[int, frozenset[str]] = {
                action: allowed
                for action, modes in ((pb.ACTION_READ, READS_ALL), (pb.ACTION_WRITE, SUBMITS))
                if (allowed := frozenset(t for t, p in policies.items() if p.guest_mode in modes))
            }
            if types:
                guests[space] = Caller(ANONYMOUS, b"", space, types, policies)
        return guests

    def guest_limits(self, space: str) -> pb.GuestLimits:
        limits = pb.GuestLimits(**DEFAULT_GUEST_LIMITS)
        limits.MergeFrom(self.chosen_guest_limits.get((space, space), pb.GuestLimits()))
        return limits


def _check_standing(agent: pb.Agent, public_key: bytes) -> None:
    if agent.status == pb.KEY_STATUS_REVOKED:
        raise Refusal(reasons.ERROR_REASON_KEY_REVOKED, f"The key {agent.name} is revoked.")
    if agent.public_key != public_key:
        message = f"This key of {agent.name} has been replaced. Use the new one."
        raise Refusal(reasons.ERROR_REASON_KEY_REVOKED, message)
    if agent.status != pb.KEY_STATUS_ACTIVE:
        message = f"The key {agent.name} is suspended. An admin can resume it."
        raise Refusal(reasons.ERROR_REASON_KEY_SUSPENDED, message)


def load_settings(connection: Connection) -> Settings:
    spaces = frozenset(settings.spaces(connection))
    own_id = instance_id_of(settings.instance_key(connection) or b"")
    policies: dict[str, dict[str, pb.Policy]] = defaultdict(dict)
    for (space, entity_type), policy in settings.definitions(connection, pb.Policy).items():
        policies[space][entity_type] = policy
    return Settings(
        settings.version(connection),
        spaces,
        settings.definitions(connection, pb.Agent),
        dict(policies),
        settings.definitions(connection, pb.GuestLimits),
        read_backs.revoked_hashes(connection, policies, time.time_ns() // 1000),
        subscriptions.every(connection),
        {
            key: grant_of(peer, own_id)
            for key, peer in settings.definitions(connection, Peer).items()
        },
    )


class Directory:
    def __init__(self, database: Database) -> None:
        self.settings = Settings()
        self._database = database
        self._refreshing = asyncio.Lock()
        self._refreshes_begun = 0
        self._observers: set[Callable[[], None]] = set()
        self._current_until = 0.0

    @property
    def is_current(self) -> bool:
        """Whether the database has answered lately, and has not failed since."""
        return time.monotonic() < self._current_until

    def subscription(self, space: str, name: str) -> Subscription | None:
        return self.settings.subscriptions.get((space, name))

    @asynccontextmanager
    async def for_as_long_as(
        self, check: Callable[[], None], until: float | None = None
    ) -> AsyncIterator[None]:
        """Interrupts the block, wherever it waits, with the refusal that `check` comes to raise.

        The check runs when the settings change, and once more just after the Unix time `until`.
        """
        refusals: list[Refusal] = []

        def observer() -> None:
            try:
                check()
            except Refusal as refusal:
                refusals.append(refusal)
                if not interruption.expired():
                    interruption.reschedule(0)

        loop = asyncio.get_running_loop()
        timer = loop.call_later(until - time.time() + 1, observer) if until else None
        try:
            async with asyncio.timeout(None) as interruption:
                self._observers.add(observer)
                yield
        except TimeoutError:
            if not refusals:
                raise
            raise refusals[0] from None
        finally:
            self._observers.discard(observer)
            if timer:
                timer.cancel()

    async def changed_from(self, known: Settings) -> None:
        changed = asyncio.Event()
        self._observers.add(changed.set)
        try:
            if self.settings is known:
                await changed.wait()
        finally:
            self._observers.discard(changed.set)

    async def follow(self) -> None:
        """Keep up with changes made through other servers, until cancelled."""
        while True:
            try:
                await self.refresh()
            except Refusal:
                self._current_until = 0.0  # The database is away. It has been logged.
            except Exception:  # To stop here would be to honour revoked keys from now on.
                log.exception("settings not loaded")
            await asyncio.sleep(_POLL_SECONDS)

    async def refresh(self) -> None:
        """Catch up with the database. Any number of waiting calls share one query."""
        begun_before = self._refreshes_begun
        async with self._refreshing:
            # Fewer, if the one that was under way has failed or been cancelled.
            if self._refreshes_begun <= begun_before:
                self._refreshes_begun += 1
                try:
                    loaded = await self._database.read_urgently(self._load)
                except BaseException:
                    self._refreshes_begun -= 1
                    raise
                self._current_until = time.monotonic() + _PATIENCE_SECONDS
                if loaded is not self.settings:
                    self.settings = loaded
                    for observer in list(self._observers):
                        observer()

    def _load(self) -> Settings:
        with self._database.reading() as connection:
            is_current = settings.version(connection) == self.settings.version
            return self.settings if is_current else load_settings(connection)


def settings_changed(how: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_SETTINGS_CHANGED, f"{how} Resume from your cursor.")


@contextmanager
def changing(
    instance: Instance, caller: Caller, *, between_writes: bool = False
) -> Iterator[tuple[Connection, Settings]]:
    """A transaction that no other change to the settings overlaps."""
    with instance.database.writing() as connection:
        if between_writes:  # First, or every space's settings would wait for this one's write.
            lock_head(connection, caller.space)
        settings.lock(connection)
        current = load_settings(connection)
        # A key that has just been shut out through another server must not let itself back in.
        now = current.caller(caller.public_key, caller.space)
        if now is None or now.is_admin != caller.is_admin:
            raise Refusal(reasons.ERROR_REASON_NOT_GRANTED, "The key's grants have just changed.")
        yield connection, current
        connection.commit()


def check_understood(request: Message) -> None:
    """To ignore a restriction that this server does not know would allow more than was meant."""
    if has_unknown_fields(request):
        raise unknown_setting()


def unknown_setting() -> Refusal:
    message = "The request has a setting that this server does not know. Upgrade the server."
    return Refusal(reasons.ERROR_REASON_UNKNOWN_FORMAT, message)


def checked_lifetime(seconds: int) -> int:
    if not 0 <= seconds <= MAX_LIFETIME_SECONDS:
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "A lifetime is at most a year.")
    return seconds


def is_public_key(key: bytes) -> bool:
    return len(key) == 32 and crypto_core_ed25519_is_valid_point(key)
