"""Taking a space out as an archive, and bringing one in."""

import math
from dataclasses import dataclass
from functools import partial

from neotoma.errors import NeotomaError
from neotoma.operations.exchange import exchange
from neotoma.operations.history import read_entry
from neotoma.operations.instance import info
from neotoma.operations.proofs import instance_key, of_this_space
from neotoma.operations.sources import upload_source
from neotoma.operations.steps import Method, Operation, Receive, Work
from neotoma.output_files import Destination
from neotoma.proofs.archives import Archive, ArchiveCheck, Progress
from neotoma.proofs.checkpoints import instance_key_from
from neotoma.proofs.part_files import ARCHIVE, Origin, PartReader, PartWriter
from neotoma.proofs.unpacking import Batch, SpooledSource, observation_id_at, unpacked
from neotoma.schemas import checked_flag
from neotoma.session import Session
from neotoma.transport import ended_early
from neotoma.v1 import archive_service_pb2 as service
from neotoma.v1.archive_service_pb2 import ArchivePart

_EXPORT = Method("ArchiveService/Export", service.ExportResponse, streams=True)
_IMPORT = Method("ArchiveService/Import", service.ImportResponse)


@dataclass(slots=True)
class Imported:
    archive: Archive
    # Those that were new here. The others were known, or had been erased.
    observations_added: int = 0
    sources_stored: int = 0
    # Sources that had been erased here.
    sources_skipped: int = 0


def export_archive(
    session: Session,
    to: Destination,
    *,
    overwrite: bool = False,
    on_progress: Progress | None = None,
) -> Operation[Archive]:
    """Write the log as of now, with its sources. A path appears only once all of it is checked."""
    key = yield from instance_key(session)
    with (
        PartWriter(ARCHIVE, to, overwrite) as writer,
        ArchiveCheck(key, on_progress=on_progress) as check,
    ):
        yield Work(writer.begin)
        archive = yield from receive_archive(session, check, writer)
        yield Work(writer.commit)
    return archive


def receive_archive(
    session: Session, check: ArchiveCheck, writer: PartWriter[ArchivePart] | None = None
) -> Operation[Archive]:
    session.drop_token()  # The stream ends when its token does.
    response = yield from exchange(session, _EXPORT, service.ExportRequest(space=session.space))
    while response is not None:
        yield Work(partial(check.add, response.parts))
        if writer:
            yield Work(partial(writer.add, response.parts))
        response = yield Receive(session.timeout_seconds)
    if not check.is_complete:
        raise ended_early(session.address)
    of_this_space(session, check.checkpoint)
    return check.result()


def import_archive(
    session: Session,
    file: Origin,
    *,
    merge: bool = False,
    public_key: bytes | str | None = None,
    dry_run: bool = False,
    on_progress: Progress | None = None,
) -> Operation[Imported]:
    """Check all of an archive, then add it. An import that was interrupted can be repeated.

    A space that holds anything else needs `merge`. With `public_key`, only that instance's
    archive is taken.
    """
    merge, dry_run = checked_flag(merge, "merge"), checked_flag(dry_run, "dry_run")
    key = None if public_key is None else instance_key_from(public_key)
    with PartReader(ARCHIVE, file) as parts:
        yield Work(parts.open)
        # Before the long check, so that a missing server, space or grant is heard of at once.
        yield from exchange(session, _IMPORT, service.ImportRequest(space=session.space))
        with ArchiveCheck(key, on_progress=on_progress) as check:
            yield Work(partial(check.add, parts))
            imported = Imported(check.result())
        if (space := imported.archive.checkpoint.space) != session.space:
            message = (
                f"The archive's writes are signed for the space {space}, not {session.space}. "
                f"Import it with --space {space}, after `neotoma space create {space}` if need be."
            )
            raise NeotomaError("FAILED_PRECONDITION", "WRONG_SPACE", message)
        if not merge:
            yield from _require_empty_or_begun(session, parts, imported.archive)
        if not dry_run:
            yield from _store(session, parts, imported, on_progress or (lambda *_: None))
    return imported


def _require_empty_or_begun(
    session: Session, parts: PartReader[ArchivePart], archive: Archive
) -> Operation[None]:
    """An import that was begun has left a space that ends as the archive does at that length."""
    if not (position := (yield from info(session)).position):
        return
    if expected := (yield Work(partial(observation_id_at, parts, position))):
        try:
            if (yield from read_entry(session, expected)).provenance.position == position:
                return
        except NeotomaError as error:
            if error.reason not in ("OBSERVATION_NOT_FOUND", "NOT_GRANTED"):
                raise
    message = (
        f"The space {session.space} is not empty. To add the archive to what it holds, which "
        "cannot be undone, ask to merge (merge=True, or --merge)."
    )
    if archive.erasures:
        message += " The archive holds erasures, and they would apply here too."
    raise NeotomaError("FAILED_PRECONDITION", "SPACE_NOT_EMPTY", message)


def _store(
    session: Session, parts: PartReader[ArchivePart], imported: Imported, on_progress: Progress
) -> Operation[None]:
    items, archive = unpacked(parts), imported.archive
    while item := (yield Work(partial(next, items, None))):
        if isinstance(item, Batch):
            request = service.ImportRequest(space=session.space, writes=item.writes)
            # A merge or a schema change may replay much history.
            response = yield from exchange(session, _IMPORT, request, math.inf)
            imported.observations_added += response.added
            on_progress("import", item.last_position, archive.checkpoint.position)
        else:
            is_stored = yield from _upload(session, item)
            imported.sources_stored += is_stored
            imported.sources_skipped += not is_stored
            on_progress(
                "upload", imported.sources_stored + imported.sources_skipped, archive.sources
            )


def _upload(session: Session, spooled: SpooledSource) -> Operation[bool]:
    source, content = spooled
    try:
        yield from upload_source(session, content, name=source.name, media_type=source.media_type)
    except NeotomaError as error:
        if error.reason != "SOURCE_ERASED":
            raise
        return False
    return True
