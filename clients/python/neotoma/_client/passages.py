"""A document's bytes as passages: pieces of text that are short enough to find and to quote.

Each format's reader gives *sections*, which are a PDF's pages or what lies between two headings.
A passage never crosses a section's end, so one page or one heading cites it.
"""

import io
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from pathlib import PurePath

from neotoma._encodings import encoding_of
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.limits import MAX_SOURCE_BYTES

MEDIA_TYPES = {
    "markdown": "text/markdown",
    "text": "text/plain",
    "html": "text/html",
    "pdf": "application/pdf",
}
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown"),
    **dict.fromkeys((".txt", ".text", ".rst"), "text"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    ".pdf": "pdf",
}
PDF_MAGIC = b"%PDF-"
MAX_DOCUMENT_TEXT_BYTES = 16 * 1024 * 1024
MAX_PASSAGES = 20_000

_PASSAGE_CHARACTERS = 1200
_HEADING_CHARACTERS = 120
# Where a passage may end, the best first.
_BREAKS = [re.compile(each) for each in (r"\n\s*\n", r"[.!?]\s|[。！？]", r"\n", r"\s")]
_FRONT_MATTER = re.compile(r"---[ \t]*\n(\w[^\n]*:.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_FRONT_TITLE = re.compile(r"^title:[ \t]*(.+)", re.MULTILINE)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_PAGES_NAMED = 10


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    page: int | None = None
    # With those above it, as in "Leave > Sick days".
    heading: str | None = None


@dataclass(slots=True)
class Reading:
    passages: list[Passage]
    title: str | None = None
    page_count: int | None = None
    # What was assumed or left out.
    notes: list[str] = field(default_factory=list)


def format_of(name: str) -> str | None:
    return _FORMATS_BY_SUFFIX.get(PurePath(name).suffix.lower())


def storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def check_size(size_bytes: int, format: str) -> None:
    most = MAX_SOURCE_BYTES if format == "pdf" else MAX_DOCUMENT_TEXT_BYTES
    if size_bytes > most:
        kind = "A PDF" if format == "pdf" else "A document of text"
        raise _too_large(f"{kind} may take at most {most // 2**20} MiB")


def read(content: bytes, format: str, encoding: str | None) -> Reading:
    check_size(len(content), format)
    if format == "pdf":
        reading = _read_pdf(content)
    else:
        text, notes = _decoded(content, encoding)
        readers = {"markdown": _read_markdown, "html": _read_html}
        reading = readers[format](text) if format in readers else Reading([Passage(text)])
        reading.notes += notes
    reading.passages = [
        replace(section, text=piece)
        for section in reading.passages
        for piece in _pieces(section.text)
    ]
    if len(reading.passages) > MAX_PASSAGES:
        raise _too_large(f"A document may have at most {MAX_PASSAGES:,} passages")
    if not reading.passages:
        reading.notes.append("It has no text.")
    return reading


def _bad_file(description: str) -> NeotomaError:
    return invalid("", description, "INVALID_FILE")


def _too_large(limit: str) -> NeotomaError:
    return invalid("", f"{limit}. Split it.", "LIMIT_EXCEEDED")


def _decoded(content: bytes, encoding: str | None) -> tuple[str, list[str]]:
    found = encoding or encoding_of(content)
    try:
        text = content.decode(found)
    except LookupError:
        raise _bad_file(f"{excerpt(found)} is not a text encoding.") from None
    except UnicodeError:
        raise _bad_file(f"It is not {found} text. If it is text, name its --encoding.") from None
    if "\0" in text:
        raise _bad_file("It holds NULs, so it is not text. If it is, name its --encoding.")
    is_guess = not encoding and not found.startswith(("ascii", "utf-"))
    notes = [f"Read as {found.replace('cp', 'Windows-')}. --encoding chooses another."] * is_guess
    return re.sub("\r\n?", "\n", text.lstrip("\ufeff")), notes


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _PASSAGE_CHARACTERS
        if end < len(text):
            earliest = start + _PASSAGE_CHARACTERS // 3
            found = ([m.end() for m in each.finditer(text, earliest, end)] for each in _BREAKS)
            end = next((ends[-1] for ends in found if ends), end)
        if (piece := text[start:end]).strip():
            yield piece.strip("\n").rstrip()
        start = end


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _under_headings(sections: Iterable[tuple[int, str, str]], title: str | None) -> Reading:
    """Each has a heading's level, that heading, and the text after it. Level 0 has no heading."""
    reading = Reading([], title)
    above: dict[int, str] = {}
    for level, heading, text in sections:
        if level and heading:
            # A heading with nothing under it is itself all that there is to find.
            if above and level > max(above) and not reading.passages[-1].text.strip():
                reading.passages.pop()
            above = {outer: name for outer, name in above.items() if outer < level}
            above[level] = heading[:_HEADING_CHARACTERS]
            text = f"{heading}\n\n{text}" if len(heading) > _HEADING_CHARACTERS else text
            reading.title = reading.title or (above[level] if level == 1 else None)
        reading.passages.append(Passage(text, heading=" > ".join(above.values()) or None))
    reading.passages = [
        each if each.text.strip() else replace(each, text=each.heading or "")
        for each in reading.passages
    ]
    return reading


def _read_markdown(text: str) -> Reading:
    """Passages keep their markup. The parser only says which lines are headings."""
    from markdown_it import MarkdownIt  # Slow to load.

    sections, title = [], None
    if front := _FRONT_MATTER.match(text):
        sections.append((0, "", front[1]))
        title = named[1].strip(" \t'\"") if (named := _FRONT_TITLE.search(front[1])) else None
        text = text[front.end() :]
    lines, inline = text.split("\n"), MarkdownIt()
    tokens = MarkdownIt().disable("inline").parse(text)
    level, heading, start = 0, "", 0
    for index, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            sections.append((level, heading, "\n".join(lines[start : token.map[0]])))
            parts = inline.parseInline(tokens[index + 1].content)[0].children or ()
            words = (" " if "break" in p.type else p.content for p in parts if "html" not in p.type)
            level, heading, start = int(token.tag[1]), _one_line("".join(words)), token.map[1]
    return _under_headings([*sections, (level, heading, "\n".join(lines[start:]))], title)


class _Page(HTMLParser):
    """Gathers the text that a browser would show, by heading."""

    _UNSHOWN = frozenset(["script", "style", "template", "svg", "title"])
    _HEADINGS = frozenset(f"h{level}" for level in range(1, 7))
    _GAPS = (
        dict.fromkeys(["p", "pre", "blockquote", "table", "ul", "ol", "dl", "hr"], "\n\n")
        | dict.fromkeys(["section", "article", "header", "footer", "nav", "main", "aside"], "\n\n")
        | dict.fromkeys(["div", "li", "tr", "br", "dt", "dd", "caption", "figcaption"], "\n")
        | dict.fromkeys(["summary", "address", "legend", "option"], "\n")
        | dict.fromkeys(["td", "th", "button", "label"], " ")
    )

    def __init__(self) -> None:
        super().__init__()
        self.title = ""
        self.sections: list[tuple[int, list[str], list[str]]] = [(0, [], [])]
        self._parts = self.sections[0][2]
        self._unshown: list[str] = []
        self._is_preformatted = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in self._UNSHOWN:
            self._unshown.append(tag)
        elif tag in self._HEADINGS and not self._unshown:
            self.sections.append((int(tag[1]), [], []))
            self._parts = self.sections[-1][1]
        elif tag == "p" and "".join(self.sections[-1][1]).strip():  # Ends an unclosed heading.
            self._parts = self.sections[-1][2]
        self._is_preformatted |= tag == "pre"
        self._add_gap(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag in self._unshown:
            del self._unshown[self._unshown.index(tag) :]
        elif tag in self._HEADINGS:
            self._parts = self.sections[-1][2]
        self._is_preformatted &= tag != "pre"
        self._add_gap(tag)

    def handle_data(self, data: str) -> None:
        if self._unshown == ["title"]:
            self.title += data
        elif self._is_preformatted and not self._unshown:
            self._parts.append(data)
        elif not self._unshown and not self._is_permalink(data):
            is_after_gap = not self._parts or self._parts[-1][-1:].isspace()
            if text := re.sub(r"\s+", " ", data.lstrip() if is_after_gap else data):
                self._parts.append(text)

    def _is_permalink(self, data: str) -> bool:
        return self._parts is self.sections[-1][1] and data.strip() in ("#", "¶", "§", "🔗")

    def _add_gap(self, tag: str) -> None:
        """Of several in a row, the widest stays."""
        if (gap := self._GAPS.get(tag)) and self._parts:
            text = self._parts[-1].rstrip()
            if gap.count("\n") >= self._parts[-1].count("\n", len(text)):
                self._parts[-1] = text + gap


def _read_html(text: str) -> Reading:
    page = _Page()
    page.feed(text)
    page.close()
    sections = (
        (level, _one_line("".join(heading)), "".join(body))
        for level, heading, body in page.sections
    )
    return _under_headings(sections, _one_line(page.title) or None)


def _read_pdf(content: bytes) -> Reading:
    pages = [Passage(text, page) for page, text in enumerate(_page_texts(content), 1)]
    blank = [str(each.page) for each in pages if not each.text.strip()]
    if len(blank) == len(pages):
        problem = "The PDF has no text, only pictures or blank pages, as a scan has"
        raise _bad_file(f"{problem}. Run it through OCR, such as ocrmypdf, and import the result.")
    reading = Reading(pages, page_count=len(pages))
    if blank:
        named = ", ".join(blank[:_PAGES_NAMED]) + ", …" * (len(blank) > _PAGES_NAMED)
        reading.notes.append(f"No text on page {named}. If that is a scan, run it through OCR.")
    return reading


def _page_texts(content: bytes) -> list[str]:
    from pypdf import PdfReader  # Slow to load.

    if PDF_MAGIC not in content[:1024]:
        raise _bad_file("It does not begin as a PDF does.")
    # Otherwise Python prints each of its remarks on a file's oddities.
    if not (remarks := logging.getLogger("pypdf")).handlers:
        remarks.addHandler(logging.NullHandler())
    texts, room = [], MAX_DOCUMENT_TEXT_BYTES
    try:
        reader = PdfReader(io.BytesIO(content))
        # Many are encrypted only to restrict printing, and open with no password.
        if reader.is_encrypted and not reader.decrypt(""):
            raise _bad_file("The PDF is locked with a password. Import a copy saved without one.")
        for page in reader.pages:
            texts.append(storable(page.extract_text()))
            if (room := room - len(texts[-1].encode())) < 0:
                raise _too_large(f"A PDF may hold {MAX_DOCUMENT_TEXT_BYTES // 2**20} MiB of text")
    except NeotomaError:
        raise
    except Exception as error:  # pypdf fails in many ways on a damaged file.
        raise _bad_file(f"The PDF is damaged or cut off: {excerpt(str(error))}.") from None
    return texts
