"""Imports the history of a TypeScript Neotoma, and reports where the outcome differs from it.

Each old record becomes an observation, at the time when it was observed. An entity's old ID is its
key here, since that ID cannot always be derived again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from neotoma import (
    Client,
    Draft,
    Fault,
    NeotomaError,
    Snapshot,
    correction,
    deletion,
    facts,
    link,
    merge,
    restoration,
    unlink,
)
from neotoma._client.values import checked_text
from neotoma._importers.cells import storable
from neotoma._importers.plans import (
    Difference,
    ImportReport,
    Item,
    Load,
    Plan,
    fault_at,
    link_kind,
    type_name,
)
from neotoma._importers.typescript_folder import (
    FieldFitter,
    Folder,
    Record,
    Sources,
    json_object,
    json_value,
    open_folder,
    time_in,
)
from neotoma._protocol.errors import excerpt
from neotoma._protocol.identity import entity_id_by_key
from neotoma._protocol.limits import MAX_PAGE_SIZE

_DEFAULT_SOURCE = "neotoma-ts"

# These hold secrets and rights.
WITHHELD_TYPES = ("agent_grant", "guest_access_token", "peer_config", "subscription")

_CORRECTION_PRIORITY = 1000
# Of equally late observations, its reducer prefers the lowest ID, and ours the last written.
_OLDEST_FIRST = ("observed_at", "created_at", "id DESC")
_MAX_CLOCK_LEAD = timedelta(minutes=10)


def import_folder(
    client: Client, path: Path, load: Load, *, source: str | None, user: str | None
) -> ImportReport:
    with open_folder(path, user) as folder:
        fitter = FieldFitter(folder, client.schemas())
        name = source or _DEFAULT_SOURCE
        # A first reading finds which fields need a schema, since those are checked under it.
        for _ in History(folder, fitter, name).items():
            pass
        history = History(folder, fitter, name)
        report = load(
            Plan(
                name=folder.name,
                items=history.items(),
                patches=fitter.patches(),
                cited=history.sources.cited,
                uncited=history.sources.uncited,
            )
        )
        report.notes = list(_notes(history, fitter))
        if report.entities_created is not None:  # A dry run leaves nothing to compare.
            report.differences = [
                *_entity_differences(client, folder, history, fitter),
                *_link_differences(folder, history),
            ]
    return report


class History:
    def __init__(self, folder: Folder, fitter: FieldFitter, source: str) -> None:
        self._folder = folder
        self._fitter = fitter
        self._source = source
        # How many records were left out, by what they are.
        self.left_out: Counter[str] = Counter()
        self.types: dict[str, str] = {}
        self.merged_into: dict[str, str] = {}
        # By the old key of each relationship.
        self.is_linked: dict[str, bool] = {}
        self._properties: dict[str, dict[str, Any]] = defaultdict(dict)
        self._begun: set[str] = set()
        self._entities_by_source: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._withheld: set[str] = set()
        self.sources = Sources(folder, self._survey())
        self._first_entities = dict(self._observations_moved())

    def entity_id(self, old_id: str) -> str:
        return entity_id_by_key(self.types[old_id], old_id)

    def items(self) -> Iterator[Item]:
        """In an order in which nothing names an entity before it exists."""
        yield from self._each("observations", self._facts, *_OLDEST_FIRST)
        yield from self._each("raw_fragments", self._fragment, "last_seen", "created_at")
        yield from self._each("entities", self._bare_entity)
        yield from self._each("observations", self._decision, *_OLDEST_FIRST)
        yield from self._each("relationship_observations", self._link, *_OLDEST_FIRST)
        yield from self._each("entities", self._merge, "merged_at")

    def _survey(self) -> set[str]:
        """Learns the entities. Returns the sources that withheld ones came from."""
        withheld_sources = set()
        for table, id_column in (
            ("entities", "id"),
            ("observations", "entity_id"),
            ("raw_fragments", "entity_id"),
        ):
            for record in self._folder.records(table):
                old_id, old_type = record[id_column], str(record["entity_type"])
                if old_type in WITHHELD_TYPES or old_id in self._withheld:
                    self._withheld.update(filter(None, [old_id]))
                    withheld_sources.add(record["source_id"])
                elif table != "raw_fragments":
                    self.types.setdefault(old_id, type_name(old_type))
                    self._entities_by_source[record["source_id"], old_type].add(old_id)
                if record["merged_to_entity_id"]:
                    self.merged_into[old_id] = record["merged_to_entity_id"]
        if self._withheld:
            self.left_out["entities that hold secrets or rights"] = len(self._withheld)
        self._merge_reasons = {
            record["from_entity_id"]: record["reason"]
            for record in self._folder.records("entity_merges", "created_at")
        }
        return withheld_sources

    def _observations_moved(self) -> Iterator[tuple[str, str]]:
        """A merge moved observations to the survivor. Where the events still say from which
        entity, they go back to it, so that the merge can be undone."""
        for event in self._folder.records("substrate_events") if self.merged_into else ():
            if event["event_type"] == "observation.created" and self._is_merged(event["entity_id"]):
                with suppress(ValueError):
                    yield (
                        json_object(event["payload"]).get("observation_id", ""),
                        event["entity_id"],
                    )

    def _is_merged(self, old_id: str) -> bool:
        into = self.merged_into.get(old_id, "")
        return old_id in self.types and self.types[old_id] == self.types.get(into)

    def _owner(self, record: Record) -> str:
        """The entity that an observation was made on, unless a split has moved it since."""
        present: str = record["entity_id"]
        first = member = self._first_entities.get(record["id"], present)
        passed = set()
        while member != present and member not in passed and self._is_merged(member):
            passed.add(member)
            member = self.merged_into[member]
        return first if member == present else present

    def _each(
        self, table: str, draft_of: Callable[[Record], Draft | None], *order: str
    ) -> Iterator[Item]:
        latest = datetime.now(UTC) + _MAX_CLOCK_LEAD
        for record in self._folder.records(table, *order):
            place = f"{table} {record['id']}"
            try:
                if (draft := draft_of(record)) is None:
                    continue
                observation = draft.observation
                if observation.observed_at.ToDatetime(UTC) > latest:
                    raise ValueError("Its time is in the future.")
                if draft.cited_reason:
                    observation.source.source_id = self.sources.cite_reason(draft.cited_reason)
                elif observation.WhichOneof("statement") in ("facts", "correction", "link"):
                    observation.source.name = checked_text(self._source_name(record), "source")
                    observation.source.locator = place
                    observation.source.source_id = self.sources.cite(record["source_id"])
                yield place, observation
            except ValueError as error:
                yield place, [Fault(place, str(error), "INVALID_FILE")]
            except NeotomaError as error:
                if error.reason == "INVALID_FILE":
                    raise
                yield place, [fault_at(place, fault) for fault in error.faults]

    def _source_name(self, record: Record) -> str:
        """Each of its clients is a source here, so that those who disagree show as a conflict."""
        client = json_object(record["provenance"]).get("client_name")
        return f"{self._source}/{str(client)[:64]}" if client else self._source

    def _facts(self, record: Record) -> Draft | None:
        if record["entity_id"] not in self.types or _is_correction(record):
            return None
        if "_deleted" in (values := json_object(record["fields"])):
            return None
        priority = round(float(record["source_priority"] or 0))
        return self._claims(self._owner(record), values, _observed_at(record), priority)

    def _fragment(self, record: Record) -> Draft | None:
        """A field that its schema did not declare."""
        if (
            record["entity_type"] in WITHHELD_TYPES
            or record["entity_id"] in self._withheld
            or json_object(record["fragment_envelope"]).get("reason") == "converted_value_original"
        ):
            return None
        candidates = {record["entity_id"]} - {None}
        if not candidates and record["source_id"]:
            candidates = self._entities_by_source[record["source_id"], record["entity_type"]]
        if len(candidates) != 1 or (old_id := next(iter(candidates))) not in self.types:
            self.left_out["undeclared values that name no one entity"] += 1
            return None
        value = record["fragment_value"]
        with suppress(ValueError):  # Text may have been stored bare.
            value = value if value is None else json_value(value)
        seen_at = time_in(record, "last_seen", "first_seen", "created_at")
        return self._claims(old_id, {record["fragment_key"]: value}, seen_at)

    def _bare_entity(self, record: Record) -> Draft | None:
        """Only facts create an entity, and a merge may have taken all of one's away."""
        if record["id"] not in self.types or record["id"] in self._begun:
            return None
        return self._claims(record["id"], {}, time_in(record, "created_at", "merged_at"))

    def _claims(
        self, old_id: str, values: dict[str, Any], at: datetime, priority: int = 0
    ) -> Draft:
        self._begun.add(old_id)
        fields = self._fitter.fitted(self.types[old_id], values)
        return facts(self.types[old_id], fields, key=old_id, observed_at=at, priority=priority)

    def _decision(self, record: Record) -> Draft | None:
        """A correction, a delete or a restore."""
        old_id = record["entity_id"]
        if old_id not in self.types or not (
            _is_correction(record) or "_deleted" in str(record["fields"])
        ):
            return None
        values, at = json_object(record["fields"]), _observed_at(record)
        is_claim = "_deleted" not in values
        if is_claim and not (values and _is_correction(record)):
            return None
        if (owner := self._owner(record) if is_claim else old_id) not in self._begun:
            self.left_out["observations of entities that do not exist"] += 1
            return None
        if is_claim:
            fields = self._fitter.fitted(self.types[owner], values)
            return correction(self.entity_id(owner), fields, observed_at=at)
        decide = deletion if values["_deleted"] else restoration
        return decide(self.entity_id(owner), observed_at=at, reason=_reason(values))

    def _link(self, record: Record) -> Draft | None:
        old_ends = record["source_entity_id"], record["target_entity_id"]
        if not self._begun.issuperset(old_ends):
            self.left_out["relationships with an end that is not imported"] += 1
            return None
        from_id, to_id = map(self.entity_id, old_ends)
        kind, key = link_kind(str(record["relationship_type"])), relationship_key(record)
        metadata, at = json_object(record["metadata"]), _observed_at(record)
        self.is_linked[key] = not metadata.get("_deleted")
        if not self.is_linked[key]:
            return unlink(from_id, kind, to_id, observed_at=at, reason=_reason(metadata))
        # There, each observation added to the properties. Here, a link replaces them.
        if "_deleted" not in metadata:
            self._properties[key] |= storable(metadata)
        return link(from_id, kind, to_id, self._properties[key], observed_at=at)

    def _merge(self, record: Record) -> Draft | None:
        old_id, into = record["id"], record["merged_to_entity_id"]
        if not into or old_id not in self.types:
            return None
        if not self._is_merged(old_id) or into not in self._begun:
            self.left_out["merges into another type, or into nothing"] += 1
            return None
        return merge(
            self.entity_id(old_id),
            self.entity_id(into),
            observed_at=time_in(record, "merged_at", "updated_at", "created_at"),
            reason=self._merge_reasons.get(old_id),
        )


