"""Which events a stream receives.

Creates and deletes subscriptions: names for scopes.
"""

from google.protobuf.json_format import MessageToDict

from neotoma.keys import KEY_NAME, KEY_NAME_RULE
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import event_service_pb2 as pb
from neotoma.v1.event_pb2 import Event, Scope
from neotoma.v1.observation_pb2 import (
    OBSERVATION_KIND_ERASE,
    OBSERVATION_KIND_SCHEMA,
    ObservationKind,
)
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.kinds import DELETION_KINDS, MERGE_KINDS
from neotoma_server.core.limits import MAX_SCOPE_ENTRIES, MAX_SUBSCRIPTIONS
from neotoma_server.core.names import check_entity_type, is_entity_id, type_of
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance
from neotoma_server.store import log, settings
from neotoma_server.store import settings as subscriptions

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


def topics_of(event: Event) -> tuple[str, ...]:
    """A stream can match the event only if it has one of these topics."""
    if event.kind == OBSERVATION_KIND_SCHEMA:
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
            fields_changed=[name for name in event.fields_changed if name in (visible or [name])],
            recorded_at=event.recorded_at,
        )

    def _shows_to_guest(self, event: Event) -> bool:
        if not event.entity_id or event.link_kind:
            return False
        comes_or_goes = event.created or event.kind in (
            *DELETION_KINDS,
            *MERGE_KINDS,
            OBSERVATION_KIND_ERASE,
        )
        return comes_or_goes or bool(self._for_guest(event).fields_changed)

    def matches(self, event: Event) -> bool:
        if self._kinds and event.kind not in self._kinds:
            return False
        if self._caller.is_guest and not self._shows_to_guest(event):
            return False
        if self._readable is not None and not self._readable.issuperset(
            filter(None, (event.entity_type, type_of(event.other_entity_id)))
        ):
            return False
        if not self._is_narrow:
            return True
        if event.kind == OBSERVATION_KIND_SCHEMA and not (event.entities_changed or self._kinds):
            return False
        return not self.topics.isdisjoint(topics_of(event))


def subscription_not_found(name: str) -> Refusal:
    return Refusal(
        reasons.ERROR_REASON_SUBSCRIPTION_NOT_FOUND, f"There is no subscription {quoted(name)}."
    )


def create_subscription(
    instance: Instance, caller: Caller, request: pb.CreateSubscriptionRequest
) -> pb.Subscription:
    name, space = request.name, caller.space
    if not KEY_NAME.fullmatch(name):
        message = f"A subscription's name is {KEY_NAME_RULE}."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
    check_scope(request.scope)
    scope = Scope(
        entity_types=sorted(set(request.scope.entity_types)),
        entity_ids=sorted(set(request.scope.entity_ids)),
        kinds=sorted(set(request.scope.kinds)),
    )
    with instance.database.writing() as connection:
        settings.lock(connection)
        if existing := subscriptions.named(connection, space, name):
            if existing.scope == scope:
                return existing
            message = f"There is a subscription {name} with another scope. Delete it first."
            raise Refusal(reasons.ERROR_REASON_ALREADY_EXISTS, message)
        if subscriptions.count(connection, space) >= MAX_SUBSCRIPTIONS:
            message = f"A space may have at most {MAX_SUBSCRIPTIONS} subscriptions."
            raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
        cursors = instance.cursors(space)
        start = cursors.beginning if request.from_beginning else log.read_head(connection, space)
        created = pb.Subscription(
            name=name,
            scope=scope,
            start_cursor=cursors.encode(start.position, start.chain),
            created_by=caller.name,
            created_at=timestamp(instance.clock.now_us()),
        )
        subscriptions.add(connection, space, created, start.position)
        settings.record_change(
            connection,
            space,
            caller.name,
            "subscription created",
            name,
            **MessageToDict(scope, preserving_proto_field_name=True),
        )
        connection.commit()
    return created


def delete_subscription(
    instance: Instance, caller: Caller, request: pb.DeleteSubscriptionRequest
) -> None:
    name, space = request.name, caller.space
    with instance.database.writing() as connection:
        settings.lock(connection)
        existing = KEY_NAME.fullmatch(name) and subscriptions.named(connection, space, name)
        if not existing:
            raise subscription_not_found(name)
        if existing.created_by != caller.name and not caller.is_admin:
            message = f"Only its creator or an admin may delete the subscription {name}."
            raise Refusal(reasons.ERROR_REASON_NOT_GRANTED, message)
        subscriptions.remove(connection, space, name)
        settings.record_change(connection, space, caller.name, "subscription deleted", name)
        connection.commit()
