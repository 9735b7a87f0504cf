"""Documents: a kept file, a `document` entity that names it, and a `passage` entity for each piece.

A passage's key comes from its words, so one that an edit leaves alone keeps its ID, and one that
is gone is deleted. The document's `source_id` is set last. If storing is interrupted, the next
attempt therefore finds that the file differs, and adds what is missing.
"""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path, PurePath
from typing import Any

from neotoma._client import passages
from neotoma._client.connection import Session
from neotoma._client.drafts import Draft, deletion, facts
from neotoma._client.entities import Snapshot, get_many
from neotoma._client.output_files import file_errors
from neotoma._client.own_types import OnWrite, OwnType, batches, every, evolving, write_all
from neotoma._client.queries import list_entities
from neotoma._client.sources import upload_source
from neotoma._client.steps import Operation, Work
from neotoma._client.values import Reference, checked_flag, checked_text
from neotoma._client.writes import write
from neotoma._protocol.errors import NeotomaError, invalid
from neotoma._protocol.identity import entity_id_by_key
from neotoma._protocol.limits import MAX_NAME_BYTES, MAX_PAGE_SIZE

_CITED_NAME_CHARACTERS = 100
_CITATION_CHARACTERS = 200


@dataclass(slots=True)
class AddedDocument:
    entity_id: str
    path: str
    # "added", "updated", "unchanged" or "left_out", which a deleted or erased one is.
    status: str
    passages_added: int = 0
    passages_removed: int = 0
    # What was assumed or left out.
    notes: list[str] = field(default_factory=list)
    # None if nothing was written.
    position: int | None = None


def add_document(
    session: Session,
    content: str | os.PathLike[str] | bytes,
    *,
    name: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    source: str | None = None,
    type_prefix: str = "",
    include_erased: bool = False,
    dry_run: bool = False,
) -> Operation[AddedDocument]:
    """Keep a file, given by its path or as bytes, so that search finds its passages.

    Under the same `name`, by default the file's full path, other content makes a new version.
    `format` is "markdown", "text", "html" or "pdf". By default the name tells, or it is Markdown.
    """
    shelf = Shelf(session, type_prefix, source, include_erased, checked_flag(dry_run, "dry_run"))
    return shelf.add(content, name, format, encoding)


def _types(prefix: str) -> tuple[OwnType, OwnType]:
    document = OwnType(
        f"{checked_text(prefix, 'type_prefix')}document",
        "A kept file, whose text is in its passages.",
        {
            **dict.fromkeys(("title", "path", "media_type", "source_id"), evolving("text")),
            **dict.fromkeys(("page_count", "passage_count"), evolving("integer")),
        },
    )
    passage = OwnType(
        f"{prefix}passage",
        "A piece of a document. Its title cites it.",
        {
            "document": evolving("reference", reference_type=document.name, indexed=True),
            **dict.fromkeys(("title", "heading", "text"), evolving("text")),
            **dict.fromkeys(("number", "page"), evolving("integer")),
        },
        {"group": "document", "order": "number", "text": "text", "stand_alone": True},
    )
    return document, passage


