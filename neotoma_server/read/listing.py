"""List and count. The database answers for the present; the past is rebuilt and filtered here."""

from collections.abc import Iterator
from heapq import nlargest, nsmallest

from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma_server.access.grants import Caller, closed_to_guests
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import (
    MAX_COUNTED_PER_TYPE,
    MAX_PAGE_SIZE,
    MAX_PAST_ENTITIES,
)
from neotoma_server.core.names import check_name
from neotoma_server.core.queries import Range, comparables_of, conditions_of, sort_key
from neotoma_server.read.entities import Renderer
from neotoma_server.read.past import Past, moment_of
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.store import entities, queries
from neotoma_server.store.bounded import chunks
from neotoma_server.store.entities import StoredEntity
from neotoma_server.store.history import Moment
from neotoma_server.store.queries import Place, Selection

Found = list[tuple[Place, StoredEntity]]


def list_entities(view: View, request: pb.ListEntitiesRequest) -> pb.ListEntitiesResponse:
    tokens = PageTokens(tuple[Moment, Place], view, request)
    first_moment, after = tokens.place() or (moment_of(view, request.query.as_of), None)
    is_past = request.query.as_of.ByteSize() > 0
    past = Past(view, first_moment if is_past else Moment(view.head.position))
    selection, renderer = (
        _selection(past, request.query, request.sort_field),
        Renderer(past, request.fields),
    )
    size, sort_field = page_size_of(request.page_size), request.sort_field
    if sort_field:
        check_name(sort_field, "sort_field")

    scanned_to = None
    if not is_past:
        # So that an index on the range's field can give the order too.
        ranges = [c.field for c in selection.conditions if isinstance(c, Range)]
        sort_field = sort_field or next(iter(ranges), "")
        found = queries.page(
            view.connection, selection, sort_field, request.descending, after, size + 1
        )
    elif sort_field:
        found = _sorted_past(past, selection, sort_field, request.descending, after, size + 1)
    else:
        found, scanned_to = _scanned_past(past, selection, request.descending, after, size + 1)

    snapshots = renderer.those_that_fit(stored for _, stored in found[:size])
    rest = found[len(snapshots) - 1][0] if len(snapshots) < len(found) else scanned_to
    return pb.ListEntitiesResponse(
        snapshots=snapshots,
        next_page_token=tokens.token((first_moment, rest)) if rest else "",
        cursor=view.cursor_at(first_moment.position),
    )


def count_entities(view: View, request: pb.CountEntitiesRequest) -> pb.CountEntitiesResponse:
    past = Past(view, moment_of(view, request.query.as_of))
    selection = _selection(past, request.query)
    if request.query.as_of.ByteSize():
        return pb.CountEntitiesResponse(count=sum(1 for _ in _all_past(past, selection)))
    return pb.CountEntitiesResponse(count=queries.count(view.connection, selection))


def list_entity_types(view: View, request: pb.ListEntityTypesRequest) -> pb.ListEntityTypesResponse:
    tokens = PageTokens(str, view, request)
    after, size = tokens.place() or "", page_size_of(request.page_size)
    names = view.readable_among([request.entity_type] if request.entity_type else [])
    if names is None:
        names = entities.entity_types(view.connection, view.space)
    types = _in_use(view, sorted(name for name in names if name > after))
    response = pb.ListEntityTypesResponse()
    response.next_page_token = fill(response.types, types, tokens, size)
    return response


def _in_use(view: View, names: list[str]) -> Iterator[tuple[str, pb.EntityType]]:
    most = MAX_COUNTED_PER_TYPE
    for name in names:
        if count := entities.count_live(view.connection, view.space, name, most + 1):
            yield (
                name,
                pb.EntityType(name=name, entity_count=min(count, most), has_more=count > most),
            )


