"""Finds entities by what identifies them."""

from collections.abc import Collection, Iterator

from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.errors import Refusal
from neotoma_server.core.identity import entity_ids_by_rules
from neotoma_server.core.index_entries import identifiers_of
from neotoma_server.core.limits import MAX_DUPLICATE_GROUP_IDS
from neotoma_server.core.names import is_entity_id, type_of
from neotoma_server.core.references import Reference, identifiers_for_text, was_named
from neotoma_server.core.values import check_value
from neotoma_server.read.entities import Renderer
from neotoma_server.read.indexes import Indexes
from neotoma_server.read.past import Past
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.store import entities, entries
from neotoma_server.store.entities import StoredEntity
from neotoma_server.store.history import Moment


def look_up_entities(view: View, request: pb.LookUpEntitiesRequest) -> pb.LookUpEntitiesResponse:
    """Anybody can submit any email, so guests' entities come last."""
    tokens, size = PageTokens(tuple[bool, str], view, request), page_size_of(request.page_size)
    among_guests, after = tokens.place() or (False, "")
    identifiers = _identifiers(view, request)
    found = _holders(view, identifiers, among_guests, after, size + 1)
    if not among_guests and len(found) <= size:
        found += _holders(view, identifiers, True, "", size + 1)
    snapshots = Renderer(Past(view, Moment(view.head.position)), []).those_that_fit(found[:size])
    response = pb.LookUpEntitiesResponse(snapshots=snapshots)
    if len(snapshots) < len(found):
        response.next_page_token = tokens.token((snapshots[-1].by_guest, snapshots[-1].entity_id))
    return response


def _holders(
    view: View, identifiers: list[str], by_guest: bool, after: str, count: int
) -> list[StoredEntity]:
    """The first live ones after an ID, of guests or of the others."""
    found: dict[str, StoredEntity] = {}
    reached = after
    while True:
        page = entries.holders_in_order(view.connection, view.space, identifiers, reached, count)
        page = sorted(set(page))[:count]
        found |= {
            stored.entity_id: stored
            for stored in view.survivors({*page, *identifiers}).values()
            if stored.state.is_live
            and stored.state.is_only_submitted == by_guest
            and stored.entity_id > after
        }
        if len(page) < count or sum(entity_id <= page[-1] for entity_id in found) >= count:
            return [found[entity_id] for entity_id in sorted(found)[:count]]
        reached = page[-1]


def _identifiers(view: View, request: pb.LookUpEntitiesRequest) -> list[str]:
    if not request.WhichOneof("by"):
        message = "Give an identifier, or identifying fields."
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
    text, fields = request.identifier, request.identifying_fields
    check_value(Value(text=text) if text else Value(map=fields))
    types = view.readable_among([request.entity_type] if request.entity_type else [])
    if types is None:
        types = entities.entity_types(view.connection, view.space)
    identifiers = [text] if is_entity_id(text) and type_of(text) in types else []
    for schema in map(view.catalog.schema, types):
        if text:
            identifiers += identifiers_for_text(text, schema)
        identifiers += entity_ids_by_rules(
            schema.entity_type, schema.identity_rules, fields.entries.get
        )
    return identifiers


def resolve_references(indexes: Indexes, references: Collection[Reference]) -> dict[Reference, str]:
    """The live entity that each reference means, leaving out those that mean none or several.

    Text means whichever entity has it as a key or an identifier now. If several have, it means the
    one of them whose ID derives from it, so a namesake does not cut a link. If none has, it means
    the one that was first named by it, so a link outlasts a rename or a merge.
    """
    past = indexes.past
    candidates = {
        reference: [reference.entity_id]
        if reference.entity_id
        else identifiers_for_text(reference.text, past.catalog.schema(reference.target_type))
        for reference in references
        if past.view.caller.may_read(reference.target_type)
    }
    live = {
        wanted: stored
        for wanted, stored in past.survivors(i for ids in candidates.values() for i in ids).items()
        if stored.state.is_live
    }
    by_rules = {identifier for ids in candidates.values() for identifier in ids[1:]}
    holders = indexes.holders(by_rules, 2)

    def named(ids: list[str], text: str) -> set[str]:
        found = (live[identifier] for identifier in ids if identifier in live)
        return {stored.entity_id for stored in found if not text or was_named(stored.state, text)}

    resolved = {}
    for reference, ids in candidates.items():
        current = named(ids[:1], reference.text).union(*(holders[held] for held in ids[1:]))
        meant = current or named(ids[1:], reference.text)
        if len(current) > 1:
            # `holders` has only the first two of each, so these are asked themselves.
            derived = (live[identifier] for identifier in ids if identifier in live)
            holding = {each.entity_id for each in derived if _holds_any(past, each, ids)}
            meant = named(ids[:1], reference.text) | holding
        if len(meant) == 1:
            resolved[reference] = meant.pop()
    return resolved


def _holds_any(past: Past, stored: StoredEntity, identifiers: list[str]) -> bool:
    schema = past.schema_of(stored.entity_id)
    state = past.view.with_heads(stored, schema.identifying_fields)
    return not set(identifiers_of(state, schema)).isdisjoint(identifiers)


def list_duplicates(view: View, request: pb.ListDuplicatesRequest) -> pb.ListDuplicatesResponse:
    types = view.readable_among([request.entity_type] if request.entity_type else [])
    among: Collection[str] | None = None
    if request.entity_id:
        stored = view.survivor(request.entity_id)
        among = list(_rules_by_identifier(view, stored)) if stored.state.is_live else []

    tokens = PageTokens(str, view, request)
    size = page_size_of(request.page_size)
    after = tokens.place() or ""
    shared, stopped_at = entries.shared_identifiers(
        view.connection, view.space, types, among, after, size + 1, request.scan_limit
    )
    response = pb.ListDuplicatesResponse()
    response.next_page_token = fill(response.groups, _groups(view, dict(shared)), tokens, size)
    if stopped_at and not response.next_page_token:
        response.next_page_token = tokens.token(stopped_at)
    return response


def _groups(view: View, counts: dict[str, int]) -> Iterator[tuple[str, pb.DuplicateGroup]]:
    holders = entries.holders_of(view.connection, view.space, counts, MAX_DUPLICATE_GROUP_IDS)
    firsts = view.survivors(holders[identifier][0] for identifier in counts)
    for identifier, count in counts.items():
        entity_ids = holders[identifier]
        fields = _rules_by_identifier(view, firsts[entity_ids[0]])[identifier]
        yield (
            identifier,
            pb.DuplicateGroup(fields=fields, entity_ids=entity_ids, entity_count=count),
        )


def _rules_by_identifier(view: View, stored: StoredEntity) -> dict[str, tuple[str, ...]]:
    schema = view.schema_of(stored.entity_id)
    state = view.with_heads(stored, schema.identifying_fields)
    return {
        identifier: rule.fields
        for rule in schema.identity_rules
        if (identifier := rule.entity_id(schema.entity_type, state.scalar))
    }
