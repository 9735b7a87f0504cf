"""Loads the old history, and reports where the outcome differs from the old snapshots."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from neotoma._importers.plan import Difference, ImportReport, Load, Plan
from neotoma._importers.typescript.fields import FieldFitter
from neotoma._importers.typescript.folder import Folder, Record, json_object, open_folder
from neotoma._importers.typescript.history import History, relationship_key
from neotoma.client import Client
from neotoma.errors import excerpt
from neotoma.limits import MAX_PAGE_SIZE
from neotoma.operations.entities import Snapshot

_DEFAULT_SOURCE = "neotoma-ts"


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
