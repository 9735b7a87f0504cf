"""SourceService: the files that observations cite, which travel in pieces."""

from collections.abc import AsyncIterator

from neotoma.v1 import source_service_pb2 as pb
from neotoma_server.access.gate import Rule
from neotoma_server.access.grants import Caller
from neotoma_server.core.names import is_source_id, source_not_found
from neotoma_server.parts import Parts
from neotoma_server.read.view import PageTokens, View, fill, page_size_of
from neotoma_server.rpc.service import Service
from neotoma_server.signals.streams import Receiver
from neotoma_server.store import sources
from neotoma_server.write import sources as uploads

service = Service(pb.DESCRIPTOR)


@service.upload(pb.UploadSourceRequest, Rule.WRITER)
async def upload_source(
    parts: Parts,
    caller: Caller,
    first: pb.UploadSourceRequest,
    rest: AsyncIterator[pb.UploadSourceRequest],
) -> pb.UploadSourceResponse:
    return await uploads.upload_source(parts.instance, caller, first, rest)


@service.read(pb.GetSourceRequest, Rule.READER)
def get_source(view: View, request: pb.GetSourceRequest) -> pb.GetSourceResponse:
    return pb.GetSourceResponse(source=_described(view, request.source_id))


def _described(view: View, source_id: str) -> pb.Source:
    if is_source_id(source_id):
        types = view.caller.readable_types()
        for source in sources.described(view.connection, view.space, [source_id], types):
            return source
    raise source_not_found(source_id)


@service.read(pb.ListSourcesRequest, Rule.READER)
def list_sources(view: View, request: pb.ListSourcesRequest) -> pb.ListSourcesResponse:
    tokens, size = PageTokens(str, view, request), page_size_of(request.page_size)
    after, types = tokens.place() or "", view.caller.readable_types()
    found = sources.page_after(view.connection, view.space, after, types, size + 1)
    response = pb.ListSourcesResponse()
    placed = ((source.source_id, source) for source in found)
    response.next_page_token = fill(response.sources, placed, tokens, size)
    return response


@service.stream(pb.DownloadSourceRequest, Rule.READER)
async def download_source(
    parts: Parts, caller: Caller, request: pb.DownloadSourceRequest, receiver: Receiver
) -> None:
    """Each piece is a read of its own, so a slow receiver holds no connection."""
    answer, source_id = parts.reader.answer, request.source_id
    source = await answer(caller, _described, source_id)
    await receiver.send(pb.DownloadSourceResponse(source=source))
    for number in range(sources.piece_count(source)):
        content = await answer(caller, _piece, (source_id, number))
        await receiver.send(pb.DownloadSourceResponse(content=content))


def _piece(view: View, wanted: tuple[str, int]) -> bytes:
    if content := sources.piece(view.connection, view.space, *wanted):
        return content
    raise source_not_found(wanted[0])
