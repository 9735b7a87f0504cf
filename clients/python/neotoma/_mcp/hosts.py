"""How each host is told of an MCP server."""

import json
import shlex
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

from neotoma._protocol.errors import invalid

# All that the tools can use. Erasing and administration stay with people.
DEFAULT_GRANTS = tuple(
    f"{action}:*" for action in ("read", "write", "correct", "link", "merge", "delete", "schema")
)
_SERVER_NAME = "neotoma"


class Host(StrEnum):
    CLAUDE_CODE = "claude-code"
    CLAUDE_DESKTOP = "claude-desktop"
    CURSOR = "cursor"
    CODEX = "codex"
    OTHER = "other"

    @classmethod
    def named(cls, name: str) -> "Host":
        return cls(name) if name in list(cls) else cls.OTHER


WHERE_IT_GOES = {
    Host.CLAUDE_CODE: "Run this:",
    Host.CLAUDE_DESKTOP: "Add this to claude_desktop_config.json, under Settings, Developer:",
    Host.CURSOR: "Add this to ~/.cursor/mcp.json:",
    Host.CODEX: "Add this to ~/.codex/config.toml:",
    Host.OTHER: "Add this to the host's MCP configuration:",
}


def stdio_entry(command: Sequence[str], environment: Mapping[str, str]) -> dict[str, Any]:
    entry = {"command": command[0], "args": list(command[1:])}
    return {**entry, "env": dict(environment)} if environment else entry


def http_entry(host: Host, url: str, credential: str) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {credential}"}
    if host is Host.CODEX:
        return {"url": url, "http_headers": headers}
    entry = {"url": url, "headers": headers}
    return entry if host is Host.CURSOR else {"type": "http", **entry}


def check_url(host: Host, url: str) -> None:
    if host is Host.CLAUDE_DESKTOP:
        raise invalid("--url", "Claude Desktop's file takes only commands. Leave --url out.")
    if not url.startswith(("http://", "https://")):
        raise invalid("--url", "Expected an address such as http://127.0.0.1:7413/mcp.")


def configuration(host: Host, entry: Mapping[str, Any]) -> str:
    if host is Host.CLAUDE_CODE:
        adding = ["claude", "mcp", "add-json", "--scope", "user", _SERVER_NAME]
        return shlex.join([*adding, json.dumps(entry)])
    if host is Host.CODEX:
        settings = (f"{name} = {_toml(value)}" for name, value in entry.items())
        return "\n".join([f"[mcp_servers.{_SERVER_NAME}]", *settings])
    return json.dumps({"mcpServers": {_SERVER_NAME: entry}}, indent=2)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_toml(each)}" for name, each in value.items()) + " }"
    # JSON's strings are TOML's too, but for pairs of surrogates, and DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
