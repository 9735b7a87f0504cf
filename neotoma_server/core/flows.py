"""What a peer's grant lets pass, in each direction."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

from neotoma._protocol.signing import instance_id_of
from neotoma.v1.observation_pb2 import (
    OBSERVATION_KIND_ERASE,
    OBSERVATION_KIND_SCHEMA,
)
from neotoma.v1.peer_pb2 import PEER_DIRECTION_RECEIVE, PEER_DIRECTION_SEND, Peer
from neotoma_server.core.conversations import CONVERSATION, MESSAGE, PARTICIPANT
from neotoma_server.core.kinds import KINDS, Kind, name_of
from neotoma_server.core.names import EVERYTHING, type_of


@dataclass(frozen=True)
class Flow:
    is_open: bool
    # None means all.
    entity_types: frozenset[str] | None
    origins: frozenset[str] | None
    # These are not listed the other way round, so that a new kind does not change every scope.
    barred_kinds: frozenset[Kind]
    with_sources: bool
    # Under `own_only`: the internal fields, and what is shared.
    own_terms: tuple[tuple[str, ...], ...] = ()

    def allows_origin(self, origin: str) -> bool:
        return self.origins is None or origin in self.origins

    def allows_type(self, entity_type: str) -> bool:
        return self.entity_types is None or entity_type in self.entity_types

    def lack(self, entity_types: Collection[str], kind: Kind, to_entity_id: str) -> str:
        """What the grant lacks for such an observation to pass; empty if nothing."""
        for entity_type in entity_types:
            if not self.allows_type(entity_type):
                return f"the type {entity_type}"
        if to_entity_id and not self.allows_type(type_of(to_entity_id)):
            return f"the type {type_of(to_entity_id)}"
        if kind in self.barred_kinds:
            return f"the kind {name_of(kind)}"
        return ""

    @cached_property
    def scope(self) -> bytes:
        """Changes whenever what may pass does."""
        sets = (self.entity_types, self.origins, self.barred_kinds)
        described = [None if members is None else sorted(members) for members in sets]
        return sha256(repr((described, self.with_sources, *self.own_terms)).encode()).digest()[:16]


@dataclass(frozen=True)
class PeerGrant:
    peer: Peer
    peer_id: str
    outgoing: Flow
    incoming: Flow

    def may_get_part_of(self, entity_ids: Collection[str]) -> bool:
        """Of one write on these. It judges by the grant alone, and reads nothing."""
        granted = [each for each in entity_ids if self.outgoing.allows_type(type_of(each))]
        if not (granted and self.outgoing.is_open):
            return False
        go_together = {CONVERSATION, MESSAGE, PARTICIPANT, *self.peer.shared}
        apart = [each for each in granted if go_together.isdisjoint([each, type_of(each)])]
        return len(granted) < len(entity_ids) or (self.peer.own_only and len(apart) > 1)


def grant_of(peer: Peer, own_id: str) -> PeerGrant:
    peer_id, is_limited = instance_id_of(peer.public_key), bool(peer.entity_types)
    entity_types = frozenset(peer.entity_types) or None
    every_kind = frozenset(KINDS)
    barred = every_kind - {*(peer.kinds or every_kind), OBSERVATION_KIND_ERASE}
    barred_in = set(barred) if peer.allow_erase else {*barred, OBSERVATION_KIND_ERASE}
    if is_limited and not peer.allow_schemas:
        barred_in.add(OBSERVATION_KIND_SCHEMA)

    def origins(third: set[str]) -> frozenset[str] | None:
        if EVERYTHING in third or not (third or is_limited):
            return None
        return frozenset({own_id, peer_id, *third})

    outgoing = Flow(
        peer.direction != PEER_DIRECTION_RECEIVE,
        entity_types,
        origins(set(peer.send_origins)),
        barred,
        with_sources=peer.allow_sources or not is_limited,
        own_terms=(tuple(peer.internal_fields), tuple(peer.shared)) if peer.own_only else (),
    )
    incoming = Flow(
        peer.direction != PEER_DIRECTION_SEND,
        entity_types,
        origins(set(peer.receive_origins)),
        frozenset(barred_in),
        with_sources=True,
    )
    return PeerGrant(peer, peer_id, outgoing, incoming)
