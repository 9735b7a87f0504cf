"""The files of a folder mirror. One that lacks the mirror's first line is somebody else's."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from neotoma._mirrors.markdown import first_line, linked_ids, page_path
from neotoma.errors import NeotomaError
from neotoma.keys import sync_folder
from neotoma.values import ENTITY_ID

STATE_FOLDER = ".neotoma"


class Pages:
    """Only for the holder of the folder's cursor file."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._draft = root / STATE_FOLDER / "draft"
        self._draft.unlink(missing_ok=True)  # A crash may have left one, of an entity now erased.
        self._unsynced: set[Path] = set()
        # By target. It may keep links that have gone, which costs only a needless read.
        self._linking: defaultdict[str, set[str]] = defaultdict(set)
        self.entity_ids: set[str] = set()
        self.written = self.removed = 0
        for entity_id in self._candidates():
            if page := self._read(entity_id):
                self._note(entity_id, page)

    def linking_to(self, entity_id: str) -> set[str]:
        return self._linking.get(entity_id, set())

    def write(self, entity_id: str, text: str) -> None:
        """A reader sees the old page or the new, whole."""
        path, page = self._root / page_path(entity_id), text.encode()
        current = self._read(entity_id)
        if current != page:
            if path.parent.is_symlink():
                raise _in_the_way(path.parent)
            if current is None and os.path.lexists(path):
                raise _in_the_way(path)
            path.parent.mkdir(exist_ok=True)
            with self._draft.open("wb") as draft:
                draft.write(page)
                draft.flush()
                os.fsync(draft.fileno())
            self._draft.replace(path)
            self._unsynced |= {path.parent, self._root}
            self.written += 1
        self._note(entity_id, page)

    def remove(self, entity_id: str) -> None:
        if self._read(entity_id):
            path = self._root / page_path(entity_id)
            path.unlink()
            self._unsynced.add(path.parent)
            self.removed += 1
        self.entity_ids.discard(entity_id)

    def sync(self) -> None:
        """Comes before saving a cursor, which must not outlive the changes that it stands for."""
        while self._unsynced:
            sync_folder(self._unsynced.pop())

    def _candidates(self) -> Iterator[str]:
        names = (path.stem for path in self._root.glob("*/*.md"))
        return filter(ENTITY_ID.fullmatch, names)

    def _read(self, entity_id: str) -> bytes | None:
        """The entity's page, if there is one that a mirror made."""
        path, mark = self._root / page_path(entity_id), first_line(entity_id).encode()
        if path.parent.is_symlink() or path.is_symlink() or not path.is_file():
            return None
        with path.open("rb") as file:
            return mark + file.read() if file.read(len(mark)) == mark else None

    def _note(self, entity_id: str, page: bytes) -> None:
        self.entity_ids.add(entity_id)
        for target_id in linked_ids(page.decode(errors="replace")):
            self._linking[target_id].add(entity_id)


def _in_the_way(path: Path) -> NeotomaError:
    message = f"The mirror did not make {path}, and will not touch it. Move it, and run again."
    return NeotomaError("FAILED_PRECONDITION", "FILE_IN_THE_WAY", message)
