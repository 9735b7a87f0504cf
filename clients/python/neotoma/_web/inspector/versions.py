"""An entity's versions around one of them, and the stops of the slider that goes through them.

A history may be of any length, so only the nearby versions get a stop each. Beyond them a few
stops span the rest of it, and the slider is laid out afresh wherever it comes to rest out there.
"""

import asyncio
from dataclasses import dataclass

from neotoma import LogEntry
from neotoma._client.steps import Page
from neotoma._client.writes import log_entries
from neotoma._web.inspector.visit import Visit
from neotoma.v1.history_service_pb2 import ListObservationsRequest

_NEARBY = 50
_FAR_STOPS = 20


@dataclass(frozen=True, slots=True)
class Stop:
    position: int
    # The next stop is not the next version.
    is_far: bool


@dataclass(frozen=True, slots=True)
class Versions:
    # Each is in order of position. The last of `earlier` is the version that was asked for.
    earlier: list[LogEntry]
    later: list[LogEntry]
    stops: list[Stop]
    # The index of its stop.
    step: int


async def versions_around(visit: Visit, entity_id: str, position: int, latest: int) -> Versions:
    back, onward, first = await asyncio.gather(
        _entries(visit, entity_id, position, _NEARBY, newest_first=True),
        _entries(visit, entity_id, position + 1, _NEARBY),
        _entries(visit, entity_id, 1, 1),
    )
    earlier = back.items[::-1] if position else []
    # The entity was read first, and these came after.
    later = [entry for entry in onward.items if entry.position <= latest]
    near = [entry.position for entry in (*earlier, *later)]
    before = _span(first.items[0].position, near[0]) if earlier and back.next_page_token else []
    after = _span(latest, near[-1])[::-1] if later and onward.next_page_token else []
    edges = {*before, *after, *(near[:1] if before else ()), *(near[-1:] if after else ())}
    stops = [Stop(each, each in edges) for each in (*before, *near, *after)]
    return Versions(earlier, later, stops, len(before) + len(earlier) - 1)


def _span(far: int, near: int) -> list[int]:
    """From the far end on, without the near one."""
    spaced = (far + (near - far) * step // _FAR_STOPS for step in range(_FAR_STOPS))
    return [position for position in dict.fromkeys(spaced) if position != near]


async def _entries(
    visit: Visit, entity_id: str, start: int, count: int, *, newest_first: bool = False
) -> Page[LogEntry]:
    request = ListObservationsRequest(
        space=visit.caller.session.space,
        entity_id=entity_id,
        start_position=start,
        newest_first=newest_first,
        page_size=count,
    )
    page = await visit.ask(log_entries, request)
    return Page(list(map(LogEntry.from_message, page.items)), "", None, page.next_page_token)
