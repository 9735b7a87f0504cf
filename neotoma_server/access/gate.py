"""The one place that decides whether a call may begin, and whether a stream may go on.

It works from the settings in memory, so a known caller costs no query. A key or a space that it
does not know is looked for once more in the database, since another server may have just added it.
Guests' rates and everyone's streams are counted here, by each process for itself.
"""

import ipaddress
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from enum import Enum, auto
from urllib.parse import unquote

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_pb2 import ACTION_ADMIN, ACTION_READ, GuestLimits
from neotoma_server.access.grants import Caller, closed_to_guests
from neotoma_server.access.settings import Directory, settings_changed
from neotoma_server.access.tokens import Tokens, check_lifetime, token_missing
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import MIN_GUEST_ADDRESS_SHARE
from neotoma_server.core.names import DEFAULT_SPACE, EVERYTHING

# Whose streams count together: an agent's key, a space's guests, or those at one address.
_Holder = bytes | tuple[str, ...]
_EVERYONE: _Holder = ()
_REMEMBERED_GUEST_KEYS = 10_000
_MAX_BUCKETS = 50_000
_OUTDATED_BY_A_NEW_KEY_OR_SPACE = (
    reasons.ERROR_REASON_KEY_UNKNOWN,
    reasons.ERROR_REASON_SPACE_NOT_FOUND,
)


class Rule(Enum):
    """Who may begin an RPC. What the call may then see or change is up to its `Caller`."""

    # Needs no token. Without one, the handler gets no caller.
    PUBLIC = auto()
    # Needs a space that lets guests do something. Every caller is taken as a guest.
    GUEST = auto()
    # As READER, or else a guest in a space that lets guests read some type.
    READER_OR_GUEST = auto()
    # Needs an active key.
    REGISTERED = auto()
    # Needs some grant in the space.
    MEMBER = auto()
    # Needs to be able to read some type.
    READER = auto()
    # Needs to be able to read every type.
    AUDITOR = auto()
    # Needs to be able to add something to the log.
    WRITER = auto()
    ADMIN = auto()
    # Needs to be an admin of every space.
    OPERATOR = auto()
    # Needs the key of an instance that is a peer of the space, and is not paused.
    PEER = auto()


class Gate:
    def __init__(self, tokens: Tokens, directory: Directory, max_streams: int) -> None:
        self._tokens = tokens
        self._directory = directory
        self._max_streams = max_streams
        self._allowances = Allowances()
        self._streams: Counter[_Holder] = Counter()
        # Looked for in the database once, so that a guest's later reads need no query.
        self._guest_keys: set[tuple[str, bytes]] = set()

    async def admit(
        self, rule: Rule, authorization: str | None, space: str, peer: Callable[[], str]
    ) -> Caller | None:
        if rule is Rule.PUBLIC and not authorization:
            return None
        space = space or DEFAULT_SPACE
        try:
            caller = self._identify(rule, authorization, space)
            if not caller.is_guest:
                return caller
            caller = replace(caller, network=network_of(peer()))
            self._count_guest_call(caller)
            key = caller.public_key
            if rule is Rule.GUEST or not key or (space, key) in self._guest_keys:
                return caller
        except Refusal as refusal:
            if refusal.reason not in _OUTDATED_BY_A_NEW_KEY_OR_SPACE:
                raise
        await self._directory.refresh()  # Another server may have just added it.
        caller = self._identify(rule, authorization, space)
        if not caller.is_guest:
            return caller
        if len(self._guest_keys) >= _REMEMBERED_GUEST_KEYS:
            self._guest_keys.clear()
        self._guest_keys.add((space, caller.public_key))
        return replace(caller, network=network_of(peer()))

    def _identify(self, rule: Rule, authorization: str | None, space: str) -> Caller:
        settings = self._directory.settings
        public_key, expires_at = self._tokens.check(authorization) if authorization else (b"", 0.0)
        find = settings.peer if rule is Rule.PEER else settings.caller
        caller = find(public_key, space) if public_key else None
        if rule is Rule.GUEST:
            caller = settings.guest(public_key, space)
            if caller is None:
                raise closed_to_guests("Nothing in this space is open to guests.")
        elif caller is None and rule is Rule.READER_OR_GUEST:
            guest = settings.guest(public_key, space)
            caller = guest if guest and ACTION_READ in guest.types_by_action else None
        if caller is None:
            raise _key_unknown() if public_key else token_missing()
        check_lifetime(expires_at, caller.max_token_lifetime_seconds)
        _check_rule(rule, caller)
        return caller

    def _count_guest_call(self, guest: Caller) -> None:
        limits = self._directory.settings.guest_limits(guest.space)
        self._count(guest, "calls", limits.calls_per_minute_per_address, limits.calls_per_minute)

    def _count(self, guest: Caller, what: str, for_address: int, for_all: int) -> None:
        # The address comes first, so that one that floods does not use up the others' share.
        if not (
            self._allowances.take((guest.space, what, guest.network), for_address)
            and self._allowances.take((guest.space, what), for_all)
        ):
            message = f"Guests have made too many {what} here. Try again in a minute."
            raise Refusal(reasons.ERROR_REASON_RATE_LIMITED, message)

    def check_guest_size(self, space: str, size_bytes: int) -> None:
        limits = self._directory.settings.guest_limits(space)
        if size_bytes > limits.max_write_bytes:
            message = f"A guest may send at most {limits.max_write_bytes} bytes at once."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)

    def count_guest_write(self, guest: Caller) -> None:
        """For one that is well formed and allowed, so that junk does not use up others' share."""
        limits = self._directory.settings.guest_limits(guest.space)
        for_all = limits.writes_per_minute
        self._count(guest, "writes", _address_share(for_all, limits), for_all)

    @asynccontextmanager
    async def streaming(
        self, rule: Rule, authorization: str | None, caller: Caller
    ) -> AsyncIterator[None]:
        """Counts a stream, and ends it when what admitted it no longer holds."""

        def check() -> None:
            current = self._identify(rule, authorization, caller.space)
            if (current.types_by_action, current.peer) != (caller.types_by_action, caller.peer) or (
                caller.is_guest and current != caller
            ):
                raise settings_changed("What the caller may see has changed.")

        holders = self._take_stream(caller)
        try:
            expires_at = self._tokens.check(authorization)[1] if authorization else None
            async with self._directory.for_as_long_as(check, until=expires_at):
                yield
        finally:
            for holder in holders:
                self._streams[holder] -= 1
                if not self._streams[holder]:
                    del self._streams[holder]

    def _take_stream(self, caller: Caller) -> list[_Holder]:
        # One key, or one space's guests, may take only half, so as not to shut out the rest.
        share = (self._max_streams + 1) // 2
        most: dict[_Holder, int] = {_EVERYONE: self._max_streams}
        if caller.is_guest:
            limits = self._directory.settings.guest_limits(caller.space)
            share = most[(caller.space,)] = min(share, limits.max_streams)
            for_address = most[caller.space, caller.network] = _address_share(share, limits)
            whom = f"guests ({for_address} from one address)"
        else:
            most[caller.public_key], whom = share, "one key"
        if any(self._streams[holder] >= limit for holder, limit in most.items()):
            raise Refusal(
                reasons.ERROR_REASON_TOO_MANY_STREAMS,
                f"This server takes {self._max_streams} streams at once, and {share} from "
                f"{whom}. Close some, or widen one's scope.",
            )
        self._streams.update(most.keys())
        return list(most)


