"""What an entity can be found by.

Entries derive from current state alone. A write stores the difference between an entity's
entries before and after it, so every index follows corrections, merges and deletes for free.
"""

from typing import NamedTuple

from neotoma_server.core.identity import entity_ids_by_rules
from neotoma_server.core.reducer import EntityState
from neotoma_server.core.schemas import TypeSchema

# Keyed by the entity ID that a satisfied identity rule would give.
IDENTIFIERS = "identifier"


class Entry(NamedTuple):
    index_name: str
    key: str
    detail: str = ""


def identifiers_of(state: EntityState, schema: TypeSchema) -> list[str]:
    return list(entity_ids_by_rules(schema.entity_type, schema.identity_rules, state.scalar))


def entries_of(state: EntityState, schema: TypeSchema) -> set[Entry]:
    """The entries of as much of the state as is at hand."""
    return {Entry(IDENTIFIERS, identifier) for identifier in identifiers_of(state, schema)}


def indexes_alike(schema: TypeSchema, other: TypeSchema) -> bool:
    return set(schema.identity_rules) == set(other.identity_rules)
