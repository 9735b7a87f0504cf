"""A host's configuration file, changed in one place and otherwise kept byte for byte.

TOML is edited by tomlkit. JSON is never written out again from its data, which would lose comments,
layout and the spelling of numbers: once a parser has accepted it, a scan finds where each member
lies, and the change is spliced in. Either way, the new text must then read as the old data with
just that change, or nothing is saved.
"""

import codecs
import copy
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import Enum
from itertools import count
from pathlib import Path
from typing import Any

import json5
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from neotoma._client.output_files import PRIVATE, Output, file_errors
from neotoma._protocol.errors import NeotomaError, invalid

# Names of members, and indexes of items, from the top of the file.
Place = Sequence[str | int]

_MAX_BYTES = 64 * 1024 * 1024
_NOTHING = object()
_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_TOKEN = re.compile(
    rf"""(?P<comment>{_COMMENT})|"(?:[^"\\]+|\\.)*+"|'(?:[^'\\]+|\\.)*+'"""
    r"""|[][{}:,]|[^][{}:,"'/\s]+""",
    re.DOTALL,
)
_MARGIN = re.compile(r"[ \t]*")


class Syntax(Enum):
    JSON = "JSON"
    JSON5 = "JSON5"  # With comments, trailing commas and bare names.
    TOML = "TOML"


class HostFile:
    """A file that is missing or blank reads as empty. Nothing is written until `save`."""

    def __init__(self, path: Path, syntax: Syntax) -> None:
        self.path = path
        self._syntax = syntax
        self._stored = self._bytes()
        try:
            self._text = (self._stored or b"").decode("utf-8-sig")
            self._newline = "\r\n" if "\r\n" in self._text else "\n"
            if syntax is not Syntax.TOML and not any(_tokens(self._text, 0)):
                self._text += self._newline * bool(self._text.strip()) + "{}" + self._newline
            self._data = self._parsed(self._text)
        except UnicodeDecodeError:
            raise self._refusal("It is not UTF-8 text.") from None
        except (ValueError, RecursionError) as error:
            cause = str(error).replace("<string>:", "line ")
            raise self._refusal(f"It is not valid {syntax.value}: {cause}.") from None
        self._original = self._text
        self.get((), dict)

    @property
    def is_changed(self) -> bool:
        return self._text != self._original

    @property
    def is_private(self) -> bool:
        return self._stored is None or not self.path.stat().st_mode & 0o077

    def get(self, place: Place, kind: type = object) -> Any:
        """None if nothing is there. Something of another kind is not ours to replace."""
        found = self._data
        if place:
            *above, last = place
            parent = self.get(above, list if isinstance(last, int) else dict)
            if parent is None or (isinstance(last, str) and last not in parent):
                return None
            found = parent[last]
        if not isinstance(found, kind):
            name = ".".join(map(str, place)) or "the whole file"
            raise self._refusal(
                f"Expected {name} to be {'a list' if kind is list else 'an object'}."
            )
        return found

    def put(self, place: Place, value: object) -> None:
        """Makes the objects that lead to it. The index past a list's end appends."""
        *above, last = place
        parent = self.get(above, list if isinstance(last, int) else dict)
        if parent is None:
            self.put(above, [value] if isinstance(last, int) else {last: value})
        elif last == len(parent) or self.get(place) != value:
            self._change(place, value)

    def remove(self, place: Place) -> None:
        self._change(place, _NOTHING)

    def check_writable(self) -> None:
        if self._stored is None:
            return
        if not (self.path.stat().st_mode & stat.S_IWUSR and os.access(self.path, os.W_OK)):
            raise self._refusal("It is read-only.")

    def save(self, holds_secret: bool = False) -> Path | None:
        """Returns a copy of what it held. A symbolic link stays one, and its target is replaced."""
        mark = codecs.BOM_UTF8 if (self._stored or b"").startswith(codecs.BOM_UTF8) else b""
        target = Path(os.path.realpath(self.path))
        with file_errors(str(self.path)):
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_new = self._stored is None
        with Output(target, not is_new, PRIVATE if is_new or holds_secret else None) as output:
            output.begin()
            output.write(mark + self._text.encode())
            backup = self._backup()
            if self._bytes() != self._stored:  # Claude Code rewrites its file all the time.
                raise self._refusal("Something else has just changed it. Try again.")
            output.commit()
        return backup

    def _backup(self) -> Path | None:
        if self._stored is None:
            return None
        names = (f"{self.path.name}.before-neotoma-{number}" for number in count(1))
        path = next(each for each in map(self.path.with_name, names) if not os.path.lexists(each))
        with Output(path, False, PRIVATE) as output:
            output.begin()
            output.write(self._stored)
            output.commit()
        return path

    def _bytes(self) -> bytes | None:
        with file_errors(str(self.path)):
            try:
                status = self.path.stat()
            except FileNotFoundError:
                return None
            if not stat.S_ISREG(status.st_mode):  # Reading a pipe might never end.
                raise self._refusal("It is not a regular file.")
            if status.st_size > _MAX_BYTES:
                raise self._refusal(f"It is over {_MAX_BYTES // 2**20} MiB.")
            return self.path.read_bytes()

    def _parsed(self, text: str) -> Any:
        # As text, a number that is not one (NaN) equals itself.
        if self._syntax is Syntax.TOML:
            return tomllib.loads(text, parse_float=_Spelt)
        loads: Callable[..., Any] = json.loads if self._syntax is Syntax.JSON else json5.loads
        return loads(text, parse_constant=_Spelt)

    def _change(self, place: Place, value: object) -> None:
        expected = copy.deepcopy(self._data)
        _assign(expected, place, value)
        try:
            if self._syntax is Syntax.TOML:
                text = _toml_with(self._text, place, value, self._newline)
            else:
                text = _json_with(self._text, place, value, self._newline)
            data = self._parsed(text)
        except (ValueError, LookupError, StopIteration, TOMLKitError):
            data = None
        if data is None or _without_empty(data) != _without_empty(expected):
            name = ".".join(map(str, place))
            raise self._refusal(f"As it is laid out, {name} cannot be changed safely.")
        self._text, self._data = text, data

    def _refusal(self, cause: str) -> NeotomaError:
        return invalid(str(self.path), f"{cause} It was left as it is.", "HOST_CONFIGURATION")


