"""The files in which conversations are kept, read as turns.

Only what the person and the assistant said to each other is taken. Tool calls and their results,
reasoning, and whatever the host adds to a prompt are not, nor are abandoned branches.

Exports are one JSON array, read a conversation at a time, and often zipped. Logs and the plain
transcript are JSON Lines. None of the vendors' formats is documented, so unknown records and keys
are passed over, while a known one that makes no sense is an error.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from itertools import islice
from pathlib import PurePosixPath
from typing import IO, Any

from neotoma import NeotomaError, Turn
from neotoma._client.passages import storable
from neotoma._documents.results import counted
from neotoma._importers.files import Copy, Text, bad_file, copied
from neotoma._protocol.errors import excerpt, invalid

# Its bytes are held in memory to find their encoding, and its turns until they are stored.
MAX_TRANSCRIPT_BYTES = 1024 * 1024 * 1024
_ZIP_MAGIC = b"PK\x03\x04"
START_BYTES = 256 * 1024
# A large export has several. ChatGPT's privacy portal puts them in zips within the zip.
EXPORT_NAME = re.compile(r"conversations(-\d+)?\.json")
_INNER_ZIP_NAME = re.compile(r"conversations.*\.zip", re.IGNORECASE)
# By the keys that each format has near its start.
_KEYS_BY_FORMAT = {
    "export": [r'"mapping"\s*:\s*\{|"chat_messages"\s*:\s*\['],
    "codex": [r'"type"\s*:\s*"session_meta"|"record_type"\s*:\s*"state"'],
    "claude-code": [r'"(parentUuid|leafUuid|sessionId|isSnapshotUpdate)"\s*:', r'"type"\s*:'],
    "plain": [rf'"{key}"\s*:' for key in ("conversation", "speaker", "text")],
}
_PLAIN_KEYS = ("conversation", "id", "time", "speaker", "text")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_CITATION_MARK = re.compile("\ue200[^\ue200\ue201]*\ue201")
_ADDED_BY_HOST = re.compile(
    r"\s*(<(command-(name|message)|local-command-\w+|bash-(input|stdout|stderr)|system-reminder"
    r"|task-notification|ide_\w+|environment_context|user_instructions|user_shell_command"
    r"|turn_aborted|subagent_notification|skill)>"
    r"|# AGENTS\.md instructions|\[Request interrupted by user)"
)
_CUT_OFF = "It is cut off"
# What reading a record of an unexpected shape raises.
_MISSHAPEN = (AttributeError, KeyError, TypeError, ValueError, OverflowError, OSError)


@dataclass(slots=True)
class Conversations:
    turns: list[Turn] = field(default_factory=list)
    # Whether it is a host's log, of which hooks may have stored a part already.
    is_log: bool = False
    # What was assumed or left out.
    notes: list[str] = field(default_factory=list)


def holds_conversations(file: IO[bytes], *, if_broken_zip: bool) -> bool:
    start = file.read(START_BYTES)
    if not start.startswith(_ZIP_MAGIC):
        # The keys are ASCII, so they can be seen in any encoding.
        return _format_of(start.replace(b"\0", b"").decode("ascii", "ignore")) is not None
    try:
        with zipfile.ZipFile(file) as archive:
            return bool(_members(archive))
    except zipfile.BadZipFile:
        return if_broken_zip


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_TRANSCRIPT_BYTES:
        limit = f"A file of conversations may take at most {MAX_TRANSCRIPT_BYTES // 2**20} MiB"
        raise invalid("", f"{limit}. Split it.", "LIMIT_EXCEEDED")


def read(file: IO[bytes], name: str, encoding: str | None, zone: tzinfo | None) -> Conversations:
    """`file` can seek. Nothing is given unless all of it can be read."""
    found = Conversations()
    is_zip = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
    size_bytes = file.seek(0, 2)
    file.seek(0)
    if is_zip:
        _read_zip(file, found, is_inner=False)
    else:
        check_size(size_bytes)
        _read_text(Text(Copy(name, "", size_bytes, file), encoding), found, zone)
    return found


def _format_of(start: str) -> str | None:
    if not start.lstrip().startswith(("{", "[")):
        return None
    # A later line may hold anything, as a log does that shows another file.
    for text in (start.lstrip().partition("\n")[0], start):
        for name, patterns in _KEYS_BY_FORMAT.items():
            if all(re.search(pattern, text) for pattern in patterns):
                return name
    return None


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [
        member
        for member in sorted(archive.infolist(), key=lambda member: member.filename)
        if any(
            pattern.fullmatch(PurePosixPath(member.filename).name)
            for pattern in (EXPORT_NAME, _INNER_ZIP_NAME)
        )
    ]


def _read_zip(file: IO[bytes], found: Conversations, is_inner: bool) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            if not (members := _members(archive)) and not is_inner:
                raise bad_file("The zip has no conversations.json, so it is no export.")
            for member in members:
                if member.flag_bits & 1:
                    raise bad_file("The zip is locked with a password. Unpack it first.")
                check_size(member.file_size)
                with archive.open(member) as packed, copied(packed, member.filename) as copy:
                    if EXPORT_NAME.fullmatch(PurePosixPath(member.filename).name):
                        _read_export(Text(copy, "utf-8"), found)
                    elif not is_inner:
                        _read_zip(copy.open(), found, is_inner=True)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise bad_file("The zip is cut off or damaged. Download it again.") from None
    except NotImplementedError:
        raise bad_file("The zip is packed in a way that cannot be read. Unpack it.") from None


def _read_text(text: Text, found: Conversations, zone: tzinfo | None) -> None:
    start = text.start(START_BYTES)
    if not start.strip():
        raise bad_file("It is empty.")
    found.notes += text.notes
    format = _format_of(start) or ("export" if start.lstrip().startswith("[") else "plain")
    if format == "export":
        _read_export(text, found)
    elif format == "plain":
        is_array = start.lstrip().startswith("[")
        _read_plain(_items(text) if is_array else _lines(text, None), text.file.name, found, zone)
    else:
        found.is_log = True
        reader = _codex_turns if format == "codex" else _claude_code_turns
        try:
            found.turns += reader(_lines(text, found.notes))
        except _MISSHAPEN as error:
            raise _misshapen("A record of the log", error) from None


def _misshapen(what: str, error: Exception) -> NeotomaError:
    cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
    return bad_file(f"{what} cannot be read: {cause}.")


def _lines(text: Text, notes: list[str] | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """With `notes`, broken lines are passed over: a host may be writing one, or have crashed."""
    broken = []
    for number, line in enumerate(text.lines(), 1):
        if not (content := line.lstrip("\ufeff").strip()):
            continue
        try:
            record = json.loads(content)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            yield number, record
        elif notes is not None:
            broken.append(number)
        elif content.startswith("{") and not content.endswith("}") and line[-1] != "\n":
            raise bad_file(f"{_CUT_OFF} in line {number}.")
        else:
            raise bad_file(f"Line {number} is not a JSON object.")
    if broken and notes is not None:
        count = counted(len(broken), "line")
        notes.append(f"Left out {count}, cut off or damaged. The first is line {broken[0]}.")


def _items(text: Text) -> Iterator[tuple[int, Any]]:
    """Those of a JSON array, or a lone object. Parsed whole, it would take ten times its size."""
    pieces, decoder = text.pieces(), json.JSONDecoder()
    held = next(pieces, "").lstrip("\ufeff").lstrip()
    is_array = held.startswith("[")
    place, number, wanted = int(is_array), 0, 1
    while True:
        between = _BETWEEN_ITEMS.match(held, place)
        place = between.end() if between else place
        if is_array and held.startswith("]", place):
            if held[place + 1 :].strip() or any(map(str.strip, pieces)):
                raise bad_file("There is more after the end of its JSON array.")
            return
        try:
            item, place = decoder.raw_decode(held, place)
        except RecursionError:
            raise bad_file("The JSON is nested too deep.") from None
        except json.JSONDecodeError as error:
            is_at_end = error.msg.startswith("Unterminated") or len(held) - error.pos < 16
            # Twice as much each time, so that a long item is parsed only a few times.
            if is_at_end and (more := "".join(islice(pieces, wanted))):
                held, place, wanted = held[place:] + more, 0, 2 * wanted
                continue
            if number and not is_array and place == len(held):
                return
            problem = _CUT_OFF if is_at_end else "Its JSON is damaged"
            whole = counted(number, "whole item")
            raise bad_file(f"{problem}, after {whole}. Export or download it again.") from None
        number, wanted = number + 1, 1
        yield number, item


def _read_plain(
    records: Iterable[tuple[int, Any]], name: str, found: Conversations, zone: tzinfo | None
) -> None:
    unknown: set[str] = set()
    for number, record in records:
        try:
            conversation = _scalar(record, "conversation") if "conversation" in record else name
            ref, speaker, text = (_scalar(record, key) for key in ("id", "speaker", "text"))
            time = _time(record.get("time"), zone)
        except _MISSHAPEN as error:
            raise _misshapen(f"Line {number}", error) from None
        found.turns.append(Turn(conversation, ref, speaker, text, time))
        unknown.update(record.keys() - _PLAIN_KEYS)
    if unknown:
        keys = ", ".join(map(excerpt, sorted(unknown)[:10]))
        found.notes.append(f"Left out the keys that a transcript does not have: {keys}.")


def _scalar(record: dict[str, Any], key: str) -> str:
    if type(value := record[key]) not in (str, int, float):
        raise ValueError(f"its {key!r} is not text")
    if value == "" and key in ("conversation", "id"):
        raise ValueError(f"its {key!r} is empty")
    return storable(str(value))


def _time(value: Any, zone: tzinfo | None = UTC) -> datetime | None:
    """ISO 8601, or seconds or milliseconds since 1970."""
    if value is None or value == "":
        return None
    if type(value) in (int, float):
        return datetime.fromtimestamp(value / 1000 if value > 1e11 else value, UTC)
    try:
        time = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        raise ValueError(f"{excerpt(str(value))} is not a time like 2026-05-01T09:30Z") from None
    if time.tzinfo is None and zone is None and len(value) > len("2026-05-01"):
        raise ValueError(f"{excerpt(value)} has no time zone. Give one with --timezone")
    return (time if time.tzinfo else time.replace(tzinfo=zone or UTC)).astimezone(UTC)


def _turn(
    conversation: str, ref: str, speaker: str, texts: Iterable[str], time: Any, topic: str | None
) -> Iterator[Turn]:
    """None, if nothing was said."""
    if text := "\n\n".join(filter(None, (each.strip() for each in texts))):
        topic = storable(topic) if topic else None
        yield Turn(
            storable(conversation), storable(ref), speaker, storable(text), _time(time), topic
        )


def _read_export(text: Text, found: Conversations) -> None:
    for number, conversation in _items(text):
        try:
            reader = _chatgpt_turns if "mapping" in conversation else _claude_turns
            if reader is _claude_turns and "chat_messages" not in conversation:
                raise ValueError("it is neither ChatGPT's nor Claude's")
            found.turns += reader(conversation)
        except _MISSHAPEN as error:
            raise _misshapen(f"Conversation {number}", error) from None


def _chatgpt_turns(conversation: dict[str, Any]) -> Iterator[Turn]:
    """Its messages are a tree, in which each edit or second try begins a branch."""
    name = conversation.get("conversation_id") or conversation["id"]
    nodes, branch = dict(conversation["mapping"]), []
    node_id = conversation.get("current_node")
    if node_id not in nodes:
        parents = {node.get("parent") for node in nodes.values()}
        node_id = next((each for each in reversed(nodes) if each not in parents), None)
    while node := nodes.pop(node_id, None):
        branch.append((node_id, node.get("message")))
        node_id = node.get("parent")
    for ref, message in reversed(branch):
        if not message or (role := message["author"]["role"]) not in ("user", "assistant"):
            continue
        is_hidden = (message.get("metadata") or {}).get("is_visually_hidden_from_conversation")
        if is_hidden or message.get("recipient") not in (None, "all"):
            continue
        # What is spoken is a part with a "text"; a picture is one without.
        parts = (message.get("content") or {}).get("parts") or ()
        texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
        said = (_CITATION_MARK.sub("", text) for text in texts if text)
        time = message.get("create_time") or conversation.get("create_time")
        yield from _turn(name, ref, role, said, time, conversation.get("title"))


def _claude_turns(conversation: dict[str, Any]) -> Iterator[Turn]:
    for message in conversation["chat_messages"] or ():
        # Beside "content", "text" also has the reasoning, and notices in place of tool calls.
        texts = _texts_in(message.get("content") or message.get("text"))
        # Long text that was pasted in becomes an attachment.
        texts += (each.get("extracted_content") or "" for each in message.get("attachments") or ())
        speaker = "user" if message["sender"] == "human" else message["sender"]
        time, topic = message.get("created_at"), conversation.get("name")
        yield from _turn(conversation["uuid"], message["uuid"], speaker, texts, time, topic)


def _texts_in(content: str | list[dict[str, Any]] | None) -> list[str]:
    if isinstance(content, str):
        return [content]
    kinds = ("text", "input_text", "output_text")
    return [block.get("text") or "" for block in content or () if block.get("type") in kinds]


def _said_in(message: dict[str, Any], role: str) -> list[str]:
    texts = _texts_in(message.get("content"))
    return [text for text in texts if role != "user" or not _ADDED_BY_HOST.match(text)]


def _claude_code_turns(records: Iterable[tuple[int, dict[str, Any]]]) -> Iterator[Turn]:
    messages, topic = {}, None
    unsaid = ("isMeta", "isSidechain", "isCompactSummary", "isApiErrorMessage")
    for _, record in records:
        topic = record.get("customTitle") or topic
        if record.get("type") in ("user", "assistant") and not any(map(record.get, unsaid)):
            role, ids = record["type"], (record["sessionId"], record["uuid"])
            messages[ids] = role, _said_in(record["message"], role), record.get("timestamp")
    for (session, ref), (role, texts, time) in messages.items():
        yield from _turn(session, ref, role, texts, time, topic)


def _codex_turns(records: Iterable[tuple[int, dict[str, Any]]]) -> Iterator[Turn]:
    """Messages have no IDs, but a log only grows. Early logs wrap nothing in a "payload"."""
    session: dict[str, Any] = {}
    for number, record in records:
        item = record.get("payload", record)
        session = session or item
        if item.get("type") == "message" and (role := item.get("role")) in ("user", "assistant"):
            time = record.get("timestamp") or session.get("timestamp")
            yield from _turn(session["id"], str(number), role, _said_in(item, role), time, None)
