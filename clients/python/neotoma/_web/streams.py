"""The server's streams as HTTP responses: events, and sources.

Each waits for the stream's first message, so that a refusal still gets its own status.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing
from hashlib import sha256
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

from neotoma._cli.text import printable, to_json
from neotoma._web.gateway import Caller
from neotoma._web.problems import error_document
from neotoma.errors import NeotomaError
from neotoma.operations.events import WATCH
from neotoma.operations.sources import DOWNLOAD
from neotoma.v1.event_service_pb2 import WatchRequest, WatchResponse
from neotoma.v1.source_service_pb2 import DownloadSourceRequest


async def server_sent_events(
    caller: Caller, request: WatchRequest, frames_of: Callable[[WatchResponse], Iterable[str]]
) -> Response:
    responses = caller.stream(WATCH, request)
    first = await anext(responses)

    async def body() -> AsyncIterator[str]:
        async with aclosing(responses):
            yield "retry: 1000\n" + "".join(frames_of(first))
            try:
                async for response in responses:
                    yield "".join(frames_of(response))
            except NeotomaError as error:
                yield f"event: failure\ndata: {to_json(error_document(error))}\n\n"

    # The header stops nginx from holding events back.
    return StreamingResponse(body(), 200, {"X-Accel-Buffering": "no"}, "text/event-stream")


async def download(caller: Caller, source_id: str) -> Response:
    """Always an attachment of no known type, so that no browser shows or runs it."""
    request = DownloadSourceRequest(space=caller.session.space, source_id=source_id)
    responses = caller.stream(DOWNLOAD, request)
    first = await anext(responses)

    async def body() -> AsyncIterator[bytes]:
        # The last piece waits for the check, so that damaged content never arrives whole.
        held, digest = first.content, sha256(first.content)
        async with aclosing(responses):
            async for response in responses:
                yield held
                held = response.content
                digest.update(held)
        if digest.hexdigest() != source_id:
            raise NeotomaError("DATA_LOSS", "DAMAGED", f"Source {source_id} fails its hash.")
        yield held

    name = quote(printable(first.source.name) or source_id, safe="")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "Content-Length": str(first.source.size_bytes),
    }
    return StreamingResponse(body(), 200, headers, "application/octet-stream")
