"""An entity as a Markdown page, and the pages of a folder.

A page holds only what replicates, so instances with the same observations give the same bytes.
Whatever a user wrote goes in a code span or a fenced block, where Markdown interprets nothing.
A file that lacks the mirror's first line is somebody else's.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from neotoma import Link, Provenance, Reference, Snapshot
from neotoma._client.values import ENTITY_ID, entity_type_of
from neotoma._documents.results import printable, shown
from neotoma._protocol.errors import NeotomaError
from neotoma._protocol.keys import sync_folder

_LINKED_PAGE = re.compile(rf"/({ENTITY_ID.pattern})\.md\)$", re.MULTILINE)

STATE_FOLDER = ".neotoma"


def page_path(entity_id: str) -> str:
    """Refuses anything but an ID, which is always safe in a path."""
    return f"{entity_type_of(entity_id)}/{entity_id}.md"


def first_line(entity_id: str) -> str:
    """The mark by which a mirror knows its own files. A copy under another name lacks it."""
    return f"<!-- neotoma mirror wrote {page_path(entity_id)}, and will overwrite edits. -->\n"


def render(snapshot: Snapshot, links: Iterable[Link]) -> str:
    sections = {
        "Fields": _fields(snapshot),
        "Links": _links(links),
        "Keys": (f"- {_code(key)}" for key in sorted(snapshot.keys)),
        "Merged from": (f"- {_code(member)}" for member in sorted(snapshot.merged_ids)),
    }
    blocks = [first_line(snapshot.entity_id), f"# {_code(snapshot.entity_id)}\n"]
    for heading, lines in sections.items():
        if body := "\n".join(lines):
            blocks.append(f"## {heading}\n\n{body}\n")
    return "\n".join(blocks)


def linked_ids(page: str) -> set[str]:
    """The entities that the page links to. A user's text may add some, but can hide none."""
    return set(_LINKED_PAGE.findall(page))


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


def _fields(snapshot: Snapshot) -> Iterator[str]:
    for name, value in snapshot.fields.items():
        yield from _item("", f"{_code(name)}:", value)
        yield f"  - {_attribution(snapshot.provenance[name])}"
        for claim in snapshot.conflicts.get(name, ()):
            key = "" if claim.map_key is None else f" for {_code(claim.map_key)}"
            yield from _item("  ", f"In conflict{key}:", claim.value)
            yield f"    - {_attribution(claim.provenance)}"


def _links(links: Iterable[Link]) -> Iterator[str]:
    for link in sorted(links, key=lambda link: (link.kind, link.to_id)):
        yield f"- {_code(link.kind)}: {_link_to(link.to_id)}"
        for name, value in link.properties.items():
            yield from _item("  ", f"{_code(name)}:", value)


def _item(indent: str, label: str, value: object) -> Iterator[str]:
    if isinstance(value, Reference):
        yield f"{indent}- {label} {_link_to(value.entity_id)}"
    elif isinstance(value, str) and "\n" in value:
        fence = _backticks_around(value, at_least=3)
        yield f"{indent}- {label}"
        for line in (fence, *value.split("\n"), fence):
            yield f"{indent}  {printable(line)}" if line else ""
    else:
        yield f"{indent}- {label} {_code(value)}"


def _attribution(provenance: Provenance) -> str:
    verb = "Corrected" if provenance.kind == "correction" else "Observed"
    source = f", from {_code(provenance.source)}" if provenance.source else ""
    writer = f"{_code(provenance.writer)} ({provenance.tier.lower()})"
    if provenance.on_behalf_of:
        writer += f" for {_code(str(provenance.on_behalf_of))}"
    moment = shown(provenance.observed_at)
    return f"{verb} {moment} by {writer}{source}, in {_code(provenance.observation_id)}"


def _link_to(entity_id: str) -> str:
    return f"[{_code(entity_id)}](../{page_path(entity_id)})"


def _code(value: object) -> str:
    text = printable(shown(value))
    ticks = _backticks_around(text, at_least=1)
    # Markdown takes one space off each end.
    padding = " " if text.strip(" ") and {text[0], text[-1]} & {"`", " "} else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def _backticks_around(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _in_the_way(path: Path) -> NeotomaError:
    message = f"The mirror did not make {path}, and will not touch it. Move it, and run again."
    return NeotomaError("FAILED_PRECONDITION", "FILE_IN_THE_WAY", message)