def _address_share(for_all: int, limits: GuestLimits) -> int:
    """One address may take the same part of the writes and streams as it may of the calls."""
    share = for_all * limits.calls_per_minute_per_address // limits.calls_per_minute
    return min(for_all, max(share, MIN_GUEST_ADDRESS_SHARE))


def _check_rule(rule: Rule, caller: Caller) -> None:
    actions = caller.types_by_action.keys()
    if rule is Rule.ADMIN:
        caller.require(ACTION_ADMIN, EVERYTHING)
    elif rule is Rule.AUDITOR:
        caller.require(ACTION_READ, EVERYTHING)
    elif rule is Rule.OPERATOR and not caller.is_operator:
        raise _not_granted(caller, "is not an admin of every space")
    elif rule in (Rule.READER, Rule.READER_OR_GUEST) and ACTION_READ not in actions:
        raise _not_granted(caller, f"has no read grant in the space {caller.space}")
    elif rule is Rule.WRITER and actions <= {ACTION_READ, ACTION_ADMIN}:
        raise _not_granted(caller, f"has no grant to write in the space {caller.space}")
    elif rule is Rule.MEMBER and not actions:
        raise _not_granted(caller, f"has no grant in the space {caller.space}")


def _not_granted(caller: Caller, lack: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_NOT_GRANTED, f"The key {caller.name} {lack}.")


def _key_unknown() -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_KEY_UNKNOWN,
        "The token's key is not registered in this space. `neotoma key create` registers one.",
    )


class Allowances:
    """Rate limits, as token buckets that hold a minute's worth."""

    def __init__(self) -> None:
        # What each has used, and when. The least recently used comes first.
        self._used: dict[tuple[str, ...], tuple[float, float]] = {}

    def take(self, bucket: tuple[str, ...], per_minute: int) -> bool:
        now = time.monotonic()
        used, then = self._used.pop(bucket, (0.0, now))
        used = max(0.0, min(used, per_minute) - (now - then) * per_minute / 60)
        is_allowed = used + 1 <= per_minute
        self._used[bucket] = used + is_allowed, now
        if len(self._used) > _MAX_BUCKETS:
            del self._used[next(iter(self._used))]
        return is_allowed


def network_of(peer: str) -> str:
    """From gRPC's "ipv4:HOST:PORT". One IPv6 customer has a whole /64 to choose from."""
    host = unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or address.packed[:8].hex())
