"""Where each host keeps its servers and hooks, and which of the entries there are ours.

Ours are the server named `neotoma`, and the hooks that run `neotoma hook`. So installing again
changes those in place, and uninstalling needs no record of what was installed.
"""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from neotoma._mcp.hook_events import EVENTS, TIMEOUT_SECONDS
from neotoma._mcp.host_files import HostFile, Place, Syntax
from neotoma._mcp.hosts import SERVER_NAME, Host, servers_place

# What says how to reach a server. The rest of an entry, such as a timeout, is the user's.
_CONNECTION = ("type", "transport", "command", "args", "url", "headers", "http_headers")


class Hook(NamedTuple):
    event: str
    place: Place
    # What the command sets before the program, and its words from the program on.
    variables: dict[str, str]
    words: list[str]


class Saved(NamedTuple):
    path: Path
    backup: Path | None


class Installation:
    """One host's files, each read when it is first needed. Nothing is written until `save`."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._place = (*servers_place(host), SERVER_NAME)
        self._opened: list[HostFile] = []

    @cached_property
    def servers_file(self) -> HostFile:
        self._opened.append(HostFile(*_servers_file(self.host)))
        return self._opened[-1]

    @cached_property
    def hooks_file(self) -> HostFile:
        self._opened.append(HostFile(*_hooks_file(self.host)))
        return self._opened[-1]

    @property
    def entry(self) -> dict[str, Any] | None:
        entry: dict[str, Any] | None = self.servers_file.get(self._place, dict)
        return entry

    @property
    def hooks(self) -> list[Hook]:
        if self.host not in EVENTS:
            return []
        return [
            Hook(str(place[1]), place, *command)
            for place in self._handlers()
            if (command := _command_if_ours(self.hooks_file.get(place)))
        ]

    def switch_against_hooks(self) -> str | None:
        if self.host is Host.CLAUDE_CODE and self.hooks_file.get(("disableAllHooks",)):
            return f"disableAllHooks in {self.hooks_file.path}"
        for name in ("hooks", "codex_hooks") if self.host is Host.CODEX else ():
            if self.servers_file.get(("features", name)) is False:
                return f"features.{name} in {self.servers_file.path}"
        return None

    def check(self, with_hooks: bool) -> None:
        """Refuses files that cannot be edited, before there is a key to clean up."""
        self.servers_file.get(self._place, dict)
        self.servers_file.check_writable()
        if with_hooks:
            list(self._handlers())
            self.hooks_file.check_writable()

    def set_entry(self, entry: Mapping[str, Any]) -> None:
        file, old = self.servers_file, self.entry
        if old is None:
            file.put(self._place, entry)
            return
        outdated = {*_CONNECTION, *(["env"] if "url" in entry else [])} - entry.keys()
        for name in sorted(outdated & old.keys()):
            if (name, old[name]) != ("type", "stdio") or "url" in entry:
                file.remove((*self._place, name))
        for name, value in entry.items():
            if isinstance(value, dict):  # The user may have added variables or headers.
                for inner, text in value.items():
                    file.put((*self._place, name, inner), text)
            else:
                file.put((*self._place, name), value)

    def remove_entry(self) -> None:
        if self.entry is not None:
            self.servers_file.remove(self._place)

    def set_hooks(self, commands: Mapping[str, str]) -> None:
        """Leaves one hook of ours for each of these events, and none for any other."""
        firsts = {hook.event: hook for hook in reversed(self.hooks) if hook.event in commands}
        for hook in reversed(self.hooks):  # From the end, so that the other places still hold.
            if hook == firsts.get(hook.event):
                self.hooks_file.put((*hook.place, "command"), commands[hook.event])
            else:
                self._remove_hook(hook.place)
        for event, command in commands.items():
            if event not in firsts:
                self._add_hook(event, command)

    def save(self) -> list[Saved]:
        changed = [file for file in self._opened if file.is_changed]
        for file in changed:
            file.check_writable()
        return [Saved(file.path, file.save(self._holds_credential(file))) for file in changed]

    def _holds_credential(self, file: HostFile) -> bool:
        return file is self.servers_file and "url" in (self.entry or {})

    def _handlers(self) -> Iterator[Place]:
        file = self.hooks_file
        for event, _ in EVENTS[self.host]:
            for index, item in enumerate(file.get(("hooks", event), list) or ()):
                place = ("hooks", event, index)
                if self.host is Host.CURSOR:
                    yield place
                elif isinstance(item, dict):  # The others group their hooks by matcher.
                    group = file.get((*place, "hooks"), list) or ()
                    yield from ((*place, "hooks", number) for number in range(len(group)))

    def _add_hook(self, event: str, command: str) -> None:
        file = self.hooks_file
        item: dict[str, Any] = {"command": command, "timeout": TIMEOUT_SECONDS}
        if self.host is not Host.CURSOR:
            item = {"hooks": [{"type": "command", **item}]}
        elif file.get(("version",)) is None:
            file.put(("version",), 1)
        file.put(("hooks", event, len(file.get(("hooks", event)) or ())), item)

    def _remove_hook(self, place: Place) -> None:
        """With the group and the event, if it is all that they hold."""
        file = self.hooks_file
        if self.host is not Host.CURSOR and len(file.get(place[:-1])) == 1:
            place = place[:3]
        if len(place) == 3 and len(file.get(place[:2])) == 1:
            place = place[:2]
        file.remove(place)


def _command_if_ours(handler: object) -> tuple[dict[str, str], list[str]] | None:
    command = handler.get("command") if isinstance(handler, dict) else None
    with suppress(ValueError):
        words = shlex.split(command) if isinstance(command, str) else []
        for index, word in enumerate(words[:-1]):
            if os.path.basename(word) == "neotoma" and words[index + 1] == "hook":
                settings = (each.split("=", 1) for each in words[:index] if "=" in each)
                return dict(settings), words[index:]
    return None


def _servers_file(host: Host) -> tuple[Path, Syntax]:
    match host:
        case Host.CLAUDE_CODE:
            return _chosen("CLAUDE_CONFIG_DIR", "~") / ".claude.json", Syntax.JSON
        case Host.CLAUDE_DESKTOP:
            folder = platformdirs.user_config_path("Claude")
            return folder / "claude_desktop_config.json", Syntax.JSON
        case Host.CURSOR:
            return Path.home() / ".cursor/mcp.json", Syntax.JSON5
        case Host.CODEX:
            return _chosen("CODEX_HOME", "~/.codex") / "config.toml", Syntax.TOML
    usual = _chosen("OPENCLAW_STATE_DIR", "~/.openclaw") / "openclaw.json"
    return _chosen("OPENCLAW_CONFIG_PATH", str(usual)), Syntax.JSON5


def _hooks_file(host: Host) -> tuple[Path, Syntax]:
    match host:
        case Host.CLAUDE_CODE:
            return _chosen("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json", Syntax.JSON
        case Host.CODEX:
            return _chosen("CODEX_HOME", "~/.codex") / "hooks.json", Syntax.JSON
    return Path.home() / ".cursor/hooks.json", Syntax.JSON5


def _chosen(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()
