"""Sequences: types whose entities follow one another, such as the turns of a conversation.

An answer often has none of its question's words, which are in the turn before it. So each member
gains a share of its neighbours' scores, and the members of a speaker whom the query names count for
more. A type's scores are then scaled back until its best is what it was, so that this reorders a
type's members without lifting them over other types.

The keyword index keeps each member's *place*: a hash of its group, and its order as a number.
Neighbours are found by sorting those, so a new member changes nothing that is stored of the others.

Where a group is an entity, such as a document, its parts are not found while it is deleted.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from neotoma.v1 import schema_pb2
from neotoma.v1.entity_service_pb2 import OPERATOR_EQUAL, Filter
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.claims import Register
from neotoma_server.core.filters import conditions_of
from neotoma_server.core.names import type_of
from neotoma_server.core.schemas import Catalog, TypeSchema
from neotoma_server.core.values import NULL, comparable, microseconds, number_of
from neotoma_server.store import Connection, queries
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


def group_and_order(
    connection: Connection, space: str, stored: StoredEntity, sequence: schema_pb2.Sequence
) -> tuple[Value | None, Value | None]:
    names = sequence.group_field, sequence.order_field
    cells: Mapping[str, object] = stored.state.fields
    if stored.is_spilled and any(names):
        heads = CellReader(connection, space, stored.entity_id).heads(names)
        cells = {name: unpack_cell(packed) for (name, _), packed in heads}
    group, order = (
        Value.FromString(cell.winner.value)
        if isinstance(cell, Register) and cell.winner.value != NULL
        else None
        for cell in map(cells.get, names)
    )
    return group, order


def place_of(sequence: schema_pb2.Sequence, group: Value | None, order: Value | None) -> Place:
    """An entity that lacks its group or its order has no neighbours."""
    number = None if order is None else _order_of(order)
    if sequence.stand_alone or number is None or (sequence.group_field and group is None):
        return NO_PLACE
    name = "" if group is None else comparable(group)
    return int.from_bytes(sha256(name.encode()).digest()[:8]) or 1, number


def whole_type(schema: TypeSchema) -> str:
    """The type of which this one's entities are parts, as passages are of a document; or ""."""
    return schema.reference_types.get(schema.message.sequence.group_field, "")


def part_ids(connection: Connection, space: str, catalog: Catalog, whole_id: str) -> Iterator[str]:
    for entity_type, schema in catalog.recorded.items():
        if whole_type(schema) == type_of(whole_id):
            filter = Filter(field=schema.message.sequence.group_field, operator=OPERATOR_EQUAL)
            filter.values.add(reference=whole_id)
            conditions = conditions_of([filter], schema)
            selection = queries.Selection(
                space,
                [entity_type],
                schema,
                conditions,
                only_conflicted=False,
                include_deleted=False,
            )
            yield from queries.matching_ids(connection, selection)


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
    orders = places["order"]
    members = members[np.lexsort((orders[members], groups[members]))]
    earlier, later = members[:-1], members[1:]
    if ((groups[earlier] == groups[later]) & (orders[earlier] == orders[later])).any():
        # By ID at last, so that the order does not depend on how the index is divided.
        digests = np.concatenate([segment.roster.digests for segment in segments])[members]
        members = members[np.lexsort((digests, orders[members], groups[members]))]

    gained = np.zeros(len(own))
    for distance, share in _SHARES.items():
        givers, takers = members[: -abs(distance)], members[abs(distance) :]
        if distance < 0:
            givers, takers = takers, givers
        gained[takers] += share * own[givers] * (groups[givers] == groups[takers])
    return gained
