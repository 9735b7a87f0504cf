"""As much of a pooler in transaction mode as it takes to be found out."""

import socket
import struct
import threading
from contextlib import ExitStack, suppress
from typing import IO, Self
from urllib.parse import urlsplit

import psycopg

from tests.harness.ports import LOOPBACK


class TransactionPooler(ExitStack):
    """A context manager. All clients of `url` share one session, and need no password."""

    def __init__(self, database_url: str) -> None:
        super().__init__()
        self._database_url = database_url
        self._turn = threading.Lock()

    def __enter__(self) -> Self:
        session = self.enter_context(psycopg.connect(self._database_url))
        self._backend = self.enter_context(socket.socket(fileno=socket.dup(session.fileno())))
        self._backend.setblocking(True)
        door = self.enter_context(socket.create_server((LOOPBACK, 0)))
        self.callback(door.shutdown, socket.SHUT_RDWR)
        place = f"{LOOPBACK}:{door.getsockname()[1]}{urlsplit(self._database_url).path}"
        self.url = f"postgresql://app@{place}?sslmode=disable&gssencmode=disable"
        threading.Thread(target=self._accept, args=(door,), daemon=True).start()
        return self

    def _accept(self, door: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=door.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with (
            suppress(OSError),
            client,
            client.makefile("rb") as requests,
            self._backend.makefile("rb") as replies,
        ):
            requests.read(int.from_bytes(requests.read(4)) - 4)
            client.sendall(_GREETING)
            while request := _read_through(requests, b"QS"):
                with self._turn:
                    self._backend.sendall(request)
                    client.sendall(_read_through(replies, b"Z"))


def _message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack(">i", 4 + len(body)) + body


_SETTINGS = (
    b"client_encoding\0UTF8\0",
    b"server_version\00015.0\0",
    b"standard_conforming_strings\0on\0",
    b"default_transaction_read_only\0off\0",
    b"in_hot_standby\0off\0",
)
_GREETING = b"".join(
    [
        _message(b"R", bytes(4)),
        *(_message(b"S", setting) for setting in _SETTINGS),
        _message(b"K", b"not real"),
        _message(b"Z", b"I"),
    ]
)


def _read_through(stream: IO[bytes], last_kinds: bytes) -> bytes:
    """The messages up to one of those kinds. Nothing, if the stream ends first."""
    messages = b""
    while header := stream.read(5):
        messages += header + stream.read(int.from_bytes(header[1:]) - 4)
        if header[0] in last_kinds:
            return messages
    return b""
