"""A whole space: taken out as an archive, brought in from one, or verified.

The server alone can replay a space, so it verifies the snapshots. This client trusts it for nothing
else, and checks the log as it would check an archive.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from neotoma._client.connection import Session
from neotoma._client.history import read_entry
from neotoma._client.offline.archives import (
    Archive,
    ArchiveCheck,
    Batch,
    Progress,
    SpooledSource,
    observation_id_at,
    unpacked,
)
from neotoma._client.offline.checkpoints import Checkpoint, Unsound, instance_key_from
from neotoma._client.offline.part_files import ARCHIVE, Origin, PartReader, PartWriter
from neotoma._client.output_files import Destination
from neotoma._client.proofs import checkpoint_file, instance_key, of_this_space
from neotoma._client.sources import upload_source
from neotoma._client.spaces import info
from neotoma._client.steps import Method, Operation, Receive, Work, exchange
from neotoma._client.values import checked_flag
from neotoma._protocol.channels import ended_early
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma.v1 import archive_service_pb2, proof_service_pb2
from neotoma.v1.archive_service_pb2 import ArchivePart

_EXPORT = Method("ArchiveService/Export", archive_service_pb2.ExportResponse, streams=True)
_IMPORT = Method("ArchiveService/Import", archive_service_pb2.ImportResponse)

Checker = Literal["server", "client"]

_VERIFY = Method("ProofService/Verify", proof_service_pb2.VerifyResponse, streams=True)
_FINDINGS = ("DAMAGED", "LOG_ROLLED_BACK", "LOG_REWRITTEN")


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
    response = yield from exchange(
        session, _EXPORT, archive_service_pb2.ExportRequest(space=session.space)
    )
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
        yield from exchange(
            session, _IMPORT, archive_service_pb2.ImportRequest(space=session.space)
        )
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
            request = archive_service_pb2.ImportRequest(space=session.space, writes=item.writes)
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


@dataclass(frozen=True, slots=True)
class Damage:
    """The first fault that one side found. At most one of the last three says where."""

    found_by: Checker
    message: str
    position: int | None = None
    source_id: str | None = None
    entity_id: str | None = None


@dataclass(slots=True)
class Verification:
    damage: list[Damage] = field(default_factory=list)
    # How much was found sound. Only the server checks entities.
    observations: int = 0
    sources: int = 0
    entities: int = 0
    # The kept checkpoint that the log was found to extend.
    extends: Checkpoint | None = None

    @property
    def sound(self) -> bool:
        return not self.damage

    def joined_with(self, other: "Verification") -> "Verification":
        return Verification(
            self.damage + other.damage,
            max(self.observations, other.observations),
            max(self.sources, other.sources),
            max(self.entities, other.entities),
            self.extends or other.extends,
        )


def verify(
    session: Session,
    *,
    only: Checker | None = None,
    checkpoint_file: str | Path | None = None,
    on_progress: Progress | None = None,
) -> Operation[Verification]:
    """Have the server check its database, then check its whole log here. Damage is returned.

    A log that this client finds sound leaves its checkpoint in `checkpoint_file`.
    """
    if only not in (None, "server", "client"):
        raise invalid("only", 'Expected "server" or "client".')
    found = Verification()
    if only != "client":
        found = yield from _by_server(session, on_progress)
    if only != "server":
        found = found.joined_with((yield from _by_client(session, checkpoint_file, on_progress)))
    return found


def _by_server(session: Session, on_progress: Progress | None) -> Operation[Verification]:
    session.drop_token()  # The stream ends when its token does.
    step = yield from exchange(
        session, _VERIFY, proof_service_pb2.VerifyRequest(space=session.space), math.inf
    )
    while not step.is_done:
        if on_progress:
            done = step.observations_checked + min(step.observations_replayed, step.size)
            on_progress("server", done, 2 * step.size)
        if (step := (yield Receive())) is None:
            raise ended_early(session.address)
    found = Verification([], step.observations_checked, step.sources_checked, step.entities_checked)
    if step.HasField("damage"):
        fault = step.damage
        where = fault.position or None, fault.source_id or None, fault.entity_id or None
        found.damage.append(Damage("server", fault.message, *where))
    return found


def _by_client(
    session: Session, file: str | Path | None, on_progress: Progress | None
) -> Operation[Verification]:
    key = yield from instance_key(session)
    keeper = checkpoint_file(session, key, file)
    yield Work(keeper.load)
    with ArchiveCheck(key, keeper.kept, on_progress) as check:
        try:
            archive = yield from receive_archive(session, check)
        except Unsound as fault:
            where = fault.position or None, fault.source_id or None
            return Verification([Damage("client", fault.cause, *where)])
        except NeotomaError as error:
            if error.reason not in _FINDINGS:
                raise
            return Verification([Damage("client", error.message)])
    yield Work(partial(keeper.save, check.start.checkpoint))
    return Verification([], archive.checkpoint.position, archive.sources, extends=keeper.kept)
