"""Documents and conversations: one file, or all that a folder holds.

These do not go through the loader. What is new is found by comparing with the stored entities, so
that an edit can take passages away and a longer export can be under any name. Each file stands
alone: one that cannot be read is reported, and the others are imported.
"""

import io
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from pathlib import Path
from typing import IO

from neotoma import AddedDocument, Client, Fault, NeotomaError, Turn
from neotoma._client import passages
from neotoma._client.documents import Shelf
from neotoma._client.output_files import file_errors
from neotoma._client.own_types import write_all
from neotoma._client.transcripts import drafted_turns, turn_type
from neotoma._documents.results import counted
from neotoma._importers import conversation_files
from neotoma._importers.files import copied
from neotoma._importers.footprint import Footprint
from neotoma._protocol.errors import invalid
from neotoma._protocol.limits import MAX_SOURCE_BYTES

TRANSCRIPT = "transcript"
FORMATS = (TRANSCRIPT, *passages.MEDIA_TYPES)
_CONVERSATION_SUFFIXES = (".json", ".jsonl", ".ndjson", ".zip")
# Beside hidden ones.
_UNENTERED_FOLDERS = ("node_modules", "__MACOSX", "site-packages")
# Other importers' files, which may be named .txt.
_OTHER_MARKS = (b'"entityType"', b'"relationType"', b"BEGIN:VCARD", b"BEGIN:VCALENDAR")
_OTHER_STARTS = (b"{", b"BEGIN:")
# Any other error would recur with each file.
_FILES_FAULT = ("INVALID_FILE", "LIMIT_EXCEEDED")
_MAX_LISTED = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class TextOptions:
    format: str | None
    encoding: str | None
    timezone: tzinfo | None
    source: str | None
    type_prefix: str
    include_erased: bool
    dry_run: bool


@dataclass(frozen=True, slots=True)
class Failure:
    file: str
    reason: str
    message: str


@dataclass(slots=True)
class TextReport:
    documents: list[AddedDocument] = field(default_factory=list)
    transcripts: int = 0
    turns_added: int = 0
    turns_changed: int = 0
    turns_unchanged: int = 0
    left_out_as_erased: int = 0
    # Files of a folder that are of other kinds.
    passed_over: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    # What was assumed or left out.
    notes: list[str] = field(default_factory=list)
    revert_command: str | None = None

    def lines(self, dry_run: bool) -> Iterator[str]:
        """For a person. Failures are not among them."""
        yield from self.notes
        changed = [each for each in self.documents if each.status in ("added", "updated")]
        for each in changed[:_MAX_LISTED]:
            added = f"{counted(each.passages_added, 'passage')} added"
            removed = f", {each.passages_removed:,} removed" * (each.status == "updated")
            yield f"{each.entity_id}  {Path(each.path).name}: {added}{removed}"
        if self.documents:
            statuses = [each.status for each in self.documents]
            counts = (f"{statuses.count(s):,} {s.replace('_', ' ')}" for s in sorted(set(statuses)))
            yield f"Read {counted(len(statuses), 'document')}: {', '.join(counts)}."
        if self.transcripts:
            total = counted(self.turns_added + self.turns_changed + self.turns_unchanged, "turn")
            edited = f", {self.turns_changed:,} changed" * bool(self.turns_changed)
            before = f", {self.turns_unchanged:,} imported before" * bool(self.turns_unchanged)
            yield f"Read {total}: {self.turns_added:,} added{edited}{before}."
        if self.left_out_as_erased:
            count = counted(self.left_out_as_erased, "erased turn")
            yield f"Left out {count}. --include-erased stores those again."
        if self.passed_over:
            kinds = sorted({Path(name).suffix or Path(name).name for name in self.passed_over})
            count = counted(len(self.passed_over), "other file")
            yield f"Passed over {count}: {', '.join(kinds[:_MAX_LISTED])}"
        if dry_run:
            yield "Nothing was stored."
        if self.revert_command:
            yield f"To undo it: {self.revert_command}"

    def raise_failures(self) -> None:
        if self.failures:
            faults = [Fault(each.file, each.message, each.reason) for each in self.failures]
            message = f"Could not import {counted(len(faults), 'file')} of the folder:"
            raise NeotomaError("INVALID_ARGUMENT", "INVALID_FILE", message, faults)


def recognised_format(path: Path, *, is_in_folder: bool = False) -> str | None:
    """None unless it is a document or holds conversations."""
    format, suffix = passages.format_of(path.name), path.suffix.lower()
    if not path.is_file() or (is_in_folder and not format and suffix not in _CONVERSATION_SUFFIXES):
        return None
    with file_errors(str(path)), path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \r\n")
        file.seek(0)
        if start.startswith(_OTHER_STARTS) and any(
            mark in start.partition(b"\n")[0] for mark in _OTHER_MARKS
        ):
            return None
        if format or start.startswith(passages.PDF_MAGIC):
            return format or "pdf"
        # An export that is cut off early has none of its keys yet.
        is_export = conversation_files.EXPORT_NAME.fullmatch(path.name)
        if_broken_zip = suffix == ".zip"
        if is_export or conversation_files.holds_conversations(file, if_broken_zip=if_broken_zip):
            return TRANSCRIPT
    return None


