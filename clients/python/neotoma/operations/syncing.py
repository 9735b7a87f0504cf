"""Syncing once, comparing with a peer, and the digest.

Each takes as long as there is data, so none has a deadline. Pings reveal a server that is gone.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from neotoma.errors import NeotomaError, invalid
from neotoma.operations.exchange import exchange
from neotoma.operations.peers import PeerStatus, checked_name
from neotoma.operations.steps import Method, Operation, Receive
from neotoma.schemas import checked_flag
from neotoma.session import Session
from neotoma.transport import ended_early
from neotoma.v1 import peer_service_pb2 as service
from neotoma.values import checked_texts

_SYNC = Method("PeerService/SyncPeer", service.SyncPeerResponse, streams=True)
_COMPARE = Method("PeerService/ComparePeer", service.ComparePeerResponse, streams=True)
_DIGEST = Method("PeerService/GetDigest", service.GetDigestResponse)
_MENDED_BY_ASKING_AGAIN = ("TOKEN_EXPIRED", "SETTINGS_CHANGED")


@dataclass(frozen=True, slots=True)
class SyncProgress:
    # Observations that were new here, and that were new there.
    received: int
    sent: int
    # Positions still to go through, in the direction that is running.
    remaining: int


@dataclass(frozen=True, slots=True)
class Synced:
    received: int
    sent: int
    status: PeerStatus


@dataclass(frozen=True, slots=True)
class EntityDifference:
    entity_id: str
    # With both, the two states differ.
    exists_here: bool
    exists_there: bool


@dataclass(frozen=True, slots=True)
class Comparison:
    compared: int
    differences: list[EntityDifference]


@dataclass(frozen=True, slots=True)
class Digest:
    digest: str
    entity_count: int
    position: int


def sync_peer(
    session: Session,
    name: str,
    *,
    from_start: bool = False,
    on_progress: Callable[[SyncProgress], object] | None = None,
) -> Operation[Synced]:
    """Dial the peer, and return once each side has what the other had.

    `from_start` goes through the peer's whole log again, and so through what was held back.
    """
    request = service.SyncPeerRequest(
        space=session.space,
        name=checked_name(name),
        from_start=checked_flag(from_start, "from_start"),
    )
    earlier = progress = SyncProgress(0, 0, 0)
    while True:
        response = yield from exchange(session, _SYNC, request, math.inf)
        try:
            while response is not None:
                received, sent = earlier.received + response.received, earlier.sent + response.sent
                if response.HasField("status"):
                    return Synced(received, sent, PeerStatus.from_message(response.status))
                progress = SyncProgress(received, sent, response.remaining)
                if on_progress:
                    on_progress(progress)
                response = yield Receive()
        except NeotomaError as error:
            if error.reason not in _MENDED_BY_ASKING_AGAIN:
                raise
            # A first sync can outlast a token. The cursors have kept what it has done.
            earlier, request.from_start = progress, False
        else:
            raise ended_early(session.address)


def compare_peer(
    session: Session,
    name: str,
    *,
    types: Iterable[str] = (),
    on_progress: Callable[[int], object] | None = None,
) -> Operation[Comparison]:
    """Dial the peer, and name the entities that differ, of the types that both sides grant.

    `on_progress` is given the number of entities compared so far.
    """
    request = service.ComparePeerRequest(
        space=session.space, name=checked_name(name), entity_types=checked_texts(types, "types")
    )
    compared, differences = 0, list[EntityDifference]()
    response = yield from exchange(session, _COMPARE, request, math.inf)
    while response is not None:
        compared = response.compared
        differences += (
            EntityDifference(each.entity_id, each.exists_here, each.exists_there)
            for each in response.differences
        )
        if on_progress:
            on_progress(compared)
        response = yield Receive()
    return Comparison(compared, differences)


def digest(
    session: Session, *, types: Iterable[str] = (), timeout: float | None = None
) -> Operation[Digest]:
    """A hash of the state of those types, or of all. It is equal wherever the state is."""
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise invalid("timeout", "Expected a number of seconds above 0.")
    request = service.GetDigestRequest(
        space=session.space, entity_types=checked_texts(types, "types")
    )
    extra_seconds = (timeout or math.inf) - session.timeout_seconds
    response = yield from exchange(session, _DIGEST, request, extra_seconds)
    return Digest(response.digest, response.entity_count, response.position)
