"""Which events a stream receives, and how much of each its caller may see."""

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.event_pb2 import Event, Scope
from neotoma.v1.observation_pb2 import (
    OBSERVATION_KIND_ERASE,
    ObservationKind,
)
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.kinds import CATALOG_KINDS, DELETION_KINDS, MERGE_KINDS, REVERT_KINDS
from neotoma_server.core.limits import MAX_SCOPE_ENTRIES
from neotoma_server.core.names import check_entity_type, is_entity_id, type_of

_EVERY_TOPIC = "*"


def check_scope(scope: Scope) -> None:
    if len(scope.entity_types) + len(scope.entity_ids) + len(scope.kinds) > MAX_SCOPE_ENTRIES:
        raise Refusal(
            reasons.ERROR_REASON_LIMIT_EXCEEDED,
            f"A scope may name at most {MAX_SCOPE_ENTRIES} types, entities and kinds.",
        )
    for entity_type in scope.entity_types:
        check_entity_type(entity_type)
    for entity_id in scope.entity_ids:
        if not is_entity_id(entity_id):
            message = f"{quoted(entity_id)} is not an entity ID."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
    if not all(kind and kind in ObservationKind.values() for kind in scope.kinds):
        message = "The scope names a kind that this server does not know."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)


def _is_of_a_schema(event: Event) -> bool:
    return event.kind in CATALOG_KINDS and not event.entity_id


def topics_of(event: Event) -> tuple[str, ...]:
    """A stream can match the event only if it has one of these topics."""
    if _is_of_a_schema(event):
        return _EVERY_TOPIC, event.entity_type, f"schema {event.entity_type}"
    return _EVERY_TOPIC, event.entity_type, f"entity {event.entity_id}"


class Selection:
    """A scope, narrowed to what its caller may read."""

    def __init__(self, scope: Scope, caller: Caller) -> None:
        check_scope(scope)
        self._kinds = frozenset(scope.kinds)
        self._readable = caller.readable_types()
        self._caller = caller
        self._is_narrow = bool(scope.entity_types or scope.entity_ids)
        self.topics = frozenset(scope.entity_types).union(
            (f"entity {entity_id}" for entity_id in scope.entity_ids),
            (f"schema {type_of(entity_id)}" for entity_id in scope.entity_ids),
        ) or frozenset([_EVERY_TOPIC])

    def shown(self, events: list[Event]) -> list[Event]:
        """Matching events, as the caller may see them."""
        return list(map(self._for_guest, events)) if self._caller.is_guest else events

    def _for_guest(self, event: Event) -> Event:
        visible = self._caller.visible_fields(event.entity_type)
        return Event(
            cursor=event.cursor,
            position=event.position,
            kind=event.kind,
            entity_type=event.entity_type,
            entity_id=event.entity_id,
            created=event.created,
            vanished=event.vanished,
            fields_changed=[name for name in event.fields_changed if name in (visible or [name])],
            recorded_at=event.recorded_at,
        )

    def _shows_to_guest(self, event: Event) -> bool:
        if not event.entity_id or event.link_kind:
            return False
        comes_or_goes = event.created or event.kind in (
            *DELETION_KINDS,
            *MERGE_KINDS,
            *REVERT_KINDS,
            OBSERVATION_KIND_ERASE,
        )
        return comes_or_goes or bool(self._for_guest(event).fields_changed)

    def matches(self, event: Event) -> bool:
        if event.reverted or (self._kinds and event.kind not in self._kinds):
            return False
        if self._caller.is_guest and not self._shows_to_guest(event):
            return False
        if self._readable is not None and not self._readable.issuperset(
            filter(None, (event.entity_type, type_of(event.other_entity_id)))
        ):
            return False
        if not self._is_narrow:
            return True
        if _is_of_a_schema(event) and not (event.entities_changed or self._kinds):
            return False
        return not self.topics.isdisjoint(topics_of(event))