def _notes(history: History, fitter: FieldFitter) -> Iterator[str]:
    for what, count in history.left_out.items():
        yield f"Left out {what}: {count:,}."
    if missing := history.sources.missing:
        names = excerpt(", ".join(missing), 400)
        yield f"Sources that have no file, or one over 256 MiB: {len(missing):,} ({names})."
    if fitter.misfits:
        names = excerpt(", ".join(sorted(fitter.misfits)), 400)
        yield f"Values that do not fit the types of {names} are kept as NAME_original."


def _entity_differences(
    client: Client, folder: Folder, history: History, fitter: FieldFitter
) -> Iterator[Difference]:
    shown = (
        record
        for record in folder.records("entity_snapshots")
        if record["entity_id"] in history.types and record["entity_id"] not in history.merged_into
    )
    while page := list(islice(shown, MAX_PAGE_SIZE)):
        ids = [history.entity_id(record["entity_id"]) for record in page]
        snapshots = client.get_many(ids)
        for entity_id, record in zip(ids, page, strict=True):
            for name, before, after in _changes(record, snapshots.get(entity_id), fitter):
                yield Difference(entity_id, record["entity_id"], name, before, after)


def _changes(
    old: Record, new: Snapshot | None, fitter: FieldFitter
) -> Iterator[tuple[str, Any, Any]]:
    if new is None or new.deleted:
        yield "(exists)", True, False
        return
    try:
        values = json_object(old["snapshot"])
    except ValueError:
        values = {}
    for name in sorted({*values, *new.fields}):
        before = converted = values.get(name)
        after = new.fields.get(name)
        with suppress(ValueError):
            converted = fitter.read(new.type, name, before)
        if not _agree(converted, after, is_set=fitter.is_set(new.type, name)):
            yield name, before, after