@dataclass(frozen=True)
class _Spelt:
    text: str


def _assign(data: Any, place: Place, value: object) -> None:
    *above, last = place
    for step in above:
        data = data[step]
    if value is _NOTHING:
        del data[last]
    elif isinstance(data, list) and last == len(data):
        data.append(value)
    else:
        data[last] = value


def _without_empty(data: dict[str, Any]) -> dict[str, Any]:
    """In TOML, a table that has no heading of its own goes with its last child."""
    return {name: value for name, value in data.items() if value != {}}


def _toml_with(text: str, place: Place, value: object, newline: str) -> str:
    """tomlkit counts the comments above a heading as part of the table before it. It would put a
    new table between the two, and remove those comments with a table."""
    document: Any = tomlkit.parse(text)
    is_server = len(place) == 2
    if is_server and value is not _NOTHING and not isinstance(document[place[0]], InlineTable):
        table = tomlkit.dumps({str(place[0]): {place[1]: value}})
        edited = text + "\n" * (1 if text.endswith("\n") else 2) + table
    else:
        _assign(document, place, value)
        edited = tomlkit.dumps(document)
    if is_server and value is _NOTHING:
        edited = _with_comments_of(text, edited)
    return re.sub(r"\r?\n", newline, edited) if newline == "\r\n" else edited


def _with_comments_of(text: str, edited: str) -> str:
    old, new = text.splitlines(keepends=True), edited.splitlines(keepends=True)
    lines: list[str] = []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if change == "delete":
            lines += (line for line in old[start:end] if line.lstrip().startswith("#"))
        lines += new[new_start:new_end]
    return "".join(lines)


@dataclass(slots=True)
class _Member:
    """Offsets in the text. An item of a list is a member whose name is its index."""

    name: str | int
    start: int
    value_start: int
    end: int
    comma: int | None = None


def _tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if not token["comment"])


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """Those of the object or list that opens there, and where it closes."""
    members: list[_Member] = []
    tokens = _tokens(text, opening + 1)
    while (token := next(tokens))[0] not in ("]", "}"):
        if token[0] == ",":
            members[-1].comma = token.start()
            continue
        name: str | int = len(members)
        start = token.start()
        if text[opening] == "{":
            name = json5.loads(token[0]) if token[0][0] in "\"'" else token[0]
            _colon, token = next(tokens), next(tokens)
        value_start, depth = token.start(), 0
        while depth := depth + (token[0] in ("[", "{")) - (token[0] in ("]", "}")):
            token = next(tokens)
        members.append(_Member(name, start, value_start, token.end()))
    return members, token.start()


def _json_with(text: str, place: Place, value: object, newline: str) -> str:
    opening = next(_tokens(text, 0)).start()
    members, closing = _members(text, opening)
    indent = (_margin(text, members[0].start) if members else "") or "  "
    for step in place[:-1]:
        opening = {each.name: each for each in members}[step].value_start  # The last one counts.
        members, closing = _members(text, opening)
    member = {each.name: each for each in members}.get(place[-1])

    def spelt(margin: str) -> str:
        return json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", newline + margin)

    if member and value is _NOTHING:
        return _without(text, member, members, opening, closing)
    if member:
        return text[: member.value_start] + spelt(_margin(text, member.start)) + text[member.end :]
    outer = _margin(text, opening)
    margin = outer + indent
    if members and "\n" in text[opening : members[0].start]:
        margin = _margin(text, members[0].start)
    label = f"{json.dumps(place[-1])}: " if isinstance(place[-1], str) else ""
    added = newline + margin + label + spelt(margin)
    # After any comments, so that each stays beside what it is about.
    at = len(text[:closing].rstrip())
    before, after = text[:at], text[at:]
    if not members:
        return before + added + ("" if "\n" in text[at:closing] else newline + outer) + after
    if members[-1].comma is not None:
        return before + added + "," + after
    return before[: members[-1].end] + "," + before[members[-1].end :] + added + after


def _without(text: str, member: _Member, members: list[_Member], opening: int, closing: int) -> str:
    start = len(text[: member.start].rstrip())
    if member.comma is not None:
        rest = text[member.end : member.comma] + text[member.comma + 1 :]
    else:
        rest = text[member.end :]
    # What follows on its line must not join a comment on the line before.
    if rest.partition("\n")[0].strip() and "//" in text[:start].rpartition("\n")[2]:
        start = member.start
    before = text[:start]
    if member.comma is None and len(members) > 1 and (comma := members[-2].comma):
        before = before[:comma] + before[comma + 1 :]
    if len(members) == 1 and start == opening + 1 and rest.lstrip().startswith(text[closing]):
        rest = rest.lstrip()
    return before + rest


def _margin(text: str, offset: int) -> str:
    found = _MARGIN.match(text, text.rfind("\n", 0, offset) + 1)
    return found[0] if found else ""
