"""Changes to peers and their grants."""

import re
from contextlib import suppress

from cryptography import x509

from neotoma._protocol.keys import KEY_NAME, KEY_NAME_RULE
from neotoma._protocol.signing import instance_id_of
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import peer_service_pb2 as pb
from neotoma.v1.observation_pb2 import ObservationKind
from neotoma.v1.peer_pb2 import PEER_TRANSPORT_AUTHORITIES, Peer, PeerDirection, PeerTransport
from neotoma_server.access.grants import Caller
from neotoma_server.access.settings import changing, check_understood, is_public_key
from neotoma_server.core import limits
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.names import (
    EVERYTHING,
    check_entity_type,
    check_name,
    is_entity_id,
    type_of,
)
from neotoma_server.instance import Instance
from neotoma_server.store import log, peers, settings

_INVALID = reasons.ERROR_REASON_INVALID_REQUEST
_LABEL = "[A-Za-z0-9_][A-Za-z0-9_-]{0,62}"
_HOST = rf"{_LABEL}(?:\.{_LABEL}){{0,20}}\.?|\[[0-9A-Fa-f:.]{{2,45}}\]"
_ADDRESS = re.compile(rf"({_HOST}):([0-9]{{1,5}})")
_INSTANCE_ID = re.compile(r"[0-9a-f]{32}")
_LISTS = ("entity_types", "kinds", "send_origins", "receive_origins", "internal_fields", "shared")


def add_peer(instance: Instance, caller: Caller, request: pb.AddPeerRequest) -> pb.AddPeerResponse:
    check_understood(request)
    peer, space = _checked(request.peer, Peer(), caller), caller.space
    if peer.public_key == instance.key.public_key:
        raise Refusal(_INVALID, "That is this instance's own key. Give the other instance's.")
    with changing(instance, caller, between_writes=True) as (connection, current):
        others = [grant.peer for (home, _), grant in current.peers.items() if home == space]
        if peer in others:
            return pb.AddPeerResponse(peer=peer)
        for other in others:
            if peer.name == other.name or peer.public_key == other.public_key:
                message = f"The peer {other.name} has that name or key. Change it, or remove it."
                raise Refusal(reasons.ERROR_REASON_ALREADY_EXISTS, message)
        if len(others) >= limits.MAX_PEERS:
            message = f"A space may have at most {limits.MAX_PEERS} peers."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
        position = log.read_head(connection, space).position
        peers.add(connection, space, instance_id_of(peer.public_key), position)
        settings.define(connection, space, peer.name, peer, caller.name, "peer added")
    return pb.AddPeerResponse(peer=peer)


def update_peer(
    instance: Instance, caller: Caller, request: pb.UpdatePeerRequest
) -> pb.UpdatePeerResponse:
    check_understood(request)
    mask, name = request.update_mask, request.peer.name
    changeable = set(Peer.DESCRIPTOR.fields_by_name) - {"name", "public_key"}
    if not mask.paths or not changeable.issuperset(mask.paths):
        message = "update_mask must list fields of the peer, other than its name and its key."
        raise Refusal(_INVALID, message)
    with changing(instance, caller) as (connection, current):
        before, peer = current.peer_named(name, caller.space).peer, Peer()
        peer.CopyFrom(before)
        mask.MergeMessage(request.peer, peer, replace_repeated_field=True)
        change = "peer changed"
        if list(mask.paths) == ["paused"]:
            change = "peer paused" if peer.paused else "peer resumed"
        peer = _checked(peer, before, caller)
        settings.define(connection, caller.space, name, peer, caller.name, change)
    return pb.UpdatePeerResponse(peer=peer)


def remove_peer(
    instance: Instance, caller: Caller, request: pb.RemovePeerRequest
) -> pb.RemovePeerResponse:
    # No batch of its is half taken.
    with changing(instance, caller, between_writes=True) as (connection, current):
        grant = current.peer_named(request.name, caller.space)
        peers.remove(connection, caller.space, grant.peer_id)
        settings.undefine(connection, caller.space, request.name, Peer, caller.name, "peer removed")
    return pb.RemovePeerResponse()


def _checked(peer: Peer, before: Peer, caller: Caller) -> Peer:
    """With its lists in order."""
    if not KEY_NAME.fullmatch(peer.name):
        raise Refusal(_INVALID, f"A peer's name is {KEY_NAME_RULE}.")
    if not is_public_key(peer.public_key):
        message = "The public key is not an Ed25519 key. `neotoma info` on the peer prints it."
        raise Refusal(_INVALID, message)
    for name in _LISTS:
        members = getattr(peer, name)
        if len(members) > limits.MAX_SCOPE_ENTRIES:
            message = f"{name} may have at most {limits.MAX_SCOPE_ENTRIES} entries."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
        members[:] = sorted(set(members))
    for entity_type in peer.entity_types:
        check_entity_type(entity_type)
    for origin in {*peer.send_origins, *peer.receive_origins} - {EVERYTHING}:
        if not _INSTANCE_ID.fullmatch(origin):
            raise Refusal(_INVALID, f"An origin is an instance's ID or '*', not {quoted(origin)}.")
    if not (
        set(peer.kinds) <= set(ObservationKind.values()[1:])
        and peer.direction in PeerDirection.values()
        and peer.transport in PeerTransport.values()
    ):
        raise Refusal(_INVALID, "This server does not know that kind, direction or transport.")
    _check_own_terms(peer)
    _check_route(peer, before, caller)
    return peer


def _check_own_terms(peer: Peer) -> None:
    if peer.own_only and not peer.entity_types:
        raise Refusal(_INVALID, "A peer that gets only its own must be limited by type too.")
    if (peer.internal_fields or peer.shared) and not peer.own_only:
        message = "Internal fields and sharing apply only to a peer that gets only its own."
        raise Refusal(_INVALID, message)
    for name in peer.internal_fields:
        check_name(name, "An internal field's name")
    for shared in peer.shared:
        if (type_of(shared) if is_entity_id(shared) else shared) not in peer.entity_types:
            message = f"{quoted(shared)} is not one of the peer's types, or the whole ID of one."
            raise Refusal(_INVALID, message)


def _check_route(peer: Peer, before: Peer, caller: Caller) -> None:
    if peer.address:
        found = _ADDRESS.fullmatch(peer.address)
        if not found or not 0 < int(found[2]) <= 65535:
            raise Refusal(_INVALID, f"An address is HOST:PORT, not {quoted(peer.address)}.")
        # Dialling reaches into the server's network, which one space's admin does not own.
        if peer.address != before.address and not caller.is_operator:
            message = "Only an admin of every space may give a peer an address."
            raise Refusal(reasons.ERROR_REASON_NOT_GRANTED, message)
    if peer.tls_authorities:
        if peer.transport != PEER_TRANSPORT_AUTHORITIES:
            raise Refusal(_INVALID, "tls_authorities needs the transport `authorities`.")
        if not _is_pem(peer.tls_authorities):
            raise Refusal(_INVALID, "tls_authorities must be PEM certificates, 64 KiB at most.")


def _is_pem(text: str) -> bool:
    if len(text) <= limits.MAX_AUTHORITIES_BYTES and "PRIVATE KEY" not in text:
        with suppress(ValueError):
            return bool(x509.load_pem_x509_certificates(text.encode()))
    return False
