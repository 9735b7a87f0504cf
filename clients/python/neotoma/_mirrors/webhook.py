"""POSTs events to a URL, one at a time and in order, as Standard Webhooks with v1a signatures."""

import http.client
import ssl
from base64 import b64encode
from contextlib import closing
from functools import partial
from hashlib import sha256
from itertools import count
from pathlib import Path
from time import sleep, time
from typing import NamedTuple
from urllib.parse import urlsplit, urlunsplit

from neotoma import Event, Key
from neotoma._client.connection import Session, log
from neotoma._client.steps import jittered
from neotoma._documents.results import printable, to_json
from neotoma._protocol.errors import NeotomaError, invalid

TIMEOUT_SECONDS = 15.0
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 300.0
ATTEMPTS_WITH_ONCE = 4


class _Failure(NamedTuple):
    description: str
    is_final: bool = False
    retry_after_seconds: int = 0


def verifying_key(key: Key) -> str:
    return f"whpk_{b64encode(key.public_key).decode()}"


def webhook_cursor_path(session: Session, url: str) -> Path:
    """Hashed, since a URL may hold a secret."""
    digest = sha256("\n".join([session.instance_id, session.space, url]).encode()).hexdigest()
    return session.data_dir / "cursors" / f"webhook-{digest[:32]}"


class Webhook:
    """Connects to the URL's own host and nowhere else: it follows no redirect and uses no proxy."""

    def __init__(self, url: str, key: Key) -> None:
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise invalid("url", "Its host or its port is not valid.") from None
        if parts.scheme not in ("http", "https") or not host:
            raise invalid("url", "Expected http:// or https://, and a host.")
        if not (url.isascii() and url.isprintable()) or " " in url:
            raise invalid("url", "Percent-encode spaces, and anything but printable ASCII.")
        if parts.username is not None:
            raise invalid("url", "A user name is not sent. The signature says who is calling.")
        if parts.scheme == "https":
            context = ssl.create_default_context()
            self._connect: partial[http.client.HTTPConnection] = partial(
                http.client.HTTPSConnection, host, 443 if port is None else port, context=context
            )
        else:
            self._connect = partial(http.client.HTTPConnection, host, 80 if port is None else port)
        self._target = urlunsplit(("", "", parts.path or "/", parts.query, ""))
        self._key = key
        # For messages: the rest of the URL may hold a secret.
        self.host = parts.netloc

    def deliver(self, event: Event, *, once: bool) -> None:
        """Returns only after a 2xx. Unless `once`, it tries for as long as that takes."""
        message_id = f"evt_{sha256(event.cursor.encode()).hexdigest()[:32]}"
        name = f"{event.entity_type}.{event.kind}"
        body = to_json({"type": name, "timestamp": event.recorded_at, "data": event}).encode()
        pause_seconds = FIRST_PAUSE_SECONDS
        for attempt in count(1):
            failure = self._post(message_id, body)
            if failure is None:
                return
            problem = (
                f"The event at position {event.position} was not delivered: "
                f"{self.host} {printable(failure.description)}."
            )
            if failure.is_final or (once and attempt == ATTEMPTS_WITH_ONCE):
                message = f"{problem} The next run begins with it."
                raise NeotomaError("ABORTED", "DELIVERY_FAILED", message)
            seconds = max(jittered(pause_seconds).seconds, failure.retry_after_seconds)
            seconds = min(seconds, LONGEST_PAUSE_SECONDS)
            log.warning("%s Trying again in %.1f s.", problem, seconds)
            sleep(seconds)
            pause_seconds = min(2 * pause_seconds, LONGEST_PAUSE_SECONDS)

    def _post(self, message_id: str, body: bytes) -> _Failure | None:
        timestamp = str(int(time()))
        # It starts with "evt_", so the signature can never pass for a write's or a token's.
        signature = self._key.sign(f"{message_id}.{timestamp}.".encode() + body)
        headers = {
            "content-type": "application/json",
            "user-agent": "neotoma-mirror",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1a,{b64encode(signature).decode()}",
        }
        try:
            with closing(self._connect(timeout=TIMEOUT_SECONDS)) as connection:
                connection.request("POST", self._target, body, headers)
                with connection.getresponse() as response:  # Its body is never read.
                    return _judge(response.status, response.getheader("retry-after", ""))
        except TimeoutError:
            return _Failure(f"was silent for {TIMEOUT_SECONDS:g} s")
        except OSError as error:
            return _Failure(f"could not be reached ({error.strerror or error})")
        except http.client.HTTPException:
            return _Failure("did not answer in HTTP")


def _judge(status: int, retry_after: str) -> _Failure | None:
    if 200 <= status < 300:
        return None
    if 300 <= status < 400:
        return _Failure(f"answered {status}, and redirects are not followed")
    if status == http.HTTPStatus.GONE:
        return _Failure("answered 410, which asks the sender to stop", is_final=True)
    seconds = int(retry_after[:9]) if retry_after.isdecimal() else 0
    return _Failure(f"answered {status}", retry_after_seconds=seconds)
