"""Carries out a plan: checks all of it, leaves out what the log has, and writes the rest.

Each batch is one write. An import that is cut short leaves whole batches, and the next one finds
them in the log.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from hashlib import sha256
from operator import attrgetter
from typing import Any

from neotoma._importers.batches import batches, overlapped
from neotoma._importers.checking import Checker
from neotoma._importers.plan import Attachment, ImportReport, Plan
from neotoma._importers.staging import Staged, Staging
from neotoma.client import Client
from neotoma.errors import NeotomaError
from neotoma.limits import MAX_PAGE_SIZE
from neotoma.operations import bulk
from neotoma.operations.writes import signed
from neotoma.v1.history_service_pb2 import ListObservationsRequest, LogEntry
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE
from neotoma.v1.write_pb2 import SignedWrite
from neotoma.v1.write_service_pb2 import WriteResponse

_IMPORT_TAG = b"neotoma.import.v1\n"
# Beyond this, one pass over the types' observations beats a query for each source.
_MAX_SOURCES_QUERIED = 100
_TYPES_PER_QUERY = 1000

# Is told the stage, how many observations it has dealt with, and of how many if that is known.
Progress = Callable[[str, int, int | None], None]


def load(
    client: Client,
    plan: Plan,
    *,
    dry_run: bool = False,
    include_erased: bool = False,
    progress: Progress = lambda *_: None,
) -> ImportReport:
    """Raises NeotomaError, with a fault for each bad row, before anything is stored."""
    try:
        with closing(Staging()) as staging:
            run = _Load(client, plan, staging, progress)
            run.prepare(include_erased)
            return run.rehearse() if dry_run else run.store()
    except sqlite3.OperationalError as error:
        message = f"The import's temporary file failed: {error}. TMPDIR chooses its folder."
        raise NeotomaError("RESOURCE_EXHAUSTED", "INVALID_FILE", message) from None


class _Load:
    def __init__(self, client: Client, plan: Plan, staging: Staging, progress: Progress) -> None:
        self._client = client
        self._plan = plan
        self._staging = staging
        self._progress = progress
        self._report = ImportReport()
        # The position of the last earlier import or erasure, which sets this import apart.
        self._since = 0
        # By ID, the sources to store.
        self._attachments: dict[str, Attachment] = {}

    def prepare(self, include_erased: bool) -> None:
        report, staging = self._report, self._staging
        writer_name = self._client.whoami().name
        checker = Checker(self._client, self._plan)
        for report.rows in checker.stage(staging):
            self._progress("Checking", report.rows, None)
        erasures = self._log(kinds=[OBSERVATION_KIND_ERASE])
        erased_at = {entry.entity_id: entry.provenance.position for entry in erasures}
        holding_erased: set[str] = set()
        if not include_erased:
            entity_ids = filter(None, erased_at)  # The erasure of a source names no entity.
            report.left_out_as_erased, holding_erased = staging.drop_erased(entity_ids)
        last_imported = staging.drop_logged(self._imported_before(writer_name))
        self._since = max([last_imported, *erased_at.values()])
        report.already_imported = report.rows - report.left_out_as_erased - len(staging)
        checker.check_required_fields(staging)
        for source_id in staging.distinct("source_id"):
            if (attachment := self._plan.cited.get(source_id)) and source_id in holding_erased:
                report.sources_left_out.append(source_id)  # To keep it would undo the erasure.
            elif attachment:
                self._attachments[source_id] = attachment
        self._attachments |= self._plan.uncited

    def rehearse(self) -> ImportReport:
        self._report.observations_added = len(self._staging)
        self._report.entities_created = None
        return self._report

    def store(self) -> ImportReport:
        report, plan, total = self._report, self._plan, len(self._staging)
        self._keep_sources()
        for patch in plan.patches:
            self._client.write([patch])
        done = created = 0
        writes = map(self._signed, batches(self._staging, attrgetter("observation")))
        for (place, _), call in overlapped(self._send, writes):
            try:
                reply = call.result()
            except NeotomaError as error:
                if done or error.code != "INVALID_ARGUMENT":
                    error.message += (
                        f" The import stopped at {place}. Run it again to store the rest."
                    )
                raise
            done += len(reply.results)
            if reply.replayed:
                report.already_imported += len(reply.results)
            else:
                report.observations_added += len(reply.results)
                created += sum(result.created for result in reply.results[:])
                report.position = reply.position
            self._progress("Storing", done, total)
        report.entities_created = created
        return report

    def _imported_before(self, writer_name: str) -> Iterator[LogEntry]:
        names = self._staging.distinct("source_name", _MAX_SOURCES_QUERIED + 1)
        if "" in names or len(names) > _MAX_SOURCES_QUERIED:
            names = [""]
        entries = (e for n in names for e in self._log(writer_name=writer_name, source_name=n))
        for count, entry in enumerate(entries):
            if count % MAX_PAGE_SIZE == 0:
                self._progress("Comparing", count, None)
            yield entry

    def _log(self, **conditions: Any) -> Iterator[LogEntry]:
        """Of the staged types, as far as this key may read them."""
        session, types = self._client.session, self._staging.distinct("entity_type")
        for start in range(0, len(types), _TYPES_PER_QUERY):
            request = ListObservationsRequest(
                space=session.space,
                entity_types=types[start : start + _TYPES_PER_QUERY],
                page_size=MAX_PAGE_SIZE,
                **conditions,
            )
            try:
                yield from self._client._run_paged(bulk.log_entries(session, request))
            except NeotomaError as error:
                if error.reason != "NOT_GRANTED":
                    raise

    def _keep_sources(self) -> None:
        for done, (source_id, attachment) in enumerate(self._attachments.items()):
            self._progress("Keeping sources", done, len(self._attachments))
            try:
                with attachment.open() as content:
                    name, media_type = attachment.name, attachment.media_type
                    self._client.upload_source(content, name=name, media_type=media_type)
            except NeotomaError as error:
                if error.reason != "SOURCE_ERASED":
                    error.message = f"{attachment.name}: {error.message}"
                    raise
                self._report.sources_left_out.append(source_id)

    def _signed(self, batch: list[Staged]) -> tuple[str, SignedWrite]:
        """The idempotency key makes a repeat harmless where the log could not show it: two imports
        at once, or a key that may not read. Made by signing, it cannot confirm a guess at the file.
        """
        session, observations = self._client.session, [each.observation for each in batch]
        content = sha256(b"%d\n" % self._since)
        left_out = set(self._report.sources_left_out)
        for observation in observations:
            if left_out and observation.source.source_id in left_out:
                observation.source.ClearField("source_id")
            content.update(sha256(observation.SerializeToString(deterministic=True)).digest())
        signature = session.key.sign(_IMPORT_TAG + content.digest())
        key = f"import-{sha256(signature).hexdigest()[:40]}"
        return batch[0].place, signed(session, observations, key)

    def _send(self, placed: tuple[str, SignedWrite]) -> WriteResponse:
        return self._client._run(bulk.send(self._client.session, placed[1]))
