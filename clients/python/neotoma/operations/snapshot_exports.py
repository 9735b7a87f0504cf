"""Plain exports of snapshots, for other programs."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from neotoma.errors import invalid
from neotoma.limits import MAX_PAGE_SIZE
from neotoma.operations.instance import info
from neotoma.operations.queries import list_entities
from neotoma.operations.steps import Operation, Work
from neotoma.output_files import Destination
from neotoma.proofs.archives import Progress
from neotoma.session import Session
from neotoma.snapshot_files import CsvWriter, JsonLinesWriter


@dataclass(frozen=True, slots=True)
class ExportedSnapshots:
    entities: int
    # They are all as they stood here.
    position: int


def export_snapshots(
    session: Session,
    to: Destination,
    format: Literal["jsonl", "csv"],
    type: str | None = None,
    *,
    overwrite: bool = False,
    on_progress: Progress | None = None,
) -> Operation[ExportedSnapshots]:
    """Write the live entities of a type, or of all types, as of now, whatever is written later."""
    if format not in ("jsonl", "csv"):
        raise invalid("format", 'Expected "jsonl" or "csv".')
    position, count = (yield from info(session)).position or 0, 0
    writer = CsvWriter(to, overwrite) if format == "csv" else JsonLinesWriter(to, overwrite)
    with writer:
        yield Work(writer.begin)
        page = yield from list_entities(session, type, known_at=position, page_size=MAX_PAGE_SIZE)
        while True:
            yield Work(partial(writer.add, page.items))
            count += len(page.items)
            if on_progress:
                on_progress("entities", count, None)
            if not page.fetch_next:
                break
            page = yield from page.fetch_next()
        yield Work(writer.commit)
    return ExportedSnapshots(count, position)
