"""Carries out a plan: checks all of it, leaves out what the log has, and writes the rest.

Every bad row is found before the first is stored, and the server has the last word on each. Both
checking and writing go in batches, and the server is kept busy with one while the next is made.

Each batch is one write. An import that is cut short leaves whole batches, and the next one finds
them in the log.
"""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from hashlib import sha256
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

from neotoma import Client, Draft, Fault, NeotomaError
from neotoma._client.writes import check, log_entries, send, signed
from neotoma._documents.results import counted
from neotoma._importers.backlog import Backlog, Staged
from neotoma._importers.footprint import Footprint
from neotoma._importers.plans import Attachment, ImportReport, Plan
from neotoma._importers.refusals import BadRowsError
from neotoma._protocol.errors import excerpt
from neotoma._protocol.limits import MAX_PAGE_SIZE
from neotoma.v1.history_service_pb2 import ListObservationsRequest, LogEntry
from neotoma.v1.observation_pb2 import OBSERVATION_KIND_ERASE, Observation
from neotoma.v1.value_pb2 import Value
from neotoma.v1.write_pb2 import SignedWrite
from neotoma.v1.write_service_pb2 import WARNING_KIND_REVERTED, WriteResponse

_IMPORT_TAG = b"neotoma.import.v1\n"
# Beyond this, one pass over the types' observations beats a query for each source.
_MAX_SOURCES_QUERIED = 100
_TYPES_PER_QUERY = 1000

# Is told the stage, how many observations it has dealt with, and of how many if that is known.
Progress = Callable[[str, int, int | None], None]

# By what `_outcomes` tells of an observation.
_NOTES = {
    "alike": "New entities that share an identifier with another: {:,}. `neotoma merge` joins two.",
    "reverted": "Stored, but covered by an ongoing revert: {:,}. `neotoma reverts` lists those.",
    "replayed": "Stored before, but not readable with this key: {:,}. If that import has been"
    " reverted, give another --source to store them again.",
}

_MAX_FAULTS_SHOWN = 20
_MAX_DISAGREEMENTS_SHOWN = 5
_FAULT_PATH = re.compile(r"observations\[(\d+)\]\.?(.*)", re.DOTALL)

_Placed = tuple[str, Observation]
_Batch = list[_Placed]
# Is told faults by place, and how many there are in all.
_OnRefusal = Callable[[dict[str, list[Fault]], int], bool]
# The place of its first observation, the write, and what it holds.
_Signed = tuple[str, SignedWrite, list[Observation]]

T = TypeVar("T")
Result = TypeVar("Result")

BATCH_ROWS = 500
# Small enough that the reply, which names each field again, stays within its own limit.
BATCH_BYTES = 512 * 1024


def load(
    client: Client,
    plan: Plan,
    *,
    dry_run: bool = False,
    include_erased: bool = False,
    progress: Progress = lambda *_: None,
    shared_options: Sequence[str] = (),
) -> ImportReport:
    """Raises NeotomaError, with a fault for each bad row, before anything is stored."""
    try:
        with closing(Backlog(plan.reread, by_source=plan.by_source)) as backlog:
            run = _Load(client, plan, backlog, progress)
            run.prepare(include_erased, dry_run)
            return run.rehearse() if dry_run else run.store(shared_options)
    except sqlite3.OperationalError as error:
        message = f"The import's temporary file failed: {error}. TMPDIR chooses its folder."
        raise NeotomaError("RESOURCE_EXHAUSTED", "INVALID_FILE", message) from None


