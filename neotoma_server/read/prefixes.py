"""Completes an ID of which only the start was typed.

Only what the caller may read counts, so a prefix is never ambiguous on account of something hidden.
"""

from neotoma._protocol.prefixes import MAX_ID_CANDIDATES, MIN_PREFIX_DIGITS, split_prefix
from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.read.view import View
from neotoma_server.store import entities, prefixes, sources

_LIMIT = MAX_ID_CANDIDATES + 1


def complete_id(view: View, request: pb.CompleteIdRequest) -> pb.CompleteIdResponse:
    kind = pb.IdKind.DESCRIPTOR.values_by_number.get(request.kind) if request.kind else None
    if kind is None:
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "Say which kind of ID it is.")
    parts = split_prefix(request.prefix, kind.name.removeprefix("ID_KIND_").lower())
    if parts is None:
        raise Refusal(
            reasons.ERROR_REASON_INVALID_REQUEST,
            f"{quoted(request.prefix)} does not start an ID of that kind, with at least "
            f"{MIN_PREFIX_DIGITS} of its hex digits.",
        )
    found = sorted(_matches(view, request.kind, *parts))
    return pb.CompleteIdResponse(ids=found[:MAX_ID_CANDIDATES], has_more=len(found) >= _LIMIT)


def _matches(view: View, kind: int, entity_type: str, digits: str) -> list[str]:
    connection, space, caller = view.connection, view.space, view.caller
    if kind == pb.ID_KIND_ENTITY:
        types = view.readable_among([entity_type] if entity_type else [])
        return [
            entity_id
            for name in (entities.entity_types(connection, space) if types is None else types)
            for entity_id in prefixes.entity_ids(
                connection, space, name, digits, caller.is_guest, _LIMIT
            )
        ]
    if caller.is_guest:
        return []
    readable = caller.readable_types()
    if kind == pb.ID_KIND_OBSERVATION:
        return prefixes.observation_ids(connection, space, digits, readable, _LIMIT)
    stored = prefixes.source_ids(connection, space, digits)
    return list(sources.citable(connection, space, stored, caller.public_key, readable))
