"""Peers: adding, changing and listing them, syncing once, and comparing digests.

To the server an empty list may mean everything. Here only "*" does, so that a list which happens
to be empty never widens a grant.

A sync, a comparison and a digest take as long as there is data, so none has a deadline. Pings
reveal a server that is gone.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from neotoma._client.access import checked_public_key
from neotoma._client.connection import Session, certificates_in
from neotoma._client.entities import KINDS
from neotoma._client.history import LogEntry
from neotoma._client.steps import (
    Method,
    Operation,
    Page,
    Receive,
    checked_page_size,
    exchange,
    pages,
)
from neotoma._client.values import Words, checked_flag, checked_text, checked_texts, from_time
from neotoma._protocol.channels import ended_early
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.keys import KEY_NAME
from neotoma._protocol.signing import instance_id_of
from neotoma.v1 import error_pb2, peer_pb2
from neotoma.v1 import peer_service_pb2 as service

_ADD = Method("PeerService/AddPeer", service.AddPeerResponse)
_UPDATE = Method("PeerService/UpdatePeer", service.UpdatePeerResponse)
_REMOVE = Method("PeerService/RemovePeer", service.RemovePeerResponse)
_LIST = Method("PeerService/ListPeers", service.ListPeersResponse)
_PREVIEW = Method("PeerService/PreviewPeer", service.PreviewPeerResponse)
_DIRECTIONS = Words(peer_pb2.PeerDirection.DESCRIPTOR)
_TRANSPORTS = Words(peer_pb2.PeerTransport.DESCRIPTOR)
_STATES = Words(peer_pb2.PeerState.DESCRIPTOR)
_REASONS = Words(error_pb2.ErrorReason.DESCRIPTOR, upper_case=True)
_ALLOWANCES = ("erase", "schemas", "sources")
_EVERYTHING = "*"
_INSTANCE_ID = re.compile("[0-9a-f]{32}")

_SYNC = Method("PeerService/SyncPeer", service.SyncPeerResponse, streams=True)
_COMPARE = Method("PeerService/ComparePeer", service.ComparePeerResponse, streams=True)
_DIGEST = Method("PeerService/GetDigest", service.GetDigestResponse)
_MENDED_BY_ASKING_AGAIN = ("TOKEN_EXPIRED", "SETTINGS_CHANGED")


@dataclass(frozen=True, slots=True)
class Peer:
    name: str
    instance_id: str
    public_key: bytes
    address: str | None
    direction: str
    # In these four, ["*"] means all. Origins are the IDs of third instances.
    types: list[str]
    kinds: list[str]
    send_origins: list[str]
    receive_origins: list[str]
    allow: list[str]
    paused: bool
    on_demand: bool
    transport: str
    own_only: bool = False
    internal: list[str] = dataclasses.field(default_factory=list)
    share: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def from_message(cls, message: peer_pb2.Peer) -> Self:
        instance_id = instance_id_of(message.public_key)

        def third(origins: Iterable[str]) -> list[str]:
            if _EVERYTHING in origins or not (origins or message.entity_types):
                return [_EVERYTHING]
            return [origin for origin in origins if origin != instance_id]

        return cls(
            message.name,
            instance_id,
            message.public_key,
            message.address or None,
            _DIRECTIONS[message.direction or peer_pb2.PEER_DIRECTION_BOTH],
            message.entity_types[:] or [_EVERYTHING],
            [KINDS[kind] for kind in message.kinds] or [_EVERYTHING],
            third(message.send_origins),
            third(message.receive_origins),
            [word for word in _ALLOWANCES if getattr(message, f"allow_{word}")],
            message.paused,
            message.on_demand,
            _TRANSPORTS[message.transport or peer_pb2.PEER_TRANSPORT_PINNED],
            message.own_only,
            message.internal_fields[:],
            message.shared[:],
        )


@dataclass(frozen=True, slots=True)
class LinkError:
    reason: str
    message: str
    occurred_at: datetime

    @classmethod
    def from_message(cls, message: peer_pb2.LinkError) -> Self:
        return cls(_REASONS[message.reason], message.message, from_time(message.occurred_at))


@dataclass(frozen=True, slots=True)
class HeldBack:
    """Observations of one write that were not applied, for one reason."""

    reason: str
    message: str
    write_id: str
    observation_count: int

    @classmethod
    def from_message(cls, message: peer_pb2.HeldBack) -> Self:
        reason = _REASONS[message.reason]
        return cls(reason, message.message, message.write_id, message.observation_count)


@dataclass(frozen=True, slots=True)
class PeerStatus:
    """peer.proto explains each attribute."""

    peer: Peer
    state: str
    lag_in: int
    lag_out: int
    clock_skew_seconds: float | None
    last_contact_at: datetime | None
    last_error: LinkError | None
    held_back_count: int
    held_back: list[HeldBack]
    held_back_by_peer_count: int
    rollbacks_noticed: int
    missing_source_count: int
    held_back_erasure_count: int
    unapplied_erasure_count: int

    @classmethod
    def from_message(cls, message: peer_pb2.PeerStatus) -> Self:
        has = message.HasField
        return cls(
            Peer.from_message(message.peer),
            _STATES[message.state],
            message.lag_in,
            message.lag_out,
            message.clock_skew.ToMicroseconds() / 1e6 if has("clock_skew") else None,
            from_time(message.last_contact_at) if has("last_contact_at") else None,
            LinkError.from_message(message.last_error) if has("last_error") else None,
            message.held_back_count,
            list(map(HeldBack.from_message, message.held_back)),
            message.held_back_by_peer_count,
            message.rollbacks_noticed,
            message.missing_source_count,
            message.held_back_erasure_count,
            message.unapplied_erasure_count,
        )


class PeerSettings(TypedDict, total=False):
    """None is the same as leaving one out."""

    # HOST:PORT, or "" for none. The side that has an address dials.
    address: str | None
    # "both", "send" or "receive".
    direction: str | None
    types: Iterable[str] | None
    kinds: Iterable[str] | None
    # Third instances whose writes pass: peers' names, instance IDs, or "*". Empty means none.
    send_origins: Iterable[str] | None
    receive_origins: Iterable[str] | None
    # Each is "erase", "schemas" or "sources".
    allow: Iterable[str] | None
    deny: Iterable[str] | None
    paused: bool | None
    on_demand: bool | None
    # "pinned", "authorities" or "cleartext".
    transport: str | None
    # A PEM file of the authorities to trust. It implies the transport "authorities".
    tls_ca: str | Path | None
    # Send only what concerns the entities that the peer began. It needs `types`.
    own_only: bool | None
    # With `own_only`: fields whose observations are withheld, and types or entity IDs sent as well.
    internal: Iterable[str] | None
    share: Iterable[str] | None


def add_peer(
    session: Session, name: str, public_key: bytes, **settings: Unpack[PeerSettings]
) -> Operation[Peer]:
    """Exchange writes with the instance that has this key, once it has added this one too."""
    peer = peer_pb2.Peer(name=checked_name(name), public_key=checked_public_key(public_key))
    yield from _apply(session, settings, peer)
    request = service.AddPeerRequest(space=session.space, peer=peer)
    return Peer.from_message((yield from exchange(session, _ADD, request)).peer)


def change_peer(session: Session, name: str, **settings: Unpack[PeerSettings]) -> Operation[Peer]:
    """What is left out stays as it was. A list replaces the old one, but for `allow` and `deny`."""
    request = service.UpdatePeerRequest(space=session.space)
    request.peer.name = checked_name(name)
    request.update_mask.paths[:] = yield from _apply(session, settings, request.peer)
    if not request.update_mask.paths:
        raise invalid("", "Give at least one setting to change.")
    return Peer.from_message((yield from exchange(session, _UPDATE, request)).peer)


def pause_peer(session: Session, name: str) -> Operation[Peer]:
    """Let nothing pass, whichever side dials."""
    return change_peer(session, name, paused=True)


def resume_peer(session: Session, name: str) -> Operation[Peer]:
    """Undo a pause."""
    return change_peer(session, name, paused=False)


def remove_peer(session: Session, name: str) -> Operation[None]:
    """End the link and forget its cursor. What the peer has sent stays."""
    request = service.RemovePeerRequest(space=session.space, name=checked_name(name))
    yield from exchange(session, _REMOVE, request)


def list_peers(session: Session, *, page_token: str = "") -> Operation[Page[PeerStatus]]:
    """The space's peers and how their links are doing, in order of name."""
    request = service.ListPeersRequest(space=session.space)
    return pages(
        session, _LIST, request, lambda page: map(PeerStatus.from_message, page.peers), page_token
    )


