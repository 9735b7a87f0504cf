"""What a client knows between calls: its address, key, space, bearer token and TLS.

Nothing is sent until the first call, which asks the server who it is. Signatures and tokens name
that instance, so they are of no use to another. It is trusted on first use: a pin, one file an
address in the data folder, remembers it, and any other instance at that address is refused.
"""

import contextlib
import ipaddress
import logging
import os
import re
import tempfile
import threading
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote
from weakref import WeakSet

from neotoma._client.values import checked_flag, checked_text
from neotoma._encodings import read_text
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.keys import (
    KEY_NAME,
    OWNER,
    Key,
    KeyFileError,
    default_data_dir,
    key_path,
    next_key_path,
)
from neotoma._protocol.signing import bearer_token

DEFAULT_ADDRESS = "127.0.0.1:7411"
# Half of the server's cap, and renewed early, so that a clock may be well off in either direction.
TOKEN_LIFETIME_SECONDS = 1800
# For a key whose tokens may not live so long. The server allows any key this much.
_SHORT_TOKEN_SECONDS = 60
# A year, since neither timers nor gRPC's deadlines take infinity.
_FOR_EVER_SECONDS = 365 * 24 * 3600.0
_ADDRESS = re.compile(r"(\[[0-9A-Za-z:.%]+\]|[A-Za-z0-9._-]+):[0-9]{1,5}")

Metadata = tuple[tuple[str, str], ...]
log = logging.getLogger("neotoma")

_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class Session:
    # Whether a call that fails for a passing reason is sent again.
    may_retry = True

    def __init__(
        self,
        address: str | None,
        key: Key | str | Path | None,
        space: str | None,
        data_dir: str | Path | None,
        instance_id: str | None,
        timeout_seconds: float | None,
        is_guest: bool = False,
    ) -> None:
        self.address = address or os.environ.get("NEOTOMA_ADDRESS") or DEFAULT_ADDRESS
        if not _ADDRESS.fullmatch(self.address):
            raise invalid("address", f"{excerpt(self.address)} is not of the form HOST:PORT.")
        self.space = checked_text(space or os.environ.get("NEOTOMA_SPACE") or "default", "space")
        self.data_dir = Path(data_dir).expanduser() if data_dir else default_data_dir()
        self.timeout_seconds = _FOR_EVER_SECONDS if timeout_seconds is None else timeout_seconds
        self.instance_id = ""  # Until the server has said who it is.
        self.reads_replicas = False
        self._seen_position = 0
        self._seeing = threading.Lock()
        self._required_instance_id = instance_id
        self.chosen_key = key
        self._is_guest = is_guest
        self._needs_short_tokens = False
        self._credentials: Metadata = ()
        self._token_made_at = 0.0

    @cached_property
    def key(self) -> Key:
        """Loaded late: on a new machine, the missing server is the news, not its missing key."""
        if isinstance(self.chosen_key, Key):
            return self.chosen_key
        if (path := self.key_file) is None:
            raise NeotomaError("UNAUTHENTICATED", "KEY_FILE", "That needs a key.")
        try:
            return Key.load(path)
        except KeyFileError as error:
            raise NeotomaError("UNAUTHENTICATED", "KEY_FILE", str(error)) from None

    @property
    def key_file(self) -> Path | None:
        chosen = OWNER if self.chosen_key is None and not self._is_guest else self.chosen_key
        if chosen is None or isinstance(chosen, Key):
            return None
        if isinstance(chosen, str) and KEY_NAME.fullmatch(chosen) and not chosen.endswith(".pem"):
            return key_path(self.data_dir, chosen)
        return Path(chosen).expanduser()

    @property
    def next_key_file(self) -> Path | None:
        """The key that an unfinished rotation has left, if any."""
        path = self.key_file and next_key_path(self.key_file)
        return path if path and path.exists() else None

    @property
    def has_key(self) -> bool:
        return self.chosen_key is not None or bool(self.key_file and self.key_file.exists())

    def use_key(self, key: Key) -> None:
        self.key = key
        self.drop_token()

    def saw(self, position: int) -> None:
        """From now on, no replica that is behind this position may answer."""
        with self._seeing:
            self._seen_position = max(self._seen_position, position)

    def metadata(self) -> Metadata:
        if not self.reads_replicas:
            return self.credentials()
        return (*self.credentials(), ("neotoma-min-position", str(self._seen_position)))

    def credentials(self) -> Metadata:
        if self._is_guest and self.chosen_key is None:
            return ()
        seconds = _SHORT_TOKEN_SECONDS if self._needs_short_tokens else TOKEN_LIFETIME_SECONDS
        # The wall clock, since the monotonic one may stand still while a laptop sleeps.
        if abs(self._token_made_at - time.time()) >= seconds / 3:
            token = bearer_token(self.key, self.instance_id, seconds)
            self._credentials = (("authorization", f"Bearer {token}"),)
            self._token_made_at = time.time()
        return self._credentials

    def shorten_tokens(self) -> None:
        self._needs_short_tokens = True

    def drop_token(self) -> None:
        self._token_made_at = 0.0

    def recognise(self, instance_id: str) -> None:
        """Accept the instance that answered, unless another was expected at this address."""
        path = pin_path(self.data_dir, self.address)
        expected = self._required_instance_id or self.instance_id or read_pin(path)
        if expected is None:
            try:
                write_pin(path, instance_id)
            except OSError as error:  # A read-only home is no reason to refuse service.
                log.info("Cannot remember the instance in %s: %s", path, error.strerror)
        elif expected != instance_id:
            message = f"The server at {self.address} is instance {instance_id}, not {expected}."
            if not self._required_instance_id:
                message += " If it was replaced on purpose, run `neotoma trust` for that address."
            raise NeotomaError("FAILED_PRECONDITION", "INSTANCE_CHANGED", message)
        self.instance_id = instance_id

    def trust(self, instance_id: str) -> None:
        path = pin_path(self.data_dir, self.address)
        try:
            write_pin(path, instance_id)
        except OSError as error:
            message = f"Cannot write {path}: {error.strerror}."
            raise NeotomaError("FAILED_PRECONDITION", "PIN_FILE", message) from None
        self.instance_id = instance_id
        self._required_instance_id = None
        self.drop_token()


