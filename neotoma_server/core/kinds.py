"""What each kind of observation is. Whatever differs by kind starts from this table.

A kind is one field of `Observation.statement`, with the value of `ObservationKind` that has its
name. Importing this module fails if the protos hold one that the table lacks.
"""

from collections.abc import Collection
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from neotoma.v1 import access_pb2 as actions
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE, Observation, ObservationKind
from neotoma_server.core.names import EVERYTHING

Kind: TypeAlias = ObservationKind.ValueType


class Family(Enum):
    """Kinds that say and unsay the same thing, and so are reduced and replayed alike."""

    # Folded into the entity's fields, one at a time.
    CLAIM = auto()
    # The latest on each observation decides whether a replay takes that in.
    RETRACTION = auto()
    # The latest between two entities decides. Links are kept beside an entity's state.
    LINK = auto()
    # The latest on each entity decides whose histories a replay takes together.
    MERGE = auto()
    # The survivor's own latest decides.
    DELETION = auto()
    # Folded into the catalog, which says how fields reduce.
    SCHEMA = auto()
    # Destroys bodies, which a replay then never meets.
    ERASURE = auto()
    # Folded into the catalog, which says which observations a replay leaves out.
    REVERT = auto()


class Definition(NamedTuple):
    family: Family
    # The grant that a writer needs, on the observation's type.
    action: actions.Action.ValueType
    # The field of the statement that names the other entity, observation or source it is about.
    target: str = ""
    # Only these may hold free text. The others hold the log's structure, and are kept for ever.
    is_erasable: bool = False
    # It can change any number of entities, so its write shares no transaction.
    goes_alone: bool = False
    is_revertible: bool = True


_OVER_THE_LOG = {"goes_alone": True, "is_revertible": False}
_BY_STATEMENT = {
    "facts": Definition(Family.CLAIM, actions.ACTION_WRITE, is_erasable=True),
    "correction": Definition(Family.CLAIM, actions.ACTION_CORRECT, is_erasable=True),
    "retract": Definition(Family.RETRACTION, actions.ACTION_CORRECT, "observation_id"),
    "reinstate": Definition(Family.RETRACTION, actions.ACTION_CORRECT, "observation_id"),
    "link": Definition(Family.LINK, actions.ACTION_LINK, "to_entity_id", is_erasable=True),
    "unlink": Definition(Family.LINK, actions.ACTION_LINK, "to_entity_id"),
    "merge": Definition(Family.MERGE, actions.ACTION_MERGE, "into_entity_id"),
    "unmerge": Definition(Family.MERGE, actions.ACTION_MERGE),
    "delete": Definition(Family.DELETION, actions.ACTION_DELETE),
    "restore": Definition(Family.DELETION, actions.ACTION_DELETE),
    "schema": Definition(Family.SCHEMA, actions.ACTION_SCHEMA, goes_alone=True),
    "erase": Definition(Family.ERASURE, actions.ACTION_ERASE, "source_id", **_OVER_THE_LOG),
    "revert": Definition(Family.REVERT, actions.ACTION_REVERT, "", **_OVER_THE_LOG),
    "unrevert": Definition(Family.REVERT, actions.ACTION_REVERT, "revert_id", **_OVER_THE_LOG),
}

_KIND_OF_STATEMENT = {
    statement.name: ObservationKind.Value(f"OBSERVATION_KIND_{statement.name.upper()}")
    for statement in Observation.DESCRIPTOR.oneofs_by_name["statement"].fields
}
KINDS = {kind: _BY_STATEMENT[statement] for statement, kind in _KIND_OF_STATEMENT.items()}
_TARGETS = {
    kind: attrgetter(f"{statement}.{KINDS[kind].target}")
    for statement, kind in _KIND_OF_STATEMENT.items()
    if KINDS[kind].target
}


def _kinds_of(family: Family) -> tuple[Kind, ...]:
    return tuple(kind for kind, definition in KINDS.items() if definition.family is family)


CLAIM_KINDS = _kinds_of(Family.CLAIM)
RETRACTION_KINDS = _kinds_of(Family.RETRACTION)
LINK_KINDS = _kinds_of(Family.LINK)
MERGE_KINDS = _kinds_of(Family.MERGE)
DELETION_KINDS = _kinds_of(Family.DELETION)
REVERT_KINDS = _kinds_of(Family.REVERT)
CATALOG_KINDS = (*_kinds_of(Family.SCHEMA), *REVERT_KINDS)
ERASABLE_KINDS = tuple(kind for kind, definition in KINDS.items() if definition.is_erasable)
NOT_ERASABLE = (
    "Only facts, corrections and links can be erased. The other kinds hold no text, and the reason "
    "for one is a source, which `erase --source` takes."
)


def kind_of(observation: Observation) -> Kind:
    return _KIND_OF_STATEMENT[observation.WhichOneof("statement") or ""]


def definition_of(observation: Observation) -> Definition | None:
    """None for an observation that says nothing, which is never stored."""
    statement = observation.WhichOneof("statement")
    return _BY_STATEMENT[statement] if statement else None


def types_of(observation: Observation) -> Collection[str]:
    """The types that a grant must cover. A revert that is not confined reaches every type."""
    if observation.HasField("revert") or observation.HasField("unrevert"):
        return observation.revert.entity_types or observation.unrevert.entity_types or [EVERYTHING]
    return [observation.entity_type]


def name_of(kind: Kind) -> str:
    return ObservationKind.Name(kind).removeprefix("OBSERVATION_KIND_").lower()


def target_of(kind: Kind, observation: Observation) -> str:
    """Empty if the statement names none. An erasure names a source or an observation."""
    if kind == OBSERVATION_KIND_ERASE and observation.erase.observation_id:
        return observation.erase.observation_id
    return _TARGETS[kind](observation) if kind in _TARGETS else ""


def empty_observation(kind: Kind) -> Observation:
    observation = Observation()
    getattr(observation, name_of(kind)).SetInParent()
    return observation
