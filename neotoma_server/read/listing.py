"""List and count. The database answers for the present; the past is rebuilt and filtered here."""

from collections.abc import Iterator, Sequence
from functools import cmp_to_key
from heapq import nsmallest
from itertools import islice

from neotoma.v1 import entity_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Refusal
from neotoma_server.core.filters import first_ranged_field
from neotoma_server.core.limits import (
    MAX_COUNTED_PER_TYPE,
    MAX_PAGE_SIZE,
    MAX_PAST_ENTITIES,
    MAX_SORT_KEYS,
)
from neotoma_server.core.names import check_name
from neotoma_server.core.queries import SortKey, comparables_of, on_fields, passes, sort_key
from neotoma_server.read.entities import Renderer
from neotoma_server.read.past import Past, moment_of
from neotoma_server.read.selections import selection_of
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
    keys = _sort_keys(request)
    selection = selection_of(view, past.catalog, request.query, (key.field for key in keys))
    renderer, size = Renderer(past, request.fields), page_size_of(request.page_size)

    scanned_to = None
    if not is_past:
        if not request.sort_field:
            # So that an index on the range's field can give the order too.
            keys = [SortKey(first_ranged_field(request.query.filters), request.descending)]
        found = queries.page(view.connection, selection, keys, after, size + 1)
    elif request.sort_field:
        found = _sorted_past(past, selection, keys, after, size + 1)
    else:
        found, scanned_to = _scanned_past(past, selection, request.descending, after, size + 1)

    snapshots = renderer.those_that_fit(stored for _, stored in found[:size])
    rest = found[len(snapshots) - 1][0] if len(snapshots) < len(found) else scanned_to
    return pb.ListEntitiesResponse(
        snapshots=snapshots,
        next_page_token=tokens.token((first_moment, rest)) if rest else "",
        cursor=view.cursor_at(first_moment.position),
        position=None if view.caller.is_guest else first_moment.position,
    )


def count_entities(view: View, request: pb.CountEntitiesRequest) -> pb.CountEntitiesResponse:
    if request.limit < 0:
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "`limit` may not be negative.")
    past = Past(view, moment_of(view, request.query.as_of))
    selection = selection_of(view, past.catalog, request.query)
    if request.query.as_of.ByteSize():
        count = sum(1 for _ in islice(_all_past(past, selection), request.limit or None))
    elif request.limit:
        count = queries.count_up_to(view.connection, selection, request.limit)
    else:
        count = queries.count(view.connection, selection)
    return pb.CountEntitiesResponse(count=count)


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


def check_sort_fields(fields: Sequence[str]) -> None:
    if len(fields) > MAX_SORT_KEYS:
        message = f"A list may be sorted by at most {MAX_SORT_KEYS} fields."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    for field in fields:
        check_name(field, "sort_field")


def _sort_keys(request: pb.ListEntitiesRequest) -> list[SortKey]:
    keys = [SortKey(request.sort_field, request.descending)]
    keys += (SortKey(key.field, key.descending) for key in request.then_by)
    if request.sort_field or request.then_by:
        check_sort_fields([key.field for key in keys])
    return keys


def _candidates(
    past: Past, selection: Selection, after: str | None, descending: bool, limit: int
) -> list[str]:
    """Whatever an entity is now, it may have been live then."""
    return entities.ids_in_order(
        past.view.connection, selection.space, selection.entity_types, after, descending, limit
    )


def _matches(past: Past, selection: Selection, entity_ids: list[str]) -> Iterator[StoredEntity]:
    """Those that were survivors then and matched."""
    fields = {condition.field for condition in on_fields(selection.conditions)}
    present = past.view.survivors_ever(entity_ids)
    for entity_id in filter(present.__contains__, entity_ids):
        stored = past.version_of(entity_id, present[entity_id])
        if stored is None or stored.entity_id != entity_id:
            continue
        state = past.view.with_fields(stored, fields)
        if (
            (selection.include_deleted or state.is_live)
            and (state.conflict_count or not selection.only_conflicted)
            and passes(selection.conditions, state)
        ):
            yield stored


def _scanned_past(
    past: Past, selection: Selection, descending: bool, after: Place | None, limit: int
) -> tuple[Found, Place | None]:
    """Looks at a bounded number of entities, and says where to go on if there are more."""
    most = limit if not selection.conditions and not selection.only_conflicted else MAX_PAGE_SIZE
    candidates = _candidates(past, selection, after[-1] if after else None, descending, most)
    found: Found = []
    for stored in _matches(past, selection, candidates):
        found.append(((None, stored.entity_id), stored))
        if len(found) == limit:
            break
    return found, (None, candidates[-1]) if len(candidates) == most else None


def _all_past(past: Past, selection: Selection) -> Iterator[StoredEntity]:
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
    past: Past, selection: Selection, keys: list[SortKey], after: Place | None, limit: int
) -> Found:
    by_id = SortKey("", keys[0].descending)

    def compare(place: Place, other: Place) -> int:
        for key, own, theirs in zip([*keys, by_id], place, other, strict=True):
            if own != theirs:
                is_lower = (own or key.of_absence) < (theirs or key.of_absence)
                return -1 if is_lower != key.descending else 1
        return 0

    def placed() -> Iterator[tuple[Place, StoredEntity]]:
        fields = [key.field for key in keys]
        for stored in _all_past(past, selection):
            texts = comparables_of(past.view.with_fields(stored, fields))
            place = (
                *(sort_key(texts[f]) if f in texts else None for f in fields),
                stored.entity_id,
            )
            if not after or compare(place, after) > 0:
                yield place, stored

    rank = cmp_to_key(compare)
    return nsmallest(limit, placed(), key=lambda item: rank(item[0]))
