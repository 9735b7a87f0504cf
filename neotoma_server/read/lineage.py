"""What rests on an observation, and which live values rest on what no longer holds.

Both go through the index of bases, so their cost follows the lineage and not the space.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import dropwhile, islice

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import history_service_pb2 as pb
from neotoma.v1.snapshot_pb2 import Provenance
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import MAX_SCOPE_ENTRIES
from neotoma_server.core.lineage import MAX_BASES_PER_PAGE, givers
from neotoma_server.core.names import (
    entity_not_found,
    is_observation_id,
    observation_not_found,
    type_of,
)
from neotoma_server.core.records import Record
from neotoma_server.read.bases import Bases
from neotoma_server.read.history import entry_of, mark_retracted
from neotoma_server.read.past import Past
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.store import lineage, log
from neotoma_server.store.bounded import chunks
from neotoma_server.store.entities import StoredEntity
from neotoma_server.store.history import Moment
from neotoma_server.store.lineage import Dependent, Place

_Dependents = Iterator[tuple[Place, list[str]]]

_FAILING = (pb.BASIS_STATUS_WITHDRAWN, pb.BASIS_STATUS_OUTDATED)
_DEPENDENTS_AT_ONCE = 100
# Each has up to a hundred values, whose positions are parameters of the query.
_ENTITIES_PER_QUERY = 50


def list_dependents(view: View, request: pb.ListDependentsRequest) -> pb.ListDependentsResponse:
    connection, space, basis_id = view.connection, view.space, request.observation_id
    types = view.caller.readable_types()
    # What rests on an erased observation is as worth finding as any.
    if not (is_observation_id(basis_id) and lineage.cited(connection, space, [basis_id], types)):
        raise observation_not_found(basis_id)
    tokens = PageTokens(tuple[int, int, int], view, request)
    # Every page is of the same log, since a later write could bring a dependent nearer.
    up_to, depth, position = tokens.place() or (view.head.position, 0, 0)
    size = page_size_of(request.page_size)
    if request.direct_only:
        found = lineage.direct_dependents(connection, space, basis_id, types, position, size + 1)
    else:
        walk = lineage.dependents(connection, space, [basis_id], readable_types=types, up_to=up_to)
        found = list(islice(dropwhile(lambda d: d[:2] <= (depth, position), walk), size + 1))
    items = (((up_to, each.depth, each.position), item) for each, item in _described(view, found))
    response = pb.ListDependentsResponse()
    response.next_page_token = fill(response.dependents, items, tokens, size)
    mark_retracted(view, [dependent.entry for dependent in response.dependents])
    return response


def _described(view: View, found: list[Dependent]) -> Iterator[tuple[Dependent, pb.Dependent]]:
    for chunk in chunks(found, _DEPENDENTS_AT_ONCE):
        bases = _present(view)
        bases.load(dependent.entity_id for dependent in chunk)
        records = log.records_at(view.connection, view.space, [each.position for each in chunk])
        for dependent, record in zip(chunk, records, strict=True):
            is_live = bases.is_live_link(record) or bool(bases.live_values(record))
            entry = entry_of(view, record)
            yield dependent, pb.Dependent(entry=entry, depth=dependent.depth, is_live=is_live)


def list_stale_values(
    view: View, request: pb.ListStaleValuesRequest, max_bases: int = MAX_BASES_PER_PAGE
) -> pb.ListStaleValuesResponse:
    # A dependent, and the last of its fields that has been listed. None is for all of them.
    tokens = PageTokens(tuple[Place, str | None], view, request)
    start, last_field = tokens.place() or (Place("", 0), None)
    if last_field is None:
        start = start._replace(position=start.position + 1)
    stopped_at: list[Place] = []

    def within_budget() -> _Dependents:
        budget = max_bases
        for place, basis_ids in _dependents_in_scope(view, request, start):
            yield place, basis_ids
            if (budget := budget - len(basis_ids)) <= 0:
                stopped_at.append(place)
                return

    items = (
        ((place, stale.field), stale)
        for place, stale in _stale_values(view, within_budget())
        if last_field is None or (place, stale.field) > (start, last_field)
    )
    response = pb.ListStaleValuesResponse()
    token = fill(response.values, items, tokens, page_size_of(request.page_size))
    if not token and stopped_at:
        token = tokens.token((stopped_at[0], None))
    response.next_page_token = token
    return response


def _dependents_in_scope(
    view: View, request: pb.ListStaleValuesRequest, start: Place
) -> _Dependents:
    connection, space, readable = view.connection, view.space, view.caller.readable_types()
    types = view.readable_among(request.entity_types)
    if not request.entity_ids:
        yield from lineage.of_types(connection, space, types, readable, start)
        return
    if len(request.entity_ids) > MAX_SCOPE_ENTRIES:
        message = f"Name at most {MAX_SCOPE_ENTRIES} entities."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    found = view.survivors(request.entity_ids)
    if missing := set(request.entity_ids) - found.keys():
        raise entity_not_found(min(missing))
    positions: dict[str, Collection[int] | None] = {}
    for stored in found.values():
        if stored.state.is_live and (types is None or type_of(stored.entity_id) in types):
            members = [stored.entity_id, *stored.state.merged_ids]
            positions |= dict.fromkeys(members, _live_positions(stored))
    for chunk in chunks(sorted(e for e in positions if e >= start.entity_id), _ENTITIES_PER_QUERY):
        some = {entity_id: positions[entity_id] for entity_id in chunk}
        yield from lineage.of_entities(connection, space, some, readable, start)


def _live_positions(stored: StoredEntity) -> set[int] | None:
    """They spare the judging of an entity's whole history. None if it is too large to tell."""
    if stored.is_spilled:
        return None
    given = {stamp.provenance for field in stored.state.fields.values() for stamp in givers(field)}
    return {Provenance.FromString(provenance).position for provenance in given}


def _stale_values(view: View, dependents: _Dependents) -> Iterator[tuple[Place, pb.StaleValue]]:
    """Most bases hold, and then their dependents are not even read."""
    for chunk in chunks(dependents, _DEPENDENTS_AT_ONCE):
        bases = _present(view)
        bases.look_into(basis_id for _, basis_ids in chunk for basis_id in basis_ids)
        suspects = [place for place, basis_ids in chunk if any(map(bases.may_fail, basis_ids))]
        bases.load(place.entity_id for place in suspects)
        records = log.records_at(view.connection, view.space, [each.position for each in suspects])
        for place, record in zip(suspects, records, strict=True):
            if failing := [basis for basis in bases.of(record) if basis.status in _FAILING]:
                for stale in _live_parts(bases, record):
                    stale.entity_id = bases.survivor_id(record.entity_id)
                    stale.provenance.CopyFrom(record.provenance())
                    stale.bases.extend(failing)
                    yield place, stale


def _live_parts(bases: Bases, record: Record) -> Iterable[pb.StaleValue]:
    if bases.is_live_link(record):
        far_end = bases.survivor_id(record.to_entity_id)
        return [pb.StaleValue(link_kind=record.link_kind, to_entity_id=far_end)]
    values = bases.live_values(record)
    return (pb.StaleValue(field=name, value=values[name]) for name in sorted(values))


def _present(view: View) -> Bases:
    return Bases(Past(view, Moment(view.head.position)))