class _Load:
    def __init__(self, client: Client, plan: Plan, backlog: Backlog, progress: Progress) -> None:
        self._client = client
        self._plan = plan
        self._backlog = backlog
        self._progress = progress
        self._report = ImportReport()
        self._writer_name = client.whoami().name
        # The position of the last earlier import or erasure, which sets this import apart.
        self._since = 0
        # By ID, the sources to store.
        self._attachments: dict[str, Attachment] = {}

    def prepare(self, include_erased: bool, dry_run: bool) -> None:
        report, backlog = self._report, self._backlog
        checker = _Checker(self._client, self._plan)
        for done in checker.stage(backlog):
            self._progress("Checking", done, None)
        report.rows = len(backlog) + len(checker.bad_places)
        erasures = self._log(kinds=[OBSERVATION_KIND_ERASE])
        erased_at = {entry.entity_id: entry.provenance.position for entry in erasures}
        holding_erased: set[str] = set()
        if not include_erased:
            erased = erased_at.keys() - {""}  # The erasure of a source names no entity.
            formerly = checker.resolved(self._plan.former_names() if erased else ())
            places = (place for (place, _), entity_id in formerly if entity_id in erased)
            report.left_out_as_erased, holding_erased = backlog.drop_erased(erased, places)
        self._since = max(erased_at.values(), default=0)
        self._compare_with_log(checker)
        checker.check_required_fields(backlog)
        if checker.bad_places and self._plan.set_aside:
            self._plan.set_aside(checker.bad_places, dry_run=dry_run)
            report.rows_set_aside = len(checker.bad_places)
            report.problems = list(map(str, checker.faults))
        for source_id in backlog.distinct("source_id"):
            if (attachment := self._plan.cited.get(source_id)) and source_id in holding_erased:
                report.sources_left_out.append(source_id)  # To keep it would undo the erasure.
            elif attachment:
                self._attachments[source_id] = attachment
        self._attachments |= self._plan.uncited

    def _compare_with_log(self, checker: "_Checker") -> None:
        backlog, staged = self._backlog, len(self._backlog)
        backlog.add_logged(self._imported_before())
        made: dict[str, _Batch] = {}
        for (earlier_id, row), entity_id in checker.resolved(backlog.reread_otherwise()):
            if entity_id != earlier_id:
                made.setdefault(entity_id, []).append((earlier_id, row))
        if made:
            backlog.keep_on_entities(made)
        self._count_disagreements()
        backlog.drop_logged()
        self._report.already_imported = staged - len(backlog)

    def _count_disagreements(self) -> None:
        settings = cache(self._client.field_settings)
        places: set[str] = set()
        examples: list[str] = []
        for entity_type, field, differing in self._backlog.disagreements():
            if settings(entity_type).get(field, {}).get("strategy") in ("union", "map"):
                continue
            if len(examples) < _MAX_DISAGREEMENTS_SHOWN and not places.issuperset(differing):
                named = ", ".join(differing[:_MAX_DISAGREEMENTS_SHOWN])
                more = ", …" * (len(differing) > _MAX_DISAGREEMENTS_SHOWN)
                examples.append(f"{named}{more} on {excerpt(field)}")
            places.update(differing)
        self._report.rows_disagreeing = len(places)
        if places:
            self._report.notes.append(
                f"{len(places):,} rows share an entity and disagree, so the last stands, as with"
                f" {'; '.join(examples)}. If they are about different things, undo this, and give"
                " --key-rows or a --key-column that tells them apart."
            )

    def rehearse(self) -> ImportReport:
        self._report.observations_added = len(self._backlog)
        self._report.entities_created = None
        return self._report

    def store(self, shared_options: Sequence[str]) -> ImportReport:
        report, total = self._report, len(self._backlog)
        footprint = Footprint(self._client, self._writer_name)
        self._keep_sources()
        self._patch_schemas(footprint)
        done = 0
        tally: Counter[str] = Counter()
        writes = map(self._signed, _batches(self._backlog, attrgetter("observation")))
        for (place, _, observations), call in _overlapped(self._send, writes):
            try:
                reply = call.result()
            except NeotomaError as error:
                if done or error.code != "INVALID_ARGUMENT":
                    error.message += (
                        f" The import stopped at {place}. Run it again to store the rest."
                    )
                raise
            done += len(reply.results)
            tally.update(_outcomes(reply))
            if not reply.replayed:
                report.position = reply.position
                footprint.add(observations, reply)
            self._progress("Storing", done, total)
        report.already_imported += tally["replayed"]
        report.observations_added = done - tally["replayed"]
        report.entities_created = tally["created"]
        report.notes += [note.format(tally[name]) for name, note in _NOTES.items() if tally[name]]
        report.revert_command = footprint.revert_command(shared_options)
        return report

    def _patch_schemas(self, footprint: Footprint) -> None:
        """A patch cites what all the rows cite, so that it is reverted with them."""
        session, cited = self._client.session, self._backlog.distinct("source_id", 2)
        for patch in (draft.observation for draft in self._plan.patches):
            if len(cited) == 1 and cited[0] not in ("", *self._report.sources_left_out):
                patch.source.source_id = cited[0]
            sending = send(session, signed(session, [patch], ""), patches_schema=True)
            footprint.add([patch], self._client._run(sending))

    def _imported_before(self) -> Iterator[LogEntry]:
        names = self._backlog.distinct("source_name", _MAX_SOURCES_QUERIED + 1)
        if "" in names or len(names) > _MAX_SOURCES_QUERIED:
            names = [""]
        own = partial(self._log, writer_name=self._writer_name)
        entries = (entry for name in names for entry in own(source_name=name))
        for count, entry in enumerate(entries):
            if count % MAX_PAGE_SIZE == 0:
                self._progress("Comparing", count, None)
            # A reverted row is to be stored again, and under another idempotency key.
            self._since = max(self._since, entry.provenance.position)
            if not entry.reverted_by:
                yield entry

    def _log(self, **conditions: Any) -> Iterator[LogEntry]:
        """Of the staged types, as far as this key may read them."""
        session, types = self._client.session, self._backlog.distinct("entity_type")
        for start in range(0, len(types), _TYPES_PER_QUERY):
            request = ListObservationsRequest(
                space=session.space,
                entity_types=types[start : start + _TYPES_PER_QUERY],
                page_size=MAX_PAGE_SIZE,
                **conditions,
            )
            try:
                yield from self._client._run_paged(log_entries(session, request))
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

    def _signed(self, batch: list[Staged]) -> _Signed:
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
        return batch[0].place, signed(session, observations, key), observations

    def _send(self, placed: _Signed) -> WriteResponse:
        return self._client._run(send(self._client.session, placed[1]))


