"""Keeps a folder of Markdown pages equal to the live entities of a scope.

An event only says which pages to read again, so handling it twice is harmless. The watch has no
scope, because a page also changes when the target of one of its links does, whatever its type.
"""

import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Self

from neotoma import Client, Event, Link, Snapshot
from neotoma._client.connection import log
from neotoma._client.consumers import CURSOR_REFUSALS, CursorFile
from neotoma._client.events import may_resume
from neotoma._client.values import checked_entity_id, entity_type_of
from neotoma._mirrors.batches import watch_batches
from neotoma._mirrors.pages import STATE_FOLDER, Pages, render
from neotoma._protocol.errors import NeotomaError
from neotoma._protocol.limits import MAX_PAGE_SIZE

_OUTAGE_PAUSE_SECONDS = 1.0
# Any other kind may make an entity appear, vanish or become another, and so move links to it.
_KINDS_THAT_MOVE_NO_LINKS = ("facts", "correction", "link", "unlink")


class FolderMirror:
    """Holds the folder, against other mirrors, until its `with` block ends."""

    def __init__(
        self, client: Client, root: Path, types: Collection[str], entities: Collection[str]
    ) -> None:
        self._client = client
        self._types = set(types)
        self._entity_ids = {checked_entity_id(entity_id, "entity") for entity_id in entities}
        self._covers_everything = not (types or entities)
        # What the named entities are now, after merges.
        self._survivor_ids: set[str] = set()
        for entity_type in types:  # A bad name is refused before the folder is bound to it.
            client.list(entity_type, page_size=1)
        scope = ", ".join(sorted({*types, *entities})) or "everything"
        follows = f"{scope} in the space {client.session.space} of {client.info().instance_id}"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._cursor = _FolderCursor(root / STATE_FOLDER / "cursor", follows)
        try:
            self.pages = Pages(root)
        except BaseException:
            self._cursor.release()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cursor.release()

    def run(self, *, once: bool) -> None:
        must_list = self._cursor.saved is None
        while True:
            try:
                self._find_survivors()
                if must_list:
                    self._list_everything()
                    must_list = False
                return self._follow(once)
            except NeotomaError as error:
                if error.reason in CURSOR_REFUSALS:
                    log.warning("The server refused the folder's cursor. Listing again.")
                    must_list = True
                elif may_resume(error) and not once:
                    log.warning("Waiting for the server. %s", error.message)
                    time.sleep(_OUTAGE_PAUSE_SECONDS)
                else:
                    raise

    def _list_everything(self) -> None:
        cursor = self._client.list(page_size=1).cursor
        listed = set()
        for entity_type in [None] if self._covers_everything else sorted(self._types):
            listed |= self._list(entity_type)
        self._refresh((self.pages.entity_ids | self._survivor_ids) - listed)
        self._save(cursor)

    def _list(self, entity_type: str | None) -> set[str]:
        listed = set()
        for snapshot in self._client.list(entity_type):
            self._write(snapshot)
            listed.add(snapshot.entity_id)
        return listed

    def _follow(self, once: bool) -> None:
        with watch_batches(
            self._client, max_events=MAX_PAGE_SIZE, once=once, start=self._cursor.saved
        ) as batches:
            for events, cursor in batches:
                self._refresh(self._affected_by(events))
                self._save(cursor)

    def _affected_by(self, events: Iterable[Event]) -> set[str]:
        changed, moved, patched_types = set(), set(), set()
        for event in events:
            if not event.entity_id:
                patched_types.add(event.entity_type)
            elif event.created or event.kind not in _KINDS_THAT_MOVE_NO_LINKS:
                moved |= {event.entity_id, event.other_entity_id or event.entity_id}
            elif not event.reference_change:
                changed.add(event.entity_id)
        changed |= moved
        if patched_types:
            changed |= {i for i in self.pages.entity_ids if entity_type_of(i) in patched_types}
        if moved:
            self._find_survivors()
            # Pages of the entities that used to be the survivors must go.
            changed |= self._survivor_ids ^ self._named_pages()
        for entity_id in moved:
            changed |= self.pages.linking_to(entity_id)
            changed |= {link.from_id for link in self._links(entity_id, "incoming")}
        return {i for i in changed if self._covers(i) or i in self.pages.entity_ids}

    def _refresh(self, entity_ids: Collection[str]) -> None:
        ordered = sorted(entity_ids)
        for start in range(0, len(ordered), MAX_PAGE_SIZE):
            asked = ordered[start : start + MAX_PAGE_SIZE]
            found = self._client.get_many(filter(self._covers, asked))
            for entity_id in asked:
                snapshot = found.get(entity_id)
                if snapshot and snapshot.entity_id == entity_id and not snapshot.deleted:
                    self._write(snapshot)
                else:
                    self.pages.remove(entity_id)

    def _write(self, snapshot: Snapshot) -> None:
        links = self._links(snapshot.entity_id, "outgoing")
        self.pages.write(snapshot.entity_id, render(snapshot, links))

    def _links(self, entity_id: str, direction: str) -> list[Link]:
        """Without references. What a text refers to can change with no event on either end."""
        try:
            links = self._client.links(entity_id, direction=direction, page_size=MAX_PAGE_SIZE)
            return [link for link in links if not link.is_reference]
        except NeotomaError as error:
            if error.reason != "ENTITY_NOT_FOUND":
                raise
            return []

    def _find_survivors(self) -> None:
        found = self._client.get_many(self._entity_ids)
        self._survivor_ids = {snapshot.entity_id for snapshot in found.values()}

    def _named_pages(self) -> set[str]:
        """The pages that are here for an entity's sake, and not for a type's."""
        if not self._entity_ids:
            return set()
        return {i for i in self.pages.entity_ids if entity_type_of(i) not in self._types}

    def _covers(self, entity_id: str) -> bool:
        return (
            self._covers_everything
            or entity_type_of(entity_id) in self._types
            or entity_id in self._survivor_ids
        )

    def _save(self, cursor: str) -> None:
        self.pages.sync()
        self._cursor.save(cursor)


class _FolderCursor(CursorFile):
    @property
    def how_to_start_again(self) -> str:
        return f"Use another folder, or delete {self.path} to bring this one into line."