def peer_status(session: Session, name: str) -> Operation[PeerStatus]:
    """One peer, and how its link is doing."""
    request = service.ListPeersRequest(space=session.space, name=checked_name(name))
    return PeerStatus.from_message((yield from exchange(session, _LIST, request)).peers[0])


def preview_peer(
    session: Session, name: str, *, page_size: int = 0, page_token: str = ""
) -> Operation[Page[LogEntry]]:
    """The observations that the peer's grant lets it be sent, its own aside. Nothing is dialled."""
    request = service.PreviewPeerRequest(
        space=session.space, name=checked_name(name), page_size=checked_page_size(page_size)
    )
    return pages(
        session,
        _PREVIEW,
        request,
        lambda page: map(LogEntry.from_message, page.entries),
        page_token,
    )


def checked_name(name: str) -> str:
    if not checked_text(name, "name"):  # To the server, that may mean every peer.
        raise invalid("name", "Expected a peer's name.")
    return name


def _apply(session: Session, settings: PeerSettings, peer: peer_pb2.Peer) -> Operation[list[str]]:
    """Puts the settings in `peer`, and returns the names of the fields that they decide."""
    if unknown := sorted(settings.keys() - PeerSettings.__annotations__.keys()):
        raise TypeError(f"A peer has no setting {unknown[0]!r}.")
    fields = _route(settings) | _allowances(settings)
    if (direction := settings.get("direction")) is not None:
        fields["direction"] = _DIRECTIONS.number(direction, "direction")
    if (types := settings.get("types")) is not None:
        fields["entity_types"] = _some_or_all(types, "types")
    if (kinds := settings.get("kinds")) is not None:
        fields["kinds"] = [KINDS.number(kind, "kinds") for kind in _some_or_all(kinds, "kinds")]
    for field, origins in (
        ("send_origins", settings.get("send_origins")),
        ("receive_origins", settings.get("receive_origins")),
    ):
        if origins is not None:
            fields[field] = yield from _origin_ids(session, peer, origins, field)
    if (internal := settings.get("internal")) is not None:
        fields["internal_fields"] = checked_texts(internal, "internal")
    if (share := settings.get("share")) is not None:
        fields["shared"] = checked_texts(share, "share")
    for field in ("paused", "on_demand", "own_only"):
        if (flag := settings.get(field)) is not None:
            fields[field] = checked_flag(flag, field)
    peer.MergeFrom(peer_pb2.Peer(**fields))
    return list(fields)