class _Checker:
    def __init__(self, client: Client, plan: Plan) -> None:
        self._client = client
        self._plan = plan
        # The first few.
        self.faults: list[Fault] = []
        self._fault_count = 0
        # Only if the plan sets them aside.
        self.bad_places: set[str] = set()

    def stage(self, backlog: Backlog) -> Iterator[int]:
        """Stages the plan's observations, and yields how many are done."""
        done = 0
        for batch, call in _overlapped(self._check, _batches(self._readable(), itemgetter(1))):
            done += len(batch)
            passed = self._passing(batch, call.result, self._record)
            backlog.add((place, entity_id, each) for (place, each), entity_id in passed)
            yield done
        if not (self.bad_places and len(backlog)):
            self._raise_faults()

    def resolved(self, items: Iterable[_Placed]) -> Iterator[tuple[_Placed, str]]:
        """Each that names an entity, with its ID. These are not to be stored."""
        for batch in _batches(items, itemgetter(1)):
            yield from self._passing(batch, partial(self._check, batch), lambda *_: True)

    def _passing(
        self, batch: _Batch, attempt: Callable[[], list[str]], on_refusal: _OnRefusal
    ) -> Iterable[tuple[_Placed, str]]:
        """Tries again without what was refused, for as long as `on_refusal` says to go on."""
        while batch:
            try:
                return zip(batch, attempt(), strict=True)
            except NeotomaError as error:
                first = len(self._patches_for(batch))
                refused = self._refused([place for place, _ in batch], error, first)
                if not on_refusal(refused, error.fault_count):
                    break
            batch = [placed for placed in batch if placed[0] not in refused]
            attempt = partial(self._check, batch)
        return ()

    def check_required_fields(self, backlog: Backlog) -> None:
        """Only the entity can show whether it has what a row leaves out, so this takes dry runs."""
        for entity_type in backlog.distinct("entity_type"):
            fields = self._client.field_settings(entity_type)
            if not (required := [name for name in fields if fields[name].get("required")]):
                continue
            doubtful = _lacking(required, backlog.by_entity(entity_type))
            for batch in _batches(doubtful, attrgetter("observation")):
                self._try_writing(batch)
        if self.bad_places:
            backlog.drop(self.bad_places)
        else:
            self._raise_faults()

    def _try_writing(self, batch: list[Staged]) -> None:
        while batch:
            try:
                self._client.write([Draft(each.observation) for each in batch], dry_run=True)
                return
            except NeotomaError as error:
                refused = self._refused([each.place for each in batch], error)
                if not self._record(refused, error.fault_count):
                    return
            batch = [each for each in batch if each.place not in refused]

    def _readable(self) -> Iterator[tuple[str, Observation]]:
        for place, outcome in self._plan.items:
            if isinstance(outcome, list):
                self._record({place: outcome}, len(outcome))
            else:
                yield place, outcome

    def _check(self, batch: _Batch) -> list[str]:
        patches = self._patches_for(batch)
        checking = check(self._client.session, [*patches, *map(itemgetter(1), batch)])
        return self._client._run(checking)[len(patches) :]

    def _patches_for(self, batch: _Batch) -> list[Observation]:
        patches = [patch.observation for patch in self._plan.patches]
        types = {observation.entity_type for _, observation in batch} if patches else ()
        return [patch for patch in patches if patch.entity_type in types]

    def _refused(
        self, places: Sequence[str], error: NeotomaError, first: int = 0
    ) -> dict[str, list[Fault]]:
        """`first` is the index in the request of the first place. Raises what is no row's fault."""
        refused: dict[str, list[Fault]] = {}
        for fault in error.faults:
            if not (found := _FAULT_PATH.fullmatch(fault.field)) or int(found[1]) < first:
                raise error
            place = places[int(found[1]) - first]
            within = Fault(found[2], fault.description, fault.reason)
            refused.setdefault(place, []).append(self._plan.locate(place, within))
        if not refused and error.reason == "LIMIT_EXCEEDED" and len(places) == 1:
            refused[places[0]] = [Fault(places[0], error.message, error.reason)]
        if not refused:
            raise error
        return refused

    def _record(self, refused: dict[str, list[Fault]], count: int) -> bool:
        """Returns whether the other rows are still wanted."""
        faults = [fault for of_place in refused.values() for fault in of_place]
        self.faults = sorted([*self.faults, *faults], key=_first_number)[:_MAX_FAULTS_SHOWN]
        if self._plan.set_aside:
            self.bad_places.update(refused)
            count = 0  # Those that were not listed will be refused again.
        self._fault_count += max(count, len(faults))
        return bool(self._plan.set_aside)

    def _raise_faults(self) -> None:
        if faults := self.faults:
            problems = counted(self._fault_count, "problem")
            message = f"{self._plan.name} has {problems}, so nothing was stored."
            reason = faults[0].reason
            raise BadRowsError("INVALID_ARGUMENT", reason, message, faults, self._fault_count)


