"""Creates and deletes subscriptions: names for scopes."""

from google.protobuf.json_format import MessageToDict

from neotoma.keys import KEY_NAME, KEY_NAME_RULE
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import event_service_pb2 as pb
from neotoma.v1.event_pb2 import Scope
from neotoma_server.access.grants import Caller
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.limits import MAX_SUBSCRIPTIONS
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance
from neotoma_server.signals.scope import check_scope
from neotoma_server.store import log, settings, subscriptions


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