def _agree(before: Any, after: Any, *, is_set: bool) -> bool:
    if is_set and isinstance(before, list | None) and isinstance(after, list | None):
        return set(map(repr, before or ())) == set(map(repr, after or ()))
    return bool(before == after) and isinstance(before, bool) == isinstance(after, bool)


def _link_differences(folder: Folder, history: History) -> Iterator[Difference]:
    for record in folder.records("relationship_snapshots"):
        is_linked, was_linked = history.is_linked.get(relationship_key(record)), record["is_live"]
        if None not in (is_linked, was_linked) and is_linked != bool(was_linked):
            old_id = record["source_entity_id"]
            name = f"({record['relationship_type']} {record['target_entity_id']})"
            yield Difference(history.entity_id(old_id), old_id, name, bool(was_linked), is_linked)


def relationship_key(record: Record) -> str:
    columns = ("relationship_type", "source_entity_id", "target_entity_id")
    return ":".join(str(record[column]) for column in columns)


def _is_correction(record: Record) -> bool:
    return record["source_priority"] == _CORRECTION_PRIORITY and not record["source_id"]


def _observed_at(record: Record) -> datetime:
    return time_in(record, "observed_at", "created_at")


def _reason(values: dict[str, Any]) -> str:
    return str(values.get("deletion_reason") or values.get("restoration_reason") or "")