def _route(settings: PeerSettings) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if (address := settings.get("address")) is not None:
        fields["address"] = checked_text(address, "address")
    ca_file, transport = settings.get("tls_ca"), settings.get("transport")
    if ca_file is not None or transport is not None:
        chosen = "authorities" if transport is None else transport
        fields["transport"] = _TRANSPORTS.number(chosen, "transport")
        pem = b"" if ca_file is None else certificates_in(Path(ca_file).expanduser())
        fields["tls_authorities"] = pem.decode()
    return fields


def _allowances(settings: PeerSettings) -> dict[str, Any]:
    fields: dict[str, bool] = {}
    for field, words in (("allow", settings.get("allow")), ("deny", settings.get("deny"))):
        for word in checked_texts(words or (), field):
            if word not in _ALLOWANCES:
                raise invalid(field, f"{excerpt(word)} is not one of {', '.join(_ALLOWANCES)}.")
            if fields.setdefault(f"allow_{word}", field == "allow") != (field == "allow"):
                raise invalid(field, f"{word} is both allowed and denied.")
    return fields


def _some_or_all(names: Iterable[str], field: str) -> list[str]:
    listed = list(dict.fromkeys(checked_texts(names, field)))
    if listed == [_EVERYTHING]:
        return []
    if not listed or _EVERYTHING in listed:
        raise invalid(field, 'Name at least one, or give "*" alone for all.')
    return listed


def _origin_ids(
    session: Session, peer: peer_pb2.Peer, origins: Iterable[str], field: str
) -> Operation[list[str]]:
    named = checked_texts(origins, field)
    if not named:  # The peer's own writes pass anyway, so listing it alone adds no origin.
        if peer.public_key:
            return [instance_id_of(peer.public_key)]
        return [(yield from peer_status(session, peer.name)).peer.instance_id]
    ids = []
    for origin in named:
        if origin == _EVERYTHING or _INSTANCE_ID.fullmatch(origin):
            ids.append(origin)
        elif KEY_NAME.fullmatch(origin):
            ids.append((yield from peer_status(session, origin)).peer.instance_id)
        else:
            raise invalid(field, f"{excerpt(origin)} is not a peer's name, an instance's ID or *.")
    return ids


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
