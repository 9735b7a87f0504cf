"""How each host is told of an MCP server, and the credential that it sends over HTTP.

A credential is the host's name, and a secret that derives from its key. The key stays in the data
folder, where `neotoma mcp` signs with it. So there is no list of secrets to keep, and a credential
ends when its key is rotated or revoked.
"""

from __future__ import annotations

import hmac
import json
import shlex
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neotoma._protocol.errors import invalid

if TYPE_CHECKING:
    from neotoma import Key

# All that the tools can use. Erasing and administration stay with people.
DEFAULT_GRANTS = tuple(
    f"{action}:*" for action in ("read", "write", "correct", "link", "merge", "delete", "schema")
)
SERVER_NAME = "neotoma"

_TAG = b"neotoma.mcp.credential.v1\n"


class Host(StrEnum):
    CLAUDE_CODE = "claude-code"
    CLAUDE_DESKTOP = "claude-desktop"
    CURSOR = "cursor"
    CODEX = "codex"
    OPENCLAW = "openclaw"
    OTHER = "other"

    @classmethod
    def named(cls, name: str) -> Host:
        return cls(name) if name in list(cls) else cls.OTHER


WHERE_IT_GOES = {
    Host.CLAUDE_CODE: "Run this:",
    Host.CLAUDE_DESKTOP: "Add this to claude_desktop_config.json, under Settings, Developer:",
    Host.CURSOR: "Add this to ~/.cursor/mcp.json:",
    Host.CODEX: "Add this to ~/.codex/config.toml:",
    Host.OPENCLAW: "Add this to ~/.openclaw/openclaw.json:",
    Host.OTHER: "Add this to the host's MCP configuration:",
}


def servers_place(host: Host) -> tuple[str, ...]:
    """The names that lead to the servers, in the host's file."""
    places = {Host.CODEX: ("mcp_servers",), Host.OPENCLAW: ("mcp", "servers")}
    return places.get(host, ("mcpServers",))


def setup_command(name: str, host: Host) -> str:
    return shlex.join(["neotoma", "mcp-setup", name, *(["--host", host] if name != host else [])])


def stdio_entry(command: Sequence[str], environment: Mapping[str, str]) -> dict[str, Any]:
    entry = {"command": command[0], "args": list(command[1:])}
    return {**entry, "env": dict(environment)} if environment else entry


def http_entry(host: Host, url: str, credential: str) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {credential}"}
    if host is Host.CODEX:
        return {"url": url, "http_headers": headers}
    entry = {"url": url, "headers": headers}
    if host is Host.OPENCLAW:
        return {"transport": "streamable-http", **entry}
    return entry if host is Host.CURSOR else {"type": "http", **entry}


def check_url(host: Host, url: str) -> None:
    if host is Host.CLAUDE_DESKTOP:
        raise invalid("--url", "Claude Desktop's file takes only commands. Leave --url out.")
    if not url.startswith(("http://", "https://")):
        raise invalid("--url", "Expected an address such as http://127.0.0.1:7413/mcp.")


def configuration(host: Host, entry: Mapping[str, Any]) -> str:
    if host is Host.CLAUDE_CODE:
        adding = ["claude", "mcp", "add-json", "--scope", "user", SERVER_NAME]
        return shlex.join([*adding, json.dumps(entry)])
    if host is Host.CODEX:
        settings = (f"{name} = {_toml(value)}" for name, value in entry.items())
        return "\n".join([f"[mcp_servers.{SERVER_NAME}]", *settings])
    for name in reversed((*servers_place(host), SERVER_NAME)):
        entry = {name: entry}
    return json.dumps(entry, indent=2)


def credential_of(name: str, key: Key) -> str:
    seed = key.as_cryptography_key().private_bytes_raw()
    return f"{name}.{hmac.digest(seed, _TAG + name.encode(), 'sha256').hex()}"


def key_for(credential: str, data_dir: Path) -> Key | None:
    """None unless it is the credential of a key in the folder."""
    from neotoma._protocol.keys import Key, KeyFileError, key_path  # Slow, for `--help`.

    name = credential.rpartition(".")[0]
    try:
        key = Key.load(key_path(data_dir, name))
    except KeyFileError:
        return None
    is_right = hmac.compare_digest(credential.encode(), credential_of(name, key).encode())
    return key if is_right else None


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_toml(each)}" for name, each in value.items()) + " }"
    # JSON's strings are TOML's too, but for pairs of surrogates, and DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
