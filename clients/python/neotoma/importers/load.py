"""Writes a table in batches, once every row is known to be good.

Each batch is one write, under an idempotency key that depends only on the file, the batch and the
writer. So importing a file again adds nothing, and completes an import that was cut short.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256

from neotoma.client import Client
from neotoma.drafts import Draft
from neotoma.errors import Fault, NeotomaError
from neotoma.importers.options import ImportOptions
from neotoma.importers.rows import RowReader
from neotoma.importers.table import Table
from neotoma.operations.writes import WriteResult
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.value_pb2 import Value

# Changing these moves the batches' bounds, so that a file imported before would count as new.
BATCH_ROWS = 500
BATCH_BYTES = 1024 * 1024

_IMPORT_TAG = b"neotoma.import.v1\n"
_MAX_FAULTS_SHOWN = 20
_FAULT_PATH = re.compile(r"observations\[(\d+)\]\.?(.*)", re.DOTALL)

# Is told the stage ("Checking" or "Storing") and the number of rows done in it.
Progress = Callable[[str, int], None]


@dataclass(slots=True)
class ImportReport:
    fields: list[str]
    notes: list[str]
    rows: int = 0
    observations_added: int = 0
    already_imported: int = 0
    # A dry run cannot tell: its batches do not see each other.
    entities_created: int | None = 0
    position: int | None = None

    def count(self, result: WriteResult) -> None:
        self.rows += len(result.results)
        if result.replayed:
            self.already_imported += len(result.results)
            return
        self.observations_added += len(result.results)
        if self.entities_created is not None:
            self.entities_created += sum(outcome.created for outcome in result.results)
            self.position = result.position


@dataclass(slots=True)
class _Batch:
    row_numbers: list[int] = field(default_factory=list)
    drafts: list[Draft] = field(default_factory=list)
    size_bytes: int = 0


def import_table(
    client: Client, table: Table, options: ImportOptions, progress: Progress = lambda *_: None
) -> ImportReport:
    """Raises NeotomaError, with a fault for each bad row, before anything is stored."""
    run = _Import(client, table, options, progress)
    rehearsal = run.rehearse()
    return rehearsal if options.dry_run or not rehearsal.observations_added else run.store()


class _Import:
    def __init__(self, client: Client, table: Table, options: ImportOptions, progress: Progress):
        self._client = client
        self._table = table
        self._progress = progress
        self._is_dry_run = options.dry_run
        self._fields = client.field_settings(options.type)
        self._reader = RowReader(table, self._fields, options)
        self._faults: list[Fault] = []
        self._fault_count = 0
        self._required_by_key: dict[str, dict[str, bytes]] = {}

    def rehearse(self) -> ImportReport:
        """The server has the last word on a row, so it is asked, by dry runs."""
        report = self._new_report()
        if self._is_dry_run:
            report.entities_created = None
        for batch in self._batches():
            try:
                report.count(self._dry_run(batch))
            except NeotomaError as error:
                if not (faults := self._row_faults(batch, error)):
                    raise
                self._record(faults, error.fault_count)
            self._progress("Checking", report.rows)
        if self._faults:
            problems = f"{self._fault_count:,} problem{'s' * (self._fault_count > 1)}"
            message = f"{self._table.name} has {problems}, so nothing was stored."
            faults = sorted(self._faults, key=lambda fault: int(re.findall(r"\d+", fault.field)[0]))
            raise NeotomaError(
                "INVALID_ARGUMENT", faults[0].reason, message, faults, self._fault_count
            )
        return report

    def store(self) -> ImportReport:
        report = self._new_report()
        for batch in self._batches():
            try:
                key = self._idempotency_key(batch)
                report.count(self._client.write(batch.drafts, idempotency_key=key))
            except NeotomaError as error:
                error.faults = self._row_faults(batch, error) or error.faults
                error.message += (
                    f" The rows before row {batch.row_numbers[0]} are stored;"
                    " import the same file again to store the rest."
                )
                raise
            self._progress("Storing", report.rows)
        return report

    def _dry_run(self, batch: _Batch) -> WriteResult:
        key = self._idempotency_key(batch)
        completed = [self._with_required_fields(draft) for draft in batch.drafts]
        try:
            return self._client.write(batch.drafts, idempotency_key=key, dry_run=True)
        except NeotomaError as error:
            if error.reason != "SCHEMA_VIOLATION" or completed == batch.drafts:
                raise
        return self._client.write(completed, dry_run=True)

    def _with_required_fields(self, draft: Draft) -> Draft:
        """Add what earlier rows will have stored by then, which a dry run would find missing."""
        required = [name for name, settings in self._fields.items() if settings.get("required")]
        if not required or not draft.observation.key:
            return draft
        earlier = self._required_by_key.setdefault(draft.observation.key, {})
        completed = Observation()
        completed.CopyFrom(draft.observation)
        values = completed.facts.fields
        for name in required:
            if name in values:
                earlier[name] = values[name].SerializeToString()
            elif name in earlier:
                values[name].CopyFrom(Value.FromString(earlier[name]))
        return Draft(completed)

    def _batches(self) -> Iterator[_Batch]:
        batch = _Batch()
        for number, draft in self._reader.drafts():
            if isinstance(draft, list):
                self._record(draft, len(draft))
                continue
            size_bytes = draft.observation.ByteSize()
            is_full = len(batch.drafts) == BATCH_ROWS or batch.size_bytes + size_bytes > BATCH_BYTES
            if is_full and batch.drafts:
                yield batch
                batch = _Batch()
            batch.row_numbers.append(number)
            batch.drafts.append(draft)
            batch.size_bytes += size_bytes
        if batch.drafts:
            yield batch

    def _idempotency_key(self, batch: _Batch) -> str:
        """The key is public for ever. Made by signing, it cannot confirm a guess at the file."""
        content = sha256(self._table.content_hash)
        for draft in batch.drafts:
            content.update(sha256(draft.observation.SerializeToString(deterministic=True)).digest())
        signature = self._client.session.key.sign(_IMPORT_TAG + content.digest())
        return f"import-{sha256(signature).hexdigest()[:40]}"

    def _row_faults(self, batch: _Batch, error: NeotomaError) -> list[Fault]:
        if error.code != "INVALID_ARGUMENT":
            return []
        if error.reason == "LIMIT_EXCEEDED" and len(batch.drafts) == 1 and error.faults:
            path = error.faults[0].field.partition(".")[2]
            return [self._reader.locate(batch.row_numbers[0], path, error.faults[0])]
        return [
            self._reader.locate(batch.row_numbers[int(found[1])], found[2], fault)
            for fault in error.faults
            if (found := _FAULT_PATH.fullmatch(fault.field))
        ]

    def _record(self, faults: list[Fault], count: int) -> None:
        self._faults += faults[: _MAX_FAULTS_SHOWN - len(self._faults)]
        self._fault_count += count

    def _new_report(self) -> ImportReport:
        return ImportReport(self._reader.field_names, self._table.notes)