def pin_path(data_dir: Path, address: str) -> Path:
    return data_dir / "pins" / quote(address, safe="")


def read_pin(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        return path.read_text("ascii", errors="replace").strip() or None
    return None


def write_pin(path: Path, instance_id: str) -> None:
    """Another process sees the old pin or the new one, never half of one."""
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(instance_id + "\n")
    os.replace(draft.name, path)


@dataclass(frozen=True, slots=True)
class Tls:
    # PEM. None means the public authorities.
    trusted_certificates: bytes | None = field(repr=False)


def choose_tls(address: str, wanted: bool | None, ca_file: str | Path | None) -> Tls | None:
    """None means cleartext. Arguments go before the environment."""
    if wanted is not None:
        if not checked_flag(wanted, "tls") and ca_file:
            raise invalid("tls_ca", "It has no use with TLS turned off.")
    elif not ca_file:
        wanted = _switch_in_environment()
    ca_file = ca_file or os.environ.get("NEOTOMA_TLS_CA")
    if wanted is None:
        wanted = bool(ca_file) or not is_loopback(address)
    if not wanted:
        return None
    return Tls(certificates_in(Path(ca_file).expanduser()) if ca_file else None)


def _switch_in_environment() -> bool | None:
    text = os.environ.get("NEOTOMA_TLS", "")
    if text and text.lower() not in _SWITCHES:
        raise invalid("NEOTOMA_TLS", f"{excerpt(text)} is neither true nor false.")
    return _SWITCHES.get(text.lower())


def is_loopback(address: str) -> bool:
    """By its spelling alone: what a name resolves to can change before the connection is made."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def certificates_in(path: Path) -> bytes:
    """Checked here, since gRPC would say only that it could not connect."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        certificates = x509.load_pem_x509_certificates(read_text(path).encode())
    except OSError as error:
        raise invalid("tls_ca", f"Cannot read {path}: {error.strerror}.", "TLS_CA_FILE") from None
    except ValueError:
        raise invalid("tls_ca", f"{path} holds no PEM certificate.", "TLS_CA_FILE") from None
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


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
        timeout: float | None = 30.0,
        tls: bool | None = None,
        tls_ca: str | Path | None = None,
        replica_reads: bool = False,
    ) -> None:
        """Nothing is sent until the first call.

        `key` is a key, a key's name in the data folder, or a key file; by default, "owner".
        `instance_id` is the only instance to accept, in place of the first one seen at `address`.
        `timeout` is the deadline of each request, retries included, in seconds. None waits on.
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