def _selection(past: Past, query: pb.Query, sort_field: str = "") -> Selection:
    types = past.view.readable_among([query.entity_type] if query.entity_type else [])
    if past.view.caller.is_guest:
        _check_guest_query(past.view.caller, query, sort_field, types or [])
    schema = past.catalog.schema(query.entity_type if types else "")
    conditions = conditions_of(query.filters, schema)
    return Selection(
        past.view.space, types, schema, conditions, query.only_conflicted, query.include_deleted
    )


def _check_guest_query(caller: Caller, query: pb.Query, sort_field: str, types: list[str]) -> None:
    """A filter or a sort on a hidden field would give its values away."""
    if query.only_conflicted or query.include_deleted:
        raise closed_to_guests("Guests see neither conflicts nor deleted entities.")
    used = {filter.field for filter in query.filters} | ({sort_field} if sort_field else set())
    if any(used.difference(caller.visible_fields(name) or used) for name in types):
        raise closed_to_guests("Guests may filter and sort only by the fields that they can see.")


def _candidates(
    past: Past, selection: Selection, after: str | None, descending: bool, limit: int
) -> list[str]:
    """Whatever an entity is now, it may have been live then."""
    return entities.ids_in_order(
        past.view.connection, selection.space, selection.entity_types, after, descending, limit
    )


def _matches(
    past: Past, selection: Selection, entity_ids: list[str]
) -> Iterator[tuple[StoredEntity, dict[str, str]]]:
    """Those that were survivors then and matched, with their comparable texts."""
    fields = {condition.field for condition in selection.conditions}
    present = past.view.survivors_ever(entity_ids)
    for entity_id in filter(present.__contains__, entity_ids):
        stored = past.version_of(entity_id, present[entity_id])
        if stored is None or stored.entity_id != entity_id:
            continue
        state = past.view.with_fields(stored, fields)
        texts = comparables_of(state)
        if (
            (selection.include_deleted or state.is_live)
            and (state.conflict_count or not selection.only_conflicted)
            and all(c.holds(texts.get(c.field)) for c in selection.conditions)
        ):
            yield stored, texts


def _scanned_past(
    past: Past, selection: Selection, descending: bool, after: Place | None, limit: int
) -> tuple[Found, Place | None]:
    """Looks at a bounded number of entities, and says where to go on if there are more."""
    most = limit if not selection.conditions and not selection.only_conflicted else MAX_PAGE_SIZE
    candidates = _candidates(past, selection, after and after[1], descending, most)
    found: Found = []
    for stored, _ in _matches(past, selection, candidates):
        found.append(((None, stored.entity_id), stored))
        if len(found) == limit:
            break
    return found, (None, candidates[-1]) if len(candidates) == most else None


def _all_past(past: Past, selection: Selection) -> Iterator[tuple[StoredEntity, dict[str, str]]]:
    candidates = _candidates(past, selection, None, False, MAX_PAST_ENTITIES + 1)
    if len(candidates) > MAX_PAST_ENTITIES:
        raise Refusal(
            reasons.ERROR_REASON_LIMIT_EXCEEDED,
            f"The past can be sorted or counted for at most {MAX_PAST_ENTITIES} entities. "
            "List it unsorted instead.",
        )
    for chunk in chunks(candidates, MAX_PAGE_SIZE):
        yield from _matches(past, selection, chunk)


def _sorted_past(
    past: Past, selection: Selection, field: str, descending: bool, after: Place | None, limit: int
) -> Found:
    def rank(place: Place) -> tuple[bool, str, str]:
        # Entities without the field come last in either direction.
        return (place[0] is None) != descending, place[0] or "", place[1]

    def placed() -> Iterator[tuple[Place, StoredEntity]]:
        for stored, texts in _all_past(past, selection):
            if stored.is_spilled:
                texts = comparables_of(past.view.with_fields(stored, [field]))
            place = (sort_key(texts[field]) if field in texts else None, stored.entity_id)
            if not after or (place != after and (rank(place) < rank(after)) == descending):
                yield place, stored

    return (nlargest if descending else nsmallest)(limit, placed(), key=lambda item: rank(item[0]))
