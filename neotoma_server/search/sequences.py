"""Sequences: types whose entities follow one another, such as the turns of a conversation.

An answer often has none of its question's words, which are in the turn before it. So each member
gains a share of its neighbours' scores, and the members of a speaker whom the query names count for
more. A type's scores are then scaled back until its best is what it was, so that this reorders a
type's members without lifting them over other types.

The keyword index keeps each member's *place*: a hash of its group, and its order as a number.
Neighbours are found by sorting those, so a new member changes nothing that is stored of the others.
"""

from collections.abc import Iterator, Sequence
from datetime import date
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from neotoma.v1 import schema_pb2
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.claims import Register
from neotoma_server.core.values import NULL, comparable, microseconds, number_of
from neotoma_server.store import Connection
from neotoma_server.store.entities import CellReader, StoredEntity
from neotoma_server.store.packing import unpack_cell
from neotoma_server.store.segments import NO_PLACE, Mask, Place, Searched

Scores = NDArray[np.float64]

# The share of its score that a member gives to the one that many places later.
_SHARES = {1: 0.5, 2: 0.25, -1: 0.25, -2: 0.25}
_NAMED_SPEAKER_FACTOR = 1.5
# Only the groups of a type's best members are sorted, which bounds the cost of a common word.
_BEST_MEMBERS = 1000
_GROUP_BUCKETS = 2**16
_DAY_US = 86_400_000_000


def place_of(
    connection: Connection, space: str, stored: StoredEntity, sequence: schema_pb2.Sequence
) -> Place:
    """An entity that lacks its group or its order has no neighbours."""
    names = list(filter(None, (sequence.group_field, sequence.order_field)))
    values = dict(_scalars(connection, space, stored, names))
    if len(values) < len(set(names)) or (order := _order_of(values[names[-1]])) is None:
        return NO_PLACE
    group = comparable(values[sequence.group_field]) if sequence.group_field else ""
    return int.from_bytes(sha256(group.encode()).digest()[:8]) or 1, order


def _scalars(
    connection: Connection, space: str, stored: StoredEntity, names: list[str]
) -> Iterator[tuple[str, Value]]:
    cells: dict[str, object] = {name: stored.state.fields.get(name) for name in names}
    if stored.is_spilled:
        heads = CellReader(connection, space, stored.entity_id).heads(names)
        cells = {name: unpack_cell(packed) for (name, _), packed in heads}
    for name, cell in cells.items():
        if isinstance(cell, Register) and cell.winner.value != NULL:
            yield name, Value.FromString(cell.winner.value)


def _order_of(value: Value) -> float | None:
    match value.WhichOneof("kind"):
        case "integer" | "double" | "decimal":
            return float(number_of(value))
        case "timestamp":
            return microseconds(value.timestamp)
        case "date":
            return (date.fromisoformat(value.date) - date(1970, 1, 1)).days * _DAY_US
    return None


def in_context(
    segments: Sequence[Searched], scores: Sequence[Scores], named: Sequence[Mask], spreads: bool
) -> list[Scores]:
    """The scores of one type's segments. `named` marks the members of the query's speakers."""
    live = np.concatenate([segment.live for segment in segments])
    own = np.concatenate(scores) * live
    if not own.any():
        return list(scores)
    total = own + _from_neighbours(segments, own, live) if spreads else own.copy()
    total[np.concatenate(named)] *= _NAMED_SPEAKER_FACTOR
    total *= own.max() / total.max()
    return np.split(total, np.cumsum([len(each) for each in scores[:-1]], dtype=np.intp))


def _from_neighbours(segments: Sequence[Searched], own: Scores, live: Mask) -> Scores:
    places = np.concatenate([segment.roster.places_or_none() for segment in segments])
    groups = places["group"]
    lowest = np.sort(own[own > 0])[-_BEST_MEMBERS:][0]
    buckets = (groups % _GROUP_BUCKETS).astype(np.intp)
    is_wanted = np.zeros(_GROUP_BUCKETS, bool)
    is_wanted[buckets[own >= lowest]] = True
    members = (is_wanted[buckets] & live & (groups != 0)).nonzero()[0]
    # By ID at last, so that the order does not depend on how the index is divided.
    digests = np.concatenate([segment.roster.digests for segment in segments])[members]
    members = members[np.lexsort((digests, places["order"][members], groups[members]))]

    gained = np.zeros(len(own))
    for distance, share in _SHARES.items():
        givers, takers = members[: -abs(distance)], members[abs(distance) :]
        if distance < 0:
            givers, takers = takers, givers
        gained[takers] += share * own[givers] * (groups[givers] == groups[takers])
    return gained
