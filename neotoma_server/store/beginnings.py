"""Which origin began an entity, or made an observation. An erasure leaves both known."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, func, select

from neotoma.v1.observation_pb2 import OBSERVATION_KIND_FACTS
from neotoma_server.core.records import Record
from neotoma_server.store import log
from neotoma_server.store.bounded import chunks
from neotoma_server.store.log import HAS_BODY, OBSERVATIONS_WITH_WRITES
from neotoma_server.store.tables import CLAIMS_NOTHING, HAS_TARGET, IS_ERASURE, observations, writes


class Trace(NamedTuple):
    """What is left of any observation."""

    position: int
    entity_id: str
    origin: str
    # None once it is erased.
    record: Record | None


_IN_SPACE = observations.c.space == bindparam("space")
_OF_THE_ENTITY = observations.c.entity_id == bindparam("entity_id")
_TRACES = (
    select(observations.c.position, observations.c.entity_id, writes.c.origin, HAS_BODY)
    .select_from(OBSERVATIONS_WITH_WRITES)
    .where(_IN_SPACE)
)
_WHOLE_ERASURES = select(func.max(observations.c.position)).where(
    _IN_SPACE, _OF_THE_ENTITY, CLAIMS_NOTHING, IS_ERASURE, observations.c.target.is_(None)
)
_FIRST_FACTS = (
    _TRACES.where(
        _OF_THE_ENTITY,
        observations.c.kind == OBSERVATION_KIND_FACTS,
        observations.c.position > bindparam("after"),
    )
    .order_by(observations.c.position)
    .limit(1)
)


def beginning(connection: Connection, space: str, entity_id: str) -> Trace | None:
    """Its first facts, or the first since it was last erased."""
    named = {"space": space, "entity_id": entity_id}
    erased_at = connection.scalar(_WHOLE_ERASURES, named)
    again = erased_at and _first(connection, space, _FIRST_FACTS.params(named, after=erased_at))
    return again or _first(connection, space, _FIRST_FACTS.params(named, after=0))


def trace_of(connection: Connection, space: str, observation_id: str) -> Trace | None:
    query = _TRACES.where(observations.c.observation_id == bytes.fromhex(observation_id))
    return _first(connection, space, query.params(space=space))


def _first(connection: Connection, space: str, query: Select[int, str, str, bool]) -> Trace | None:
    for position, entity_id, origin, has_body in connection.execute(query).all():
        record = next(log.records_at(connection, space, [position])) if has_body else None
        return Trace(position, entity_id, origin, record)
    return None


def named_by_origin(
    connection: Connection, space: str, entity_ids: Collection[str], origin: str
) -> set[str]:
    """Those on which, or towards which, that origin has written."""

    def among(column: ColumnElement[str], *conditions: ColumnElement[bool]) -> set[str]:
        query = select(column).distinct().select_from(OBSERVATIONS_WITH_WRITES)
        query = query.where(observations.c.space == space, writes.c.origin == origin, *conditions)
        return {
            entity_id
            for chunk in chunks(entity_ids)
            for entity_id in connection.scalars(query.where(column.in_(chunk)))
        }

    return among(observations.c.entity_id) | among(observations.c.target, HAS_TARGET)
