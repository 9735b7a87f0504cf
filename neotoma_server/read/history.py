"""Reads the log itself: one observation, an entity's history, or the space's changes."""

from collections.abc import Collection, Iterable, Iterator
from heapq import merge
from itertools import groupby
from typing import Any

from sqlalchemy import ColumnElement

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import history_service_pb2 as pb
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE, ObservationKind
from neotoma_server.core.conversations import MESSAGE
from neotoma_server.core.errors import Refusal
from neotoma_server.core.names import check_name, is_observation_id, observation_not_found
from neotoma_server.core.records import CLAIM_KINDS, RETRACTION_KINDS, Record
from neotoma_server.core.replay import retracted_by
from neotoma_server.core.values import timestamp
from neotoma_server.read.paging import PageTokens, fill, page_size_of
from neotoma_server.read.past import checked_us
from neotoma_server.read.view import View
from neotoma_server.store import log
from neotoma_server.store.tables import (
    HAS_SOURCE_ID,
    HAS_SOURCE_NAME,
    IS_ERASURE,
    IS_OF_A_MESSAGE,
    observations,
    writes,
)


def get_observation(view: View, request: pb.GetObservationRequest) -> pb.GetObservationResponse:
    response = pb.GetObservationResponse(
        entry=_entry(readable_record(view, request.observation_id))
    )
    _mark_retracted(view, [response.entry])
    return response


def readable_record(view: View, observation_id: str) -> Record:
    if is_observation_id(observation_id):
        wanted = observations.c.observation_id == bytes.fromhex(observation_id)
        for record in log.records(view.connection, view.space, wanted, *_readable(view, [])):
            return record
    raise observation_not_found(observation_id)


def readable_history(view: View, entity_id: str) -> Iterator[Record]:
    return _in_order(view, entity_id, list(_readable(view, [])))


def _in_order(
    view: View, entity_id: str, conditions: list[ColumnElement[bool]], **options: Any
) -> Iterator[Record]:
    """`options` are those of `log.records`."""
    runs = [
        log.records(view.connection, view.space, *conditions, *narrowing, **options)
        for narrowing in _entity_conditions(view, entity_id)
    ]
    merged = merge(*runs, key=lambda r: r.position, reverse=options.get("newest_first", False))
    return (next(same) for _, same in groupby(merged, key=lambda record: record.position))


def list_observations(
    view: View, request: pb.ListObservationsRequest
) -> pb.ListObservationsResponse:
    tokens = PageTokens(int, view, request)
    size, newest_first = page_size_of(request.page_size), request.newest_first
    after, up_to = _recorded_positions(view, request.recorded)
    if (last := tokens.place()) is not None:
        after, up_to = (after, last - 1) if newest_first else (last, up_to)
    conditions = [*_readable(view, request.entity_types), *_conditions(request)]
    records = _in_order(
        view,
        request.entity_id,
        conditions,
        after=after,
        up_to=up_to,
        newest_first=newest_first,
        rows_per_query=size + 1,
    )
    entries = ((record.position, _entry(record)) for record in records)
    response = pb.ListObservationsResponse()
    response.next_page_token = fill(response.entries, entries, tokens, size)
    _mark_retracted(view, response.entries)
    return response


def _readable(view: View, entity_types: Collection[str]) -> Iterator[ColumnElement[bool]]:
    if (types := view.readable_among(entity_types)) is not None:
        yield observations.c.entity_type.in_(types)
        if types == [MESSAGE]:
            yield IS_OF_A_MESSAGE
    if (readable := view.caller.readable_types()) is not None:
        yield log.is_readable(readable)


def _conditions(request: pb.ListObservationsRequest) -> Iterator[ColumnElement[bool]]:
    if request.kinds:
        if not set(request.kinds) <= set(ObservationKind.values()):
            message = "`kinds` names one that this server does not know."
            raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, message)
        yield observations.c.kind.in_(set(request.kinds))
        if set(request.kinds) == {OBSERVATION_KIND_ERASE}:
            yield IS_ERASURE
    for name, column, has_index in (
        ("writer_name", writes.c.writer_name, []),
        ("source_name", observations.c.source_name, [HAS_SOURCE_NAME]),
        ("source_id", observations.c.source_id, [HAS_SOURCE_ID]),
    ):
        if text := getattr(request, name):
            check_name(text, name)
            yield from (column == text, *has_index)
    if request.observed.HasField("start"):
        yield observations.c.observed_at_us >= checked_us(request.observed.start)
    if request.observed.HasField("end"):
        yield observations.c.observed_at_us < checked_us(request.observed.end)


def _entity_conditions(view: View, entity_id: str) -> list[list[ColumnElement[bool]]]:
    if not entity_id:
        return [[]]
    stored = view.survivor_or_erased(entity_id)
    return list(log.runs_concerning([stored.entity_id, *stored.state.merged_ids]))


def _recorded_positions(view: View, recorded: pb.TimeRange) -> tuple[int, int]:
    after, up_to = 0, view.head.position
    if recorded.HasField("start"):
        after = log.position_at(view.connection, view.head, checked_us(recorded.start) - 1)
    if recorded.HasField("end"):
        up_to = log.position_at(view.connection, view.head, checked_us(recorded.end) - 1)
    return after, up_to


def _entry(record: Record) -> pb.LogEntry:
    return pb.LogEntry(
        provenance=record.provenance(),
        entity_id=record.entity_id,
        to_entity_id=record.to_entity_id,
        observation=record.observation,
        recorded_at=timestamp(record.write.recorded_at_us),
    )


def _mark_retracted(view: View, entries: Iterable[pb.LogEntry]) -> None:
    claims = {e.provenance.observation_id: e for e in entries if e.provenance.kind in CLAIM_KINDS}
    retractions = log.statements_about(view.connection, view.space, claims, RETRACTION_KINDS)
    for entity_id, observation_id in retracted_by(retractions):
        claims[observation_id].retracted |= claims[observation_id].entity_id == entity_id
