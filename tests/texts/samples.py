"""Small files in the shapes that people have, with invented content."""

import io
import json
import zipfile

from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from tests.search.finding import searched


def cited(client, text, *types):
    return [hit.title for hit in searched(client, text, *types)]


def pdf(*pages, password=None):
    """A page of "" has no text, as a scanned one."""
    writer = PdfWriter()
    names = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(name) for key, name in names.items()})
    for text in pages:
        page, content = writer.add_blank_page(600, 800), ContentStream(None, writer)
        content.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode() if text else b"")
        fonts = DictionaryObject({NameObject("/F1"): font})
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def _node(parent, role, parts, time=None, **more):
    content = {"content_type": "text", "parts": parts}
    message = {"author": {"role": role}, "create_time": time, "content": content}
    return {"parent": parent, "message": message | {"recipient": "all"} | more}


CHATGPT = {
    "title": "Tiles",
    "create_time": 1777627800.0,
    "conversation_id": "gpt-1",
    "current_node": "g",
    "mapping": {
        "g": _node("f", "assistant", ["Try zellige.\ue200cite\ue202turn0\ue201"], 1777627920.5),
        "root": {"parent": None, "message": None},
        "a": _node("root", "system", ["You are ChatGPT"]),
        "b": _node("a", "user", ["Hi"], metadata={"is_visually_hidden_from_conversation": True}),
        "c": _node("b", "user", ["A question that was edited"], 1777627801),
        "d": _node("b", "user", [{"asset_pointer": "sediment://x"}, "Which tiles?"], 1777627860),
        "e": _node("d", "assistant", ["search('tiles')"], recipient="web"),
        "f": _node("e", "tool", ["Results"]),
    },
}
CLAUDE = {
    "uuid": "claude-1",
    "name": "Tiles",
    "chat_messages": [
        {
            "uuid": "m1",
            "sender": "human",
            "text": "Which tiles?",
            "created_at": "2026-05-01T09:31:00.000000Z",
            "attachments": [],
        },
        {
            "uuid": "m2",
            "sender": "assistant",
            "text": "Hmm. Try zellige.",
            "content": [
                {"type": "thinking", "thinking": "Hmm."},
                {"type": "text", "text": "Try zellige."},
            ],
            "created_at": "2026-05-01T09:32:00.500000Z",
        },
    ],
}


def _entry(uuid, role, content, time="09:31:00", **more):
    message = {"role": role, "content": content}
    ids = {"parentUuid": None, "sessionId": "code-1", "uuid": uuid}
    return ids | {"type": role, "message": message, "timestamp": f"2026-05-01T{time}Z"} | more


CLAUDE_CODE = lines(
    {"type": "file-history-snapshot", "messageId": "u", "snapshot": {}, "isSnapshotUpdate": False},
    _entry("u0", "user", "Caveat: local commands follow", isMeta=True),
    _entry("u1", "user", "<command-name>/clear</command-name>"),
    _entry("u2", "user", "Which tiles?"),
    _entry("u3", "assistant", [{"type": "tool_use", "input": {"mapping": {}}}]),
    _entry("u4", "user", [{"type": "tool_result", "content": "password=hunter2"}]),
    _entry("u5", "assistant", [{"type": "text", "text": "A subagent"}], isSidechain=True),
    _entry("u6", "assistant", [{"type": "text", "text": "Try zellige."}], "09:32:00.500"),
)


def _item(role, kind, text, time="09:31:00"):
    payload = {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}
    return {"timestamp": f"2026-05-01T{time}Z", "type": "response_item", "payload": payload}


CODEX = lines(
    {"timestamp": "2026-05-01T09:30:00Z", "type": "session_meta", "payload": {"id": "codex-1"}},
    _item("developer", "input_text", "Rules"),
    _item("user", "input_text", "<environment_context>\n</environment_context>"),
    _item("user", "input_text", "Which tiles?"),
    {"type": "event_msg", "payload": {"type": "user_message", "message": "Which tiles?"}},
    {"type": "response_item", "payload": {"type": "function_call", "name": "shell"}},
    _item("assistant", "output_text", "Try zellige.", "09:32:00.500"),
)
