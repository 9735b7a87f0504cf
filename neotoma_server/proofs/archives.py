"""Streams a space's log and sources as an archive, and takes in an archive's writes.

Each response of an export is a short read of its own, so a slow receiver holds no connection. That
is still one moment of the log, because nothing before the checkpoint changes, erasure aside. An
import checks each write's signatures, and adds it as it would a peer's.
"""

from collections.abc import AsyncGenerator, Callable
from hashlib import sha256

from google.protobuf.message import DecodeError

from neotoma._protocol.signing import ARCHIVE_TAG, FORMAT_VERSION, description_of
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.access_pb2 import ACTION_ERASE
from neotoma.v1.archive_service_pb2 import (
    ArchiveEnd,
    ArchivePart,
    ArchiveStart,
    ExportRequest,
    ExportResponse,
    ImportRequest,
    ImportResponse,
)
from neotoma.v1.proof_pb2 import Checkpoint, LoggedWrite
from neotoma.v1.source_service_pb2 import Source
from neotoma_server.access.grants import Caller
from neotoma_server.core.arrivals import Arrival, arrival_of, receipt_of
from neotoma_server.core.errors import Refusal, log_damaged
from neotoma_server.core.limits import MAX_BATCH_OBSERVATIONS, MAX_PAGE_BYTES
from neotoma_server.core.names import EVERYTHING
from neotoma_server.core.values import timestamp
from neotoma_server.instance import Instance
from neotoma_server.proofs.checkpoints import checkpoint_of
from neotoma_server.read.view import Request, Response, View, read
from neotoma_server.signals.feed import announcement_of
from neotoma_server.store import erasures, sources, writes
from neotoma_server.write.commit import Committed
from neotoma_server.write.log import receive
from neotoma_server.write.workspace import Workspace

_SOURCES_PER_READ = 100


async def export(
    instance: Instance, caller: Caller, request: ExportRequest
) -> AsyncGenerator[ExportResponse]:
    checkpoint = await instance.database.read(
        read, instance, caller, lambda view, _: checkpoint_of(view), None
    )
    size = Checkpoint.FromString(checkpoint.checkpoint).size

    async def fetch(answer: Callable[[View, Request], Response], wanted: Request) -> Response:
        def unless_erased(view: View, wanted: Request) -> Response:
            if erasures.count(view.connection, view.space, after=size):
                message = "Something was erased during the export. Export again."
                raise Refusal(reasons.ERROR_REASON_ERASED_MEANWHILE, message)
            return answer(view, wanted)

        return await instance.database.read(read, instance, caller, unless_erased, wanted)

    start = ArchiveStart(
        format_version=FORMAT_VERSION, instance_key=instance.key.public_key, checkpoint=checkpoint
    )
    yield ExportResponse(parts=[ArchivePart(start=start)])
    position = 0
    while position < size:
        response = await fetch(_writes_after, (position, size))
        yield response
        last = response.parts[-1].write
        position = last.position + len(last.indexes) - 1

    described, after = sha256(), None if request.log_only else ""
    # The read that finds no more sources is also the last check for an erasure.
    while page := await fetch(_sources_after, after):
        for source in page:
            described.update(description_of(source))
            yield ExportResponse(parts=[ArchivePart(source=source)])
            for number in range(sources.piece_count(source)):
                content = await fetch(_piece, (source.source_id, number))
                yield ExportResponse(parts=[ArchivePart(content=content)])
        after = page[-1].source_id
    signature = instance.key.sign(ARCHIVE_TAG + described.digest() + checkpoint.checkpoint)
    end = ArchiveEnd(sources_hash=described.digest(), signature=signature)
    yield ExportResponse(parts=[ArchivePart(end=end)])


def _writes_after(view: View, bounds: tuple[int, int]) -> ExportResponse:
    response, size_bytes = ExportResponse(), 0
    for write in writes.page_after(view.connection, view.space, *bounds):
        if not write.observations:
            raise log_damaged(write.row.position)
        try:
            accepted = write.accepted({r.write_index: write.body(r) for r in write.observations})
            logged = LoggedWrite(
                accepted=accepted,
                indexes=[row.write_index for row in write.observations],
                position=write.row.position,
                recorded_at=timestamp(write.row.recorded_at_us),
            )
        except (DecodeError, ValueError):
            raise log_damaged(write.row.position) from None
        size_bytes += logged.ByteSize()
        if response.parts and size_bytes > MAX_PAGE_BYTES:
            break
        response.parts.add(write=logged)
    if not response.parts:
        raise log_damaged(bounds[0] + 1)
    return response


def _sources_after(view: View, after: str | None) -> list[Source]:
    if after is None:
        return []
    return sources.page_after(view.connection, view.space, after, None, _SOURCES_PER_READ)


def _piece(view: View, wanted: tuple[str, int]) -> bytes:
    if content := sources.piece(view.connection, view.space, *wanted):
        return content
    message = f"A part of the source {wanted[0]} is missing. Run `neotoma verify`."
    raise Refusal(reasons.ERROR_REASON_DAMAGED, message)


def arrivals_of(caller: Caller, request: ImportRequest) -> list[Arrival]:
    sent = (sum(map(bool, accepted.write.observations)) for accepted in request.writes)
    if len(request.writes) > MAX_BATCH_OBSERVATIONS or sum(sent) > MAX_BATCH_OBSERVATIONS:
        message = f"Import at most {MAX_BATCH_OBSERVATIONS} observations at once."
        raise Refusal(reasons.ERROR_REASON_LIMIT_EXCEEDED, message)
    arrivals = []
    for number, accepted in enumerate(request.writes):
        try:
            arrival = arrival_of(accepted, receipt_of(accepted), caller.space)
            bodies = enumerate(accepted.write.observations)
            arrival.records = [arrival.record_of(index, body) for index, body in bodies if body]
        except Refusal as refusal:
            raise Refusal.of([refusal.at(f"writes[{number}]")]) from None
        # An erasure destroys what is here already, whoever signed it.
        for record in arrival.records:
            if record.observation.HasField("erase"):
                is_of_source = not record.entity_id  # Any type may cite it.
                caller.require(
                    ACTION_ERASE, EVERYTHING if is_of_source else record.observation.entity_type
                )
        arrivals.append(arrival)
    return arrivals


def commit_import(
    instance: Instance, space: str, arrivals: list[Arrival]
) -> Committed[ImportResponse]:
    with instance.database.writing() as connection:
        workspace = Workspace(instance, connection, space)
        added = receive(workspace, arrivals, via=None)
        workspace.commit(announcement_of(space))
    response = ImportResponse(added=added, position=workspace.head.position)
    return Committed(response, workspace.first_head, workspace.event_batches)
