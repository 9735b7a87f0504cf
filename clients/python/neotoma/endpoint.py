"""What every client is made from, whatever its calls and however it waits."""

from pathlib import Path
from typing import Any
from weakref import WeakSet

from neotoma.keys import Key
from neotoma.session import Session
from neotoma.tls import choose_tls


class Endpoint:
    _is_guest = False

    def __init__(
        self,
        address: str | None = None,
        *,
        key: Key | str | Path | None = None,
        space: str | None = None,
        data_dir: str | Path | None = None,
        instance_id: str | None = None,
        timeout: float = 30.0,
        tls: bool | None = None,
        tls_ca: str | Path | None = None,
        replica_reads: bool = False,
    ) -> None:
        """Nothing is sent until the first call.

        `key` is a key, a key's name in the data folder, or a key file; by default, "owner".
        `instance_id` is the only instance to accept, in place of the first one seen at `address`.
        `timeout` is the deadline of each request, retries included, in seconds.
        `tls_ca` is a PEM file of the certificates to trust, in place of the public authorities.
        `tls` is on by default if there is such a file, or if the address is not loopback.
        `replica_reads` lets a replica answer, if it has this client's writes and events.
        """
        self.session = Session(address, key, space, data_dir, instance_id, timeout, self._is_guest)
        self.session.reads_replicas = replica_reads
        self.tls = choose_tls(self.session.address, tls, tls_ca)
        self._senders: dict[str, Any] = {}
        self._streams: WeakSet[Any] = WeakSet()
        self._closed = False