def _outcomes(reply: WriteResponse) -> Iterator[str]:
    for result in reply.results[:]:
        if reply.replayed:
            yield "replayed"
            continue
        if result.created:
            yield "created"
        if result.possible_duplicates:
            yield "alike"
        if any(warning.kind == WARNING_KIND_REVERTED for warning in result.warnings[:]):
            yield "reverted"


def _lacking(required: Sequence[str], by_entity: Iterable[Staged]) -> Iterator[Staged]:
    """The facts that lack a required field, even with what the rows before them will have set."""
    for _, of_entity in groupby(by_entity, attrgetter("entity_id")):
        known: dict[str, Value] = {}
        for staged in of_entity:
            if not staged.observation.HasField("facts"):
                continue
            values = staged.observation.facts.fields
            known |= {name: values[name] for name in required if name in values}
            if len(known) < len(required) or any(v.HasField("null") for v in known.values()):
                for name in known.keys() - values.keys():
                    values[name].CopyFrom(known[name])
                staged.observation.source.ClearField("source_id")  # It is not stored yet.
                yield staged


def _first_number(fault: Fault) -> int:
    found = re.search(r"\d{1,18}", fault.field)
    return int(found[0]) if found else 0


def _batches(items: Iterable[T], observation_of: Callable[[T], Observation]) -> Iterator[list[T]]:
    batch: list[T] = []
    batch_bytes = 0
    for item in items:
        size_bytes = observation_of(item).ByteSize()
        if batch and (len(batch) == BATCH_ROWS or batch_bytes + size_bytes > BATCH_BYTES):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(item)
        batch_bytes += size_bytes
    if batch:
        yield batch


def _overlapped(
    call: Callable[[T], Result], items: Iterable[T]
) -> Iterator[tuple[T, "Future[Result]"]]:
    """Gives each item with its call. The next call starts when the caller has dealt with that."""
    with ThreadPoolExecutor(1) as thread:
        running = None
        for item in items:
            if running:
                yield running
            running = item, thread.submit(call, item)
        if running:
            yield running
