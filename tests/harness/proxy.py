"""A TCP proxy on loopback, to stand in front of a server or a Postgres that a test has started."""

import select
import socket
import threading
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from tests.harness.ports import LOOPBACK


class Proxy:
    """A context manager. It drops a connection that has been silent for `idle_seconds`."""

    def __init__(self, target: str, *, idle_seconds: float | None = None) -> None:
        """The target is an address or a database URL, and `self.target` is its stand-in."""
        port = urlsplit(target if "//" in target else f"//{target}").port
        self._behind = (LOOPBACK, port)
        self._idle_seconds = idle_seconds
        self._door = socket.create_server((LOOPBACK, 0))
        self._door.settimeout(0.05)
        self._is_closed = False
        self._lock = threading.Lock()
        self._clients: set[socket.socket] = set()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        own_port = self._door.getsockname()[1]
        self.target = target.replace(f"{LOOPBACK}:{port}", f"{LOOPBACK}:{own_port}")
        # How often a client has sent something. For Postgres, these are round trips.
        self.request_count = 0
        # Connections dropped for their silence.
        self.dropped_count = 0

    def __enter__(self) -> Self:
        self._accepting.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._accepting.join()
        self._door.close()
        self.cut()

    def cut(self) -> int:
        """Drop every connection without a word to either side. Returns how many there were."""
        with self._lock:
            for client in self._clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
            return len(self._clients)

    def _accept(self) -> None:
        while not self._is_closed:
            with suppress(TimeoutError):
                client, _ = self._door.accept()
                with self._lock:
                    self._clients.add(client)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), socket.create_connection(self._behind) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(client, server)
        with self._lock, client:
            self._clients.remove(client)

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        while ready := select.select([client, server], [], [], self._idle_seconds)[0]:
            for end in ready:
                if not (chunk := end.recv(1 << 16)):
                    return
                with self._lock:
                    self.request_count += end is client
                (server if end is client else client).sendall(chunk)
        self.dropped_count += 1
