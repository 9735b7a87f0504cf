"""What `neotoma doctor` checks: key files, the server, the search index, and each host.

It only looks: it starts no server, and runs nothing that a host's configuration names. A host is
checked as it would connect, with the key, address and folder in its own entry.
"""

import os
import queue
import shlex
import shutil
import socket
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from neotoma import Agent, Client, Key, NeotomaError
from neotoma._documents.results import counted
from neotoma._mcp.hook_events import KEEP_OPTION, hook_arguments
from neotoma._mcp.hosts import Host, key_for, setup_command
from neotoma._mcp.installation import Installation
from neotoma._protocol.keys import KeyFileError

CALL_SECONDS = 3
_INDEX_SECONDS = 3
_TOTAL_SECONDS = 45
_CHECK_OPTIONS = "Check --as, --space and --data-dir."


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    status: Literal["ok", "skipped", "problem"]
    message: str
    mend: str = ""


class _Problem(Exception):
    """Ends one check. Its arguments are what is wrong, and how to mend it."""


def findings(client: Client) -> Iterator[Finding]:
    """On a thread that can be left behind, since even reading a file may never end."""
    found: queue.SimpleQueue[Finding | Exception | None] = queue.SimpleQueue()

    def examine() -> None:
        try:
            for finding in _Examination(client).findings():
                found.put(finding)
        except Exception as error:
            found.put(error)
        found.put(None)

    threading.Thread(target=examine, daemon=True).start()
    deadline = time.monotonic() + _TOTAL_SECONDS
    try:
        while item := found.get(timeout=max(deadline - time.monotonic(), 0)):
            if isinstance(item, Exception):
                raise item
            yield item
    except queue.Empty:
        message = f"The next check had not ended after {_TOTAL_SECONDS} seconds."
        yield Finding("doctor", "problem", message, "Look for a disk or a network that hangs.")


