"""Reading whole types, and all links, as of one position, whatever is written meanwhile.

The server reads an entity that has not changed since the position as it is, so a recent position
costs about as much as the present.
"""

from collections.abc import Callable
from functools import partial

from neotoma._client.connection import Session
from neotoma._client.entities import read_whole
from neotoma._client.graph import Link
from neotoma._client.spaces import info
from neotoma._client.steps import Method, Operation, Receive, Work, exchange
from neotoma._client.values import Moment, as_of, checked_text
from neotoma._protocol.errors import NeotomaError
from neotoma._protocol.limits import MAX_PAGE_SIZE
from neotoma.v1.entity_service_pb2 import ListEntitiesRequest, ListEntitiesResponse, Query
from neotoma.v1.graph_service_pb2 import ScanLinksRequest, ScanLinksResponse
from neotoma.v1.snapshot_pb2 import AsOf, Snapshot

_LIST = Method("EntityService/ListEntities", ListEntitiesResponse)
_SCAN_LINKS = Method("GraphService/ScanLinks", ScanLinksResponse, streams=True)


def position_at(session: Session, known_at: Moment | None) -> Operation[int]:
    """The position that a moment means, or the end of the log. A time may not have passed yet."""
    if known_at is None:
        return (yield from info(session)).position or 0
    query = Query(as_of=as_of(known_at, None))
    request = ListEntitiesRequest(space=session.space, query=query, page_size=1)
    response = yield from exchange(session, _LIST, request)
    if isinstance(known_at, int):
        return known_at
    if not response.HasField("position"):
        raise _too_old("to find the position of a time. Give a position, or upgrade it.")
    return response.position


def scan_entities(
    session: Session, type: str, position: int, take: Callable[[list[Snapshot]], object]
) -> Operation[None]:
    """Gives `take` whole snapshots as messages: decoding provenance is most of a list's cost."""
    moment = AsOf(known_at_position=position)
    request = ListEntitiesRequest(
        space=session.space, query=Query(entity_type=type, as_of=moment), page_size=MAX_PAGE_SIZE
    )
    while True:
        response = yield from exchange(session, _LIST, request)
        snapshots = list(response.snapshots)
        for index, snapshot in enumerate(snapshots):
            if snapshot.next_page_token:
                snapshots[index] = yield from read_whole(session, snapshot.entity_id, moment)
        yield Work(partial(take, snapshots))
        if not response.next_page_token:
            return
        request.page_token = response.next_page_token


def scan_links(
    session: Session, type: str | None, position: int, take: Callable[[list[Link]], object]
) -> Operation[None]:
    """Gives `take` the links from the entities of a type, or of all types."""
    request = ScanLinksRequest(
        space=session.space,
        entity_type=checked_text(type or "", "type"),
        as_of=AsOf(known_at_position=position),
    )
    try:
        response: ScanLinksResponse | None = yield from exchange(session, _SCAN_LINKS, request)
    except NeotomaError as error:
        if error.code == "UNIMPLEMENTED":
            raise _too_old("to list all links. Upgrade it.") from None
        raise
    while response is not None:
        yield Work(partial(take, list(map(Link.from_message, response.edges))))
        response = yield Receive()


def _too_old(purpose: str) -> NeotomaError:
    return NeotomaError("UNIMPLEMENTED", "SERVER_TOO_OLD", f"This server is too old {purpose}")