class Shelf:
    """Adds any number of documents, and asks only once about their types and what was erased."""

    def __init__(
        self,
        session: Session,
        type_prefix: str,
        source: str | None,
        include_erased: bool,
        dry_run: bool,
        on_write: OnWrite = lambda *_: None,
    ) -> None:
        self._session = session
        self._document, self._passage = _types(type_prefix)
        self._source = source
        self._include_erased = include_erased
        self._dry_run = dry_run
        self._on_write = on_write
        self._patches: list[Draft] | None = None
        self._erased: set[str] = set()

    def add(
        self,
        content: str | os.PathLike[str] | bytes,
        name: str | None,
        format: str | None,
        encoding: str | None,
    ) -> Operation[AddedDocument]:
        path, format = _name_and_format(content, name, format)
        data: bytes = yield Work(partial(_bytes_of, content, format))
        format = "pdf" if data.startswith(passages.PDF_MAGIC) else format
        yield from self._prepare()
        key = path if len(path.encode()) <= MAX_NAME_BYTES else sha256(path.encode()).hexdigest()
        result = AddedDocument(entity_id_by_key(self._document.name, key), path, "unchanged")
        stored = (yield from get_many(self._session, [result.entity_id])).get(result.entity_id)
        if stored.deleted if stored else result.entity_id in self._erased:
            result.status = "left_out"
            reason = "deleted. Restore it first" if stored else "erased (--include-erased)"
            result.notes.append(f"Left out, since it was {reason}.")
            return result

        before, source_id = stored.fields if stored else {}, sha256(data).hexdigest()
        fields = {"path": path, "media_type": passages.MEDIA_TYPES[format], "source_id": source_id}
        if not encoding and not _changes(fields, before):
            return result
        reading: passages.Reading = yield Work(partial(passages.read, data, format, encoding))
        result.notes += reading.notes
        title = reading.title or PurePath(path).name or path
        counts = {"page_count": reading.page_count, "passage_count": len(reading.passages)}
        fields = _changes({"title": title, **fields, **counts}, before)
        drafts, holds_erased = yield from self._passage_drafts(result, reading)
        if drafts := self._with_document(key, fields, drafts):
            result.status = "updated" if stored else "added"
            yield from self._store(result, drafts, None if holds_erased else data, format)
        return result

    def _prepare(self) -> Operation[None]:
        if self._patches is None:
            patches = []
            for own in (self._document, self._passage):
                patches += yield from own.patches(self._session)
                if not self._include_erased:
                    self._erased |= yield from own.erased_ids(self._session)
            self._patches = patches

    def _with_document(self, key: str, fields: dict[str, Any], drafts: list[Draft]) -> list[Draft]:
        about = partial(facts, self._document.name, key=key)
        whole = [about(fields), *drafts] if fields else drafts
        if "source_id" not in fields or len(list(batches(whole))) == 1:
            return whole
        # Between the writes it is of no version, but it exists, and so can be erased.
        last = about({"source_id": fields["source_id"]})
        return [about(fields | {"source_id": None}), *drafts, last]

    def _passage_drafts(
        self, result: AddedDocument, reading: passages.Reading
    ) -> Operation[tuple[list[Draft], bool]]:
        """What makes the stored passages those of the reading, and whether one was erased."""
        listing = list_entities(
            self._session,
            self._passage.name,
            where=[("document", "=", Reference(result.entity_id))],
            fields=["number", "page", "title"],
            page_size=MAX_PAGE_SIZE,
        )
        stored: dict[str, Snapshot] = {each.entity_id: each for each in (yield from every(listing))}
        drafts, holds_erased = [], False
        for key, place, words in _passages_of(result, reading):
            entity_id = entity_id_by_key(self._passage.name, key)
            if old := stored.pop(entity_id, None):
                fields = _changes(place, old.fields)
            elif entity_id in self._erased:
                fields, holds_erased = {}, True
            else:
                fields = _changes(place | words, {})
                result.passages_added += 1
            if fields:
                locator = f"page {place['page']}" if place["page"] else None
                drafts.append(facts(self._passage.name, fields, key=key, locator=locator))
        result.passages_removed = len(stored)
        return [*drafts, *map(deletion, stored)], holds_erased

    def _store(
        self, result: AddedDocument, drafts: list[Draft], data: bytes | None, format: str
    ) -> Operation[None]:
        name, patches = _cited_name(result.path), self._patches or []
        # A refusal, as for want of a grant, must not leave the file behind.
        samples = {(d.observation.entity_type, d.observation.HasField("facts")): d for d in drafts}
        yield from write(self._session, [*patches, *samples.values()], dry_run=True)
        if self._dry_run:
            return
        source_id = ""
        if data is not None:
            source_id = yield from self._keep(data, name, passages.MEDIA_TYPES[format])
        if not source_id:
            result.notes.append("The file is not kept: that would bring back what was erased.")
        for draft in drafts:
            draft.observation.source.source_id = source_id
            if draft.observation.HasField("facts"):  # The other kinds hold no free text.
                draft.observation.source.name = self._source or name
        yield from write_all(self._session, patches)
        self._patches = []
        result.position = yield from write_all(self._session, drafts, self._on_write, restores=True)

    def _keep(self, data: bytes, name: str, media_type: str) -> Operation[str]:
        try:
            kept = yield from upload_source(self._session, data, name=name, media_type=media_type)
        except NeotomaError as error:
            if error.reason != "SOURCE_ERASED":
                raise
            return ""
        return kept.source_id


def _name_and_format(content: object, name: str | None, format: str | None) -> tuple[str, str]:
    file_name = ""
    if isinstance(content, str | os.PathLike):
        file_name = os.fsencode(os.path.realpath(content)).decode(errors="replace")
        format = format or passages.format_of(os.fspath(content))
    elif not isinstance(content, bytes):
        raise invalid("content", "Expected a path or bytes.")
    if not (name := checked_text(name or file_name, "name")).strip():
        raise invalid("name", "A document that is not read from a file needs a name.")
    format = format or passages.format_of(name) or "markdown"
    if format not in passages.MEDIA_TYPES:
        raise invalid("format", f"Expected one of: {', '.join(passages.MEDIA_TYPES)}.")
    return unicodedata.normalize("NFC", name), format


def _bytes_of(content: str | os.PathLike[str] | bytes, format: str) -> bytes:
    if isinstance(content, bytes):
        return content
    with file_errors(os.fspath(content)):
        passages.check_size(Path(content).stat().st_size, format)
        return Path(content).read_bytes()


def _cited_name(path: str) -> str:
    return (PurePath(path).name or path)[:_CITED_NAME_CHARACTERS]


def _citation(path: str, passage: passages.Passage) -> str:
    """Where it would be too long for a hit's title, the outermost headings go."""
    name = _cited_name(path)
    if passage.page:
        return f"{name}, page {passage.page}"
    headings = passage.heading.split(" > ") if passage.heading else []
    while len(headings) > 1 and len(" > ".join([name, *headings])) > _CITATION_CHARACTERS:
        del headings[0]
    return " > ".join([name, *headings])


def _changes(fields: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value != before.get(name)}


def _passages_of(
    document: AddedDocument, reading: passages.Reading
) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Each one's key, the fields that say where it is now, and those that its key stands for."""
    seen: Counter[passages.Passage] = Counter()
    for number, passage in enumerate(reading.passages, 1):
        text, page, heading = passage.text, passage.page, passage.heading
        seen[alike := passages.Passage(text, heading=heading)] += 1
        named = f"{document.entity_id}\0{heading or ''}\0{text}\0{seen[alike]}"
        yield (
            sha256(named.encode()).hexdigest()[:32],
            {"number": number, "page": page, "title": _citation(document.path, passage)},
            {"document": Reference(document.entity_id), "heading": heading, "text": text},
        )