class _Examination:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._session = client.session
        # Each is waited for once.
        self._silent_addresses: set[str] = set()

    def findings(self) -> Iterator[Finding]:
        yield from self._key_files()
        is_sound = True
        in_turn = {"server": self._server, "key": self._own_key, "index": self._index}
        for subject, check in in_turn.items():
            skipped = Finding(subject, "skipped", "Not checked, because of the problem above.")
            finding = _checked(subject, check) if is_sound else skipped
            is_sound = finding.status == "ok"
            yield finding
        for host in Host:
            if host is not Host.OTHER:
                yield from self._host(Installation(host))

    def _key_files(self) -> Iterator[Finding]:
        folder = self._session.data_dir
        patterns = ("keys/*.pem*", "instance.pem", "oauth/*.pem")
        files = [path for pattern in patterns for path in sorted(folder.glob(pattern))]
        folders = sorted({path.parent for path in files})
        checks = [_checked("key files", _key_file, path) for path in (*folders, *files)]
        problems = [each for each in checks if each.status == "problem"]
        sound = f"{counted(len(files), 'key')} in {folder}, for no other user to read."
        yield from problems or [Finding("key files", "ok", sound)]

    def _server(self) -> str:
        try:
            info = self._client.info()
        except NeotomaError as error:
            if error.code not in ("UNAUTHENTICATED", "PERMISSION_DENIED"):  # The next check's.
                raise self._problem(error, self._session.address) from None
            return f"It answers at {self._session.address}."
        return f"Instance {info.instance_id} answers at {self._session.address}."

    def _own_key(self) -> str:
        try:
            name = self._client.whoami().name
        except NeotomaError as error:
            raise self._problem(error, self._session.address) from None
        return f"{name} is accepted in the space {self._session.space}."

    def _index(self) -> str:
        found = self._client.search("doctor", limit=1, wait_seconds=_INDEX_SECONDS)
        if not found.is_current:
            raise _Problem(
                f"It has reached position {found.indexed_position:,} of {found.position:,}.",
                "After a large import, wait. If it does not move, read the server's log; "
                "`neotoma-server rebuild` makes the index again.",
            )
        return f"It is up to date, at position {found.position:,}. Search is {found.mode}."

    def _host(self, installation: Installation) -> Iterator[Finding]:
        yield _checked(installation.host, self._entry, installation)
        hooks = _checked(f"{installation.host} hooks", self._hooks, installation)
        if hooks.status != "skipped":
            yield hooks

    def _entry(self, installation: Installation) -> str | None:
        entry, path = installation.entry, installation.servers_file.path
        if entry is None:
            return None
        if entry.get("enabled") is False or entry.get("disabled") is True:
            raise _Problem(f"Neotoma is switched off in {path}.", "Switch it on there.")
        if "url" in entry:
            return f"{path} connects {self._over_http(installation, entry)}."
        arguments = entry.get("args")
        given = [entry.get("command"), *(arguments if isinstance(arguments, list) else ())]
        words = list(map(str, given))
        mend = f"{_setup(installation.host, words)} --install"
        if "mcp" not in words:
            raise _Problem(f"The entry in {path} does not run `neotoma mcp`.", mend)
        return f"{path} connects as {self._agent_of(words, entry.get('env'), mend).name}."

    def _over_http(self, installation: Installation, entry: Mapping[str, Any]) -> str:
        url, file = str(entry["url"]), installation.servers_file
        headers = entry.get("headers") or entry.get("http_headers")
        sent = headers.get("Authorization", "") if isinstance(headers, dict) else ""
        credential = str(sent).removeprefix("Bearer ")
        name = credential.rpartition(".")[0]
        if name and not file.is_private:
            message = f"{file.path} holds a credential, and others may read it."
            raise _Problem(message, shlex.join(["chmod", "600", str(file.path)]))
        # Without a key of that name here, the credential is for a process elsewhere.
        if name and (self._session.data_dir / "keys" / f"{name}.pem").is_file():
            mend = f"{setup_command(name, installation.host)} --install --url {shlex.quote(url)}"
            if key_for(credential, self._session.data_dir) is None:
                raise _Problem(f"The credential is not that of {name}'s present key.", mend)
            self._whoami({"--as": name}, {}, mend)
        try:
            parts = urlsplit(url)
            if not parts.hostname:
                raise _Problem(f"{url} is not a URL.", f"Mend it in {file.path}.")
            port = parts.port or (443 if parts.scheme == "https" else 80)
            socket.create_connection((parts.hostname, port), CALL_SECONDS).close()
        except (OSError, ValueError):
            mend = "Start it: neotoma mcp --listen HOST:PORT"
            raise _Problem(f"Nothing answers at {url}.", mend) from None
        return f"to {url}"

    def _hooks(self, installation: Installation) -> str | None:
        if not (hooks := installation.hooks):
            return None
        host, path = installation.host, installation.hooks_file.path
        keeps = any(KEEP_OPTION in hook.words for hook in hooks)
        mend = f"{_setup(host, hooks[0].words)} --install --hooks" + f" {KEEP_OPTION}" * keeps
        events = sorted(hook.event for hook in hooks)
        if events != (expected := sorted(hook_arguments(host, keeps))):
            message = f"{path} has {', '.join(events)}, where it needs {', '.join(expected)}."
            raise _Problem(message, mend)
        if switch := installation.switch_against_hooks():
            raise _Problem(f"Hooks are switched off by {switch}.", "Take that setting out.")
        agents = [self._agent_of(hook.words, hook.variables, mend) for hook in hooks]
        name = agents[0].name
        needed = [f"{action}:turn" for action in ("read", "write")]
        grants = {grant.replace(":*", ":turn") for grant in agents[0].grants}
        if keeps and not grants.issuperset(needed):
            # The first turn defines the type.
            allowing = " ".join(f"--allow {grant}" for grant in (*needed, "schema:turn"))
            message = f"{name} may not read and write turns, so the conversation is not kept."
            raise _Problem(message, f"neotoma key grant {name} {allowing}")
        return (
            f"{path} recalls as {name}, and {'keeps' if keeps else 'does not keep'} what is said."
        )

    def _agent_of(self, words: Sequence[str], variables: object, mend: str) -> Agent:
        if not shutil.which(os.path.expanduser(words[0])):
            raise _Problem(f"There is no program {words[0]}.", mend)
        return self._whoami(_options(words), variables if isinstance(variables, dict) else {}, mend)

    def _whoami(self, options: Mapping[str, str], variables: Mapping[str, Any], mend: str) -> Agent:
        def setting(name: str, default: object) -> str:
            variable = f"NEOTOMA_{name.upper().replace('-', '_')}"
            return str(options.get(f"--{name}") or variables.get(variable) or default)

        address = setting("address", self._session.address)
        if address in self._silent_addresses:
            raise _Problem(f"No server answers at {address}.", _start(address))
        tls = setting("tls", "").lower()
        try:
            with Client(
                address,
                key=options.get("--as"),
                space=setting("space", self._session.space),
                data_dir=setting("data-dir", self._session.data_dir),
                tls=tls in ("1", "true", "yes", "on") if tls else None,
                tls_ca=setting("tls-ca", "") or None,
                timeout=CALL_SECONDS,
            ) as client:
                return client.whoami()
        except NeotomaError as error:
            raise self._problem(error, address, options.get("--as", "NAME"), mend) from None

    def _problem(
        self, error: NeotomaError, address: str, name: str = "NAME", otherwise: str = _CHECK_OPTIONS
    ) -> _Problem:
        if error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
            self._silent_addresses.add(address)
            return _Problem(error.message, _start(address))
        mends = {
            "INSTANCE_CHANGED": f"If that is as it should be: neotoma trust --address {address}",
            "KEY_SUSPENDED": f"neotoma key resume {name}",
            "KEY_REVOKED": "Use a new key: neotoma mcp-setup NEW_NAME --host HOST --install",
        }
        return _Problem(error.message, mends.get(error.reason, otherwise))


