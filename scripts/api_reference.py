"""Renders docs/api.md from the comments in proto/ and from the server's limits."""

import re
import runpy
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

PACKAGE = ".neotoma.v1."
LIMITS = "neotoma_server/core/limits.py"
PREFACE = """\
# API reference

<!-- Generated from proto/ by scripts/generate.py. Edit the comments there. -->

The gRPC package `neotoma.v1`. See [the wire guide](wire.md) for tokens and signing, and
[grpcurl](wire.md#administration-with-grpcurl) for calls from a shell.
These fields mean the same everywhere:

| Field | Meaning |
|---|---|
| `space` | The space that a request is for. Empty means `default`. |
| `page_size` | The most items to return. See the [limits](#limits). |
| `page_token` | The last page's `next_page_token`, with the same request otherwise. |
| `next_page_token` | Empty on the last page. |
"""

# Comments are found by the numbers of the descriptor's fields that lead to their subject.
Place = tuple[int, ...]
_MESSAGES = FileDescriptorProto.MESSAGE_TYPE_FIELD_NUMBER
_ENUMS = FileDescriptorProto.ENUM_TYPE_FIELD_NUMBER
_SERVICES = FileDescriptorProto.SERVICE_FIELD_NUMBER
_ONEOFS = DescriptorProto.ONEOF_DECL_FIELD_NUMBER
_MEMBERS = 2  # A message's fields, an enum's values and a service's methods alike.


class Undocumented(Exception):
    """Something lacks a comment that the reference cannot do without."""


class ProtoFile:
    def __init__(self, file: FileDescriptorProto) -> None:
        self.name = Path(file.name).name
        self.services = [service.name for service in file.service]
        self._file = file
        self._comments = {
            tuple(location.path): location.leading_comments
            for location in file.source_code_info.location
        }

    def blocks(self) -> Iterator[str]:
        for index, service in enumerate(self._file.service):
            yield from self._service(service, (_SERVICES, index))
        if not self.services:
            yield f"## {self.name}"
        for index, message in enumerate(self._file.message_type):
            yield from self._message(message, (_MESSAGES, index))
        for index, enum in enumerate(self._file.enum_type):
            yield from self._enum(enum, (_ENUMS, index))

    def _service(self, service: ServiceDescriptorProto, place: Place) -> Iterator[str]:
        yield f"## {service.name}"
        yield self._required(place, service.name)
        rows = [
            (
                f"`{method.name}`",
                "stream of " * method.client_streaming + _named_type(method.input_type),
                "stream of " * method.server_streaming + _named_type(method.output_type),
                self._required((*place, _MEMBERS, index), method.name),
            )
            for index, method in enumerate(service.method)
        ]
        yield _table(("RPC", "Takes", "Gives", "Description"), rows)

    def _message(self, message: DescriptorProto, place: Place) -> Iterator[str]:
        yield f"### {message.name}"
        yield self._comment(place)
        rows, oneofs = [], dict[int, list[str]]()
        for index, field in enumerate(message.field):
            comment = self._comment((*place, _MEMBERS, index))
            rows.append((f"`{field.name}`", str(field.number), _type(field, message), comment))
            if field.HasField("oneof_index") and not field.proto3_optional:
                oneofs.setdefault(field.oneof_index, []).append(f"`{field.name}`")
        yield _table(("Field", "Number", "Type", "Description"), rows) if rows else "No fields."
        for index, names in oneofs.items():
            name, comment = message.oneof_decl[index].name, self._comment((*place, _ONEOFS, index))
            yield f"`{name}` is at most one of {', '.join(names)}. {comment}".strip()

    def _enum(self, enum: EnumDescriptorProto, place: Place) -> Iterator[str]:
        yield f"### {enum.name}"
        yield self._comment(place)
        rows = [
            (value.name, str(value.number), self._comment((*place, _MEMBERS, index)))
            for index, value in enumerate(enum.value)
        ]
        if enum.name == "ErrorReason":
            yield _table(("Reason", "Number", "Status", "Meaning"), map(_reason, rows[1:]))
        else:
            yield _table(("Value", "Number", "Description"), [(f"`{n}`", *r) for n, *r in rows])

    def _comment(self, place: Place) -> str:
        text = re.sub(r"(?m)^ ", "", self._comments.get(place, "")).strip()
        text = re.sub(r"(?m)^  ", "    ", text)  # An indented passage keeps its layout.
        # Odd parts are code, and the others are plain text, which must not turn into markup.
        parts = re.split(r"(`[^`]*`|^    .*)", text, flags=re.M)
        parts[::2] = [re.sub(r"([*<\\]|(?<!\w)_)", r"\\\1", part) for part in parts[::2]]
        return "".join(parts)

    def _required(self, place: Place, name: str) -> str:
        if not (comment := self._comment(place)):
            raise Undocumented(f"{self.name}: {name} needs a comment.")
        return comment


def api_reference(root: Path, buf: Path) -> str:
    build = [str(buf), "build", "--as-file-descriptor-set", "--exclude-imports", "--output", "-"]
    built = FileDescriptorSet.FromString(subprocess.check_output(build, cwd=root))
    files = sorted(map(ProtoFile, built.file), key=lambda file: (not file.services, file.name))
    contents = [
        ("Services", ", ".join(_link(name) for file in files for name in file.services)),
        ("Shared types", ", ".join(_link(file.name) for file in files if not file.services)),
        ("Refusals", f"{_link('ErrorReason')}, {_link('Limits')}"),
    ]
    blocks = [PREFACE.strip(), _table(("Contents", ""), contents)]
    blocks += [block for file in files for block in file.blocks()]
    return "\n\n".join(filter(None, [*blocks, *_limits(root)])) + "\n"


def _limits(root: Path) -> Iterator[str]:
    yield "## Limits"
    yield f"As [limits.py](../{LIMITS}) sets them. [Limits](limits.md) has them in words."
    rows = []
    for name, setting in runpy.run_path(str(root / LIMITS)).items():
        if name.startswith(("MAX_", "MIN_", "DEFAULT_")):
            parts = setting.items() if isinstance(setting, dict) else [("", setting)]
            rows += [(f"`{name}` {part}".strip(), f"{number:,}") for part, number in parts]
    yield _table(("Limit", "Value"), rows)


def _reason(row: tuple[str, str, str]) -> tuple[str, ...]:
    name, number, comment = row
    if not (match := re.fullmatch(r"([A-Z_]+): (.)(.*)", comment, re.S)):
        raise Undocumented(f'error.proto: {name} needs a comment such as "NOT_FOUND: why."')
    status, initial, rest = match.groups()
    return f"`{name.removeprefix('ERROR_REASON_')}`", number, f"`{status}`", initial.upper() + rest


def _type(field: FieldDescriptorProto, message: DescriptorProto) -> str:
    for nested in message.nested_type:
        if nested.options.map_entry and field.type_name.endswith(f".{message.name}.{nested.name}"):
            key, value = (_type(part, nested) for part in nested.field)
            return f"map of {key} to {value}"
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = _named_type(field.type_name) if field.type_name else scalar
    is_repeated = field.label == FieldDescriptorProto.LABEL_REPEATED
    return "repeated " * is_repeated + "optional " * field.proto3_optional + name


def _named_type(name: str) -> str:
    return _link(name.removeprefix(PACKAGE)) if name.startswith(PACKAGE) else name.lstrip(".")


def _link(heading: str) -> str:
    return f"[{heading}](#{heading.lower().replace('.', '')})"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(' '.join(cell.split()).replace('|', '&#124;') for cell in cells)} |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])
