"""The one place that decides whether a call may begin.

Each RPC declares a rule here. Which entity types a call may then see or change is answered by
the `Caller` that it is given.
"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from enum import Enum, auto

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_service_pb2 import ACTION_ADMIN, ACTION_READ
from neotoma_server.access.directory import Directory, settings_changed
from neotoma_server.access.grants import Caller
from neotoma_server.access.tokens import Tokens
from neotoma_server.core.errors import Refusal
from neotoma_server.core.names import DEFAULT_SPACE, EVERYTHING


class Rule(Enum):
    # Needs no token. Without one, the handler gets no caller.
    PUBLIC = auto()
    # Needs some grant in the space.
    MEMBER = auto()
    # Needs to be able to read some type in the space.
    READER = auto()
    # Needs to be able to add something to the space's log.
    WRITER = auto()
    ADMIN = auto()


RULES = {
    "GetInfo": Rule.PUBLIC,
    "Write": Rule.MEMBER,
    "GetSchema": Rule.MEMBER,
    "ListSchemas": Rule.MEMBER,
    "GetEntity": Rule.READER,
    "BatchGetEntities": Rule.READER,
    "ListEntities": Rule.READER,
    "CountEntities": Rule.READER,
    "LookUpEntities": Rule.READER,
    "ListDuplicates": Rule.READER,
    "GetObservation": Rule.READER,
    "ListObservations": Rule.READER,
    "DiffEntity": Rule.READER,
    "ExplainField": Rule.READER,
    "ListLinks": Rule.READER,
    "Traverse": Rule.READER,
    "ListTimeline": Rule.READER,
    "GetSource": Rule.READER,
    "ListSources": Rule.READER,
    "DownloadSource": Rule.READER,
    "UploadSource": Rule.WRITER,
    "ListMessages": Rule.READER,
    "Watch": Rule.READER,
    "CreateSubscription": Rule.READER,
    "ListSubscriptions": Rule.MEMBER,
    "DeleteSubscription": Rule.MEMBER,
    "RegisterKey": Rule.ADMIN,
}


class Gate:
    def __init__(self, tokens: Tokens, directory: Directory, max_streams: int) -> None:
        self._tokens = tokens
        self._directory = directory
        self._max_streams = max_streams
        self._streams: Counter[bytes] = Counter()

    async def admit(self, rule: Rule, authorization: str | None, space: str) -> Caller | None:
        if rule is Rule.PUBLIC and not authorization:
            return None
        public_key, _ = self._tokens.check(authorization)
        caller = await self._directory.caller(public_key, space or DEFAULT_SPACE)
        _check_rule(rule, caller)
        return caller

    @asynccontextmanager
    async def streaming(
        self, rule: Rule, authorization: str | None, caller: Caller
    ) -> AsyncIterator[None]:
        """Counts a stream, and ends it when what admitted it no longer holds."""

        def check() -> None:
            self._tokens.check(authorization)
            current = self._directory.known_caller(caller.public_key, caller.space)
            _check_rule(rule, current)
            if current != caller:
                raise settings_changed("The key's grants have changed.")

        # One key may take only half, so that it cannot shut out the rest.
        if self._streams.total() >= self._max_streams or (
            self._streams[caller.public_key] >= (self._max_streams + 1) // 2
        ):
            raise Refusal(
                reasons.ERROR_REASON_TOO_MANY_STREAMS,
                f"This server takes {self._max_streams} streams at once, and half as many from "
                "one key. Close some, or watch a wider scope on one.",
            )
        self._streams[caller.public_key] += 1
        try:
            _, expires_at = self._tokens.check(authorization)
            async with self._directory.for_as_long_as(check, until=expires_at):
                yield
        finally:
            self._streams -= Counter([caller.public_key])


def _check_rule(rule: Rule, caller: Caller) -> None:
    if rule is Rule.ADMIN:
        caller.require(ACTION_ADMIN, EVERYTHING)
    elif rule is Rule.READER and ACTION_READ not in caller.types_by_action:
        raise _not_granted(caller, "no read grant")
    elif rule is Rule.WRITER and caller.types_by_action.keys() <= {ACTION_READ, ACTION_ADMIN}:
        raise _not_granted(caller, "no grant to write")
    elif rule is Rule.MEMBER and not caller.types_by_action:
        raise _not_granted(caller, "no grant")


def _not_granted(caller: Caller, lack: str) -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_NOT_GRANTED,
        f"The key {caller.name} has {lack} in the space {caller.space}.",
    )