def _checked(subject: str, check: Callable[..., str | None], *arguments: object) -> Finding:
    try:
        message = check(*arguments)
    except _Problem as problem:
        return Finding(subject, "problem", *problem.args)
    except NeotomaError as error:
        if error.code == "PERMISSION_DENIED":
            return Finding(subject, "skipped", "This key may not check it.")
        is_file = error.reason in ("HOST_CONFIGURATION", "INVALID_FILE")
        mend = "Mend the file, or restore a copy." if is_file else "Read the server's log."
        return Finding(subject, "problem", error.message, mend)
    except OSError as error:
        return Finding(subject, "problem", f"{error}.", "Check its owner and permissions.")
    return (
        Finding(subject, "ok", message) if message else Finding(subject, "skipped", "Not set up.")
    )


def _key_file(path: Path) -> str:
    """Or a folder of them, where another user who may write could put a key of their own."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        if mode & 0o022:
            raise _Problem(f"Others may write in {path}.", shlex.join(["chmod", "700", str(path)]))
        return "Sound."
    if mode & 0o077:
        message = f"Others may read or change {path}. If anybody has, rotate the key."
        raise _Problem(message, shlex.join(["chmod", "600", str(path)]))
    try:
        if not stat.S_ISREG(mode):
            raise KeyFileError(f"{path} is not a regular file.")
        Key.load(path)
    except KeyFileError as error:
        raise _Problem(str(error), "Restore it from a backup, or move it away.") from None
    return "Sound."


def _options(words: Sequence[str]) -> dict[str, str]:
    joined = (word.split("=", 1) for word in words if word.startswith("--") and "=" in word)
    return dict(pairwise(words)) | dict(joined)


def _setup(host: Host, words: Sequence[str]) -> str:
    return setup_command(_options(words).get("--as", host), host)


def _start(address: str) -> str:
    return f"Start it, if the address is right: neotoma-server serve --listen {address}"
