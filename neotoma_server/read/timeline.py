"""The dates in entities' fields, in order."""

from neotoma.v1 import graph_service_pb2 as pb
from neotoma.v1.history_service_pb2 import TimeRange
from neotoma.v1.value_pb2 import Value
from neotoma_server.core.fields import whole_value
from neotoma_server.core.index_entries import TIMELINE, timeline_of, times_in
from neotoma_server.core.names import type_of
from neotoma_server.core.queries import time_bound
from neotoma_server.core.values import TIME_FAMILY
from neotoma_server.read.paging import PageTokens, fill, page_size_of
from neotoma_server.read.past import checked_us
from neotoma_server.read.view import View
from neotoma_server.store import index, tables

# A time's comparable text, an entity's ID and a field.
_Place = tuple[str, str, str]


def list_timeline(view: View, request: pb.ListTimelineRequest) -> pb.ListTimelineResponse:
    tokens = PageTokens(tuple[str, str, str], view, request)
    after, size, descending = tokens.place(), page_size_of(request.page_size), request.newest_first
    start, end = _bounds(request.range)
    types = view.readable_among(request.entity_types)
    if request.entity_id:
        places = [
            place
            for place in sorted(_places_of(view, request.entity_id), reverse=descending)
            if start <= place[0] < end
            and (types is None or type_of(place[1]) in types)
            and (after is None or (place < after if descending else place > after))
        ]
    else:
        key = tables.index_entries.c.key
        dated = [name for name in types or () if view.catalog.schema(name).dated]
        places = index.entries_in_order(
            view.connection,
            view.space,
            [TIMELINE] if types is None else list(map(timeline_of, dated)),
            key >= start,
            key < end,
            after=after,
            descending=descending,
            limit=size + 1,
        )
    response = pb.ListTimelineResponse()
    entries = ((place, _entry(place)) for place in places)
    response.next_page_token = fill(response.entries, entries, tokens, size)
    return response


def _bounds(times: TimeRange) -> tuple[str, str]:
    checked_us(times.start)
    checked_us(times.end)
    return (
        time_bound(times.start) if times.HasField("start") else TIME_FAMILY,
        time_bound(times.end) if times.HasField("end") else TIME_FAMILY + "~",
    )


def _places_of(view: View, entity_id: str) -> set[_Place]:
    stored = view.survivor(entity_id)
    dated = view.schema_of(entity_id).dated if stored.state.is_live else frozenset()
    fields = view.with_fields(stored, dated).fields
    return {
        (time, stored.entity_id, name)
        for name in dated.intersection(fields)
        for time in times_in(whole_value(fields[name]))
    }


def _entry(place: _Place) -> pb.TimelineEntry:
    key, entity_id, field = place
    text = key.removeprefix(TIME_FAMILY)
    time = Value(date=text)
    if "T" in text:
        time.timestamp.FromJsonString(text)
    return pb.TimelineEntry(
        time=time, entity_id=entity_id, entity_type=type_of(entity_id), field=field
    )
