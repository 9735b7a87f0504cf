"""Reduces an entity from its whole history, for when one more step will not do."""

from collections.abc import Iterable

from neotoma_server.core.records import Record
from neotoma_server.core.reducer import EntityState, apply_claims, assertions_of
from neotoma_server.core.schemas import TypeSchema


def replay(records: Iterable[Record], schema: TypeSchema) -> EntityState:
    state = EntityState()
    seen: set[str] = set()
    for record in records:
        not_arrived = [named for named in record.observation.supersedes if named not in seen]
        apply_claims(state, record, assertions_of(record.observation, schema), schema, not_arrived)
        seen.add(record.observation_id)
    return state