class TextImport:
    def __init__(self, client: Client, options: TextOptions, shared_options: list[str]) -> None:
        self._client = client
        self._options = options
        self._shared_options = shared_options
        self._report = TextReport()
        self._footprint = Footprint(client, client.whoami().name)
        self._shelf = Shelf(
            client.session,
            options.type_prefix,
            options.source,
            options.include_erased,
            options.dry_run,
            self._footprint.add,
        )

    def of_file(self, path: Path, format: str) -> TextReport:
        self._add(path, format, label="")
        return self._finished()

    def of_stream(self, content: IO[bytes], format: str) -> TextReport:
        name = self._options.source
        if format == TRANSCRIPT:
            with copied(content, "stdin") as copy:
                self._add_turns(copy.open(), copy.name, label="")
        elif not name:
            raise invalid("", "A document from a pipe needs a name. Give --source NAME.")
        else:
            self._add_document(content.read(MAX_SOURCE_BYTES + 1), name, format, label="")
        return self._finished()

    def of_folder(self, folder: Path, progress: Callable[[str, int, int], None]) -> TextReport:
        report, paths = self._report, list(self._files_in(folder))
        for done, path in enumerate(paths):
            progress(f"Files: {done:,}", done, len(paths))
            name = _printable(path.relative_to(folder))
            try:
                format = recognised_format(path, is_in_folder=True)
                if format and self._options.format in (None, format):
                    self._add(path, format, label=f"{name}: ")
                else:
                    report.passed_over.append(name)
            except NeotomaError as error:
                if error.reason not in _FILES_FAULT:
                    raise
                report.failures.append(Failure(name, error.reason, error.message))
        if not (report.documents or report.transcripts or report.failures):
            problem = "The folder has no Markdown, text, HTML or PDF file, no conversations"
            raise invalid("", f"{problem}, and no neotoma.db.", "INVALID_FILE")
        return self._finished()

    def _files_in(self, folder: Path) -> Iterator[Path]:
        def note(error: OSError) -> None:
            failure = Failure(_printable(error.filename), "INVALID_FILE", f"{error.strerror}.")
            self._report.failures.append(failure)

        for parent, folders, names in os.walk(folder, onerror=note):
            folders[:] = sorted(n for n in folders if n[0] != "." and n not in _UNENTERED_FOLDERS)
            # ChatGPT's export holds its conversations again as a page.
            is_export = any(map(conversation_files.EXPORT_NAME.fullmatch, names))
            for name in sorted(names):
                if name[0] != "." and not (is_export and name == "chat.html"):
                    yield Path(parent, name)

    def _add(self, path: Path, format: str, label: str) -> None:
        if format != TRANSCRIPT:
            self._add_document(path, None, format, label)
            return
        with file_errors(str(path)):
            file = path.open("rb")
        with file:
            self._add_turns(file, _printable(path.name), label)

    def _add_document(
        self, content: Path | bytes, name: str | None, format: str, label: str
    ) -> None:
        added = self._client._run(self._shelf.add(content, name, format, self._options.encoding))
        self._report.documents.append(added)
        self._report.notes += (label + note for note in added.notes)

    def _add_turns(self, file: io.BufferedReader, name: str, label: str) -> None:
        client, options, report = self._client, self._options, self._report
        found = conversation_files.read(file, name, options.encoding, options.timezone)
        turns = self._joined_with_stored(found.turns) if found.is_log else found.turns
        source, prefix = options.source or name, options.type_prefix
        added, patches, drafts = client._run(
            drafted_turns(client.session, turns, source, prefix, options.include_erased)
        )
        if drafts and not options.dry_run:
            client._run(write_all(client.session, patches))
            client._run(write_all(client.session, drafts, self._footprint.add))
        report.transcripts += 1
        report.turns_added += added.added
        report.turns_changed += added.changed
        report.turns_unchanged += added.unchanged
        report.left_out_as_erased += added.left_out_as_erased
        report.notes += (label + note for note in found.notes)
        if added.renamed:
            count, example = counted(len(added.renamed), "ID"), next(iter(added.renamed.values()))
            report.notes.append(
                f"{label}Other conversations have {count} of these, "
                f"so these are stored under IDs such as {example!r}."
            )

    def _joined_with_stored(self, turns: list[Turn]) -> list[Turn]:
        """Hooks store turns under IDs of their own. Those stand in for the same turns of a log."""
        entity_type = turn_type(self._options.type_prefix).name
        refs = {(turn.conversation, turn.ref) for turn in turns}
        alike: dict[tuple[object, ...], deque[Turn]] = defaultdict(deque)
        for conversation in {turn.conversation for turn in turns}:
            where = [("conversation", "=", conversation)]
            for stored in self._client.list(entity_type, where=where, sort="number"):
                ref, speaker, text = map(stored.fields.get, ("ref", "speaker", "text"))
                if ref and speaker and text and (conversation, ref) not in refs:
                    kept = Turn(conversation, ref, speaker, text)
                    alike[conversation, speaker, text.strip()].append(kept)
        return [
            same.popleft() if (same := alike[turn.conversation, turn.speaker, turn.text]) else turn
            for turn in turns
        ]

    def _finished(self) -> TextReport:
        command = self._footprint.revert_command(self._shared_options)
        return replace(self._report, revert_command=command)


def _printable(name: str | Path) -> str:
    return os.fsencode(name).decode(errors="replace")
