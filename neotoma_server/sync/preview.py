"""What a peer would be sent, as judged by the very code that sends."""

from neotoma.v1.access_pb2 import ACTION_READ
from neotoma.v1.peer_service_pb2 import PreviewPeerRequest, PreviewPeerResponse
from neotoma_server.access.settings import Settings
from neotoma_server.core.names import EVERYTHING
from neotoma_server.read.history import entry_of, mark_retracted
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.store import writes
from neotoma_server.sync.audiences import audience_of


def preview_peer(
    settings: Settings, view: View, request: PreviewPeerRequest
) -> PreviewPeerResponse:
    grant = settings.peer_named(request.name, view.space)
    if not grant.outgoing.is_open:
        return PreviewPeerResponse()
    for entity_type in grant.peer.entity_types or [EVERYTHING]:
        view.caller.require(ACTION_READ, entity_type)
    # A place is the start of a stretch of the log, and the last position shown from it.
    tokens, size = PageTokens(tuple[int, int], view, request), page_size_of(request.page_size)
    start, shown = tokens.place() or (0, 0)
    response = PreviewPeerResponse()
    stretch = writes.page_after(view.connection, view.space, start, view.head.position)
    if not stretch:
        return response
    audience = audience_of(view.connection, view.space, grant)
    entries = (
        ((write.row.position - 1, row.position), entry_of(view, write.record(row)))
        for write in stretch
        if write.row.origin != grant.peer_id and (bodies := audience.bodies(write))
        for row in write.observations
        if row.position > shown and bodies.get(row.write_index)
    )
    response.next_page_token = fill(response.entries, entries, tokens, size)
    end = stretch[-1].observations[-1].position
    if not response.next_page_token and end < view.head.position:
        response.next_page_token = tokens.token((end, end))
    mark_retracted(view, response.entries)
    return response
