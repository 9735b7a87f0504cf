"""One request and its response, with the handshake, the bearer token and retries around them."""

import math
import random
import time

from google.protobuf.message import Message

from neotoma.errors import NeotomaError
from neotoma.operations.steps import Method, Operation, Pause, Requests, Response, Send
from neotoma.session import Metadata, Session
from neotoma.v1.instance_service_pb2 import GetInfoRequest, GetInfoResponse

GET_INFO = Method("InstanceService/GetInfo", GetInfoResponse)

_RETRY_PAUSES_SECONDS = (0.05, 0.1, 0.3, 0.6, 1.2)
# A server that has never answered is probably not running, and the caller should hear that soon.
_FIRST_CONTACT_PAUSES_SECONDS = (0.1, 0.3)


def exchange(
    session: Session,
    method: Method[Response],
    request: Message | Requests,
    extra_seconds: float = 0,
) -> Operation[Response]:
    """`extra_seconds` extends the client's timeout, for a slow call. Infinity lifts it."""
    if not session.instance_id:
        yield from handshake(session)
    encoded = request.SerializeToString() if isinstance(request, Message) else request
    try:
        return (yield from _send(session, method, encoded, session.metadata(), extra_seconds))
    except NeotomaError as error:
        if error.reason == "TOKEN_WRONG_AUDIENCE":
            yield from handshake(session)  # Explains it better, if the instance has changed.
        if error.reason == "KEY_REVOKED" and session.next_key_file:
            error.message += " If a rotation was interrupted, `neotoma key rotate` finishes it."
        if error.reason == "TOKEN_TOO_LONG_LIVED":
            session.shorten_tokens()
        elif error.reason != "TOKEN_EXPIRED":
            raise
    session.drop_token()
    return (yield from _send(session, method, encoded, session.metadata(), extra_seconds))


def handshake(session: Session) -> Operation[GetInfoResponse]:
    response = yield from ask_who_answers(session)
    session.recognise(response.instance_id)
    return response


def ask_who_answers(session: Session) -> Operation[GetInfoResponse]:
    return _send(session, GET_INFO, GetInfoRequest(space=session.space).SerializeToString(), ())


def is_transient(error: NeotomaError) -> bool:
    return error.code in ("UNAVAILABLE", "CANCELLED") or error.reason == "OVERLOADED"


def jittered(seconds: float) -> Pause:
    """Clients that failed together should not all come back together."""
    return Pause(seconds * random.uniform(0.8, 1.2))


def _send(
    session: Session,
    method: Method[Response],
    request: bytes | Requests,
    metadata: Metadata,
    extra_seconds: float = 0,
) -> Operation[Response]:
    """Every attempt sends the same bytes, so a write that did get through is only replayed."""
    pauses = iter(_RETRY_PAUSES_SECONDS if session.instance_id else _FIRST_CONTACT_PAUSES_SECONDS)
    deadline = time.monotonic() + session.timeout_seconds + extra_seconds
    while True:
        timeout_seconds = None if deadline == math.inf else deadline - time.monotonic()
        try:
            response: Response = yield Send(method, request, metadata, timeout_seconds)
            return response
        except NeotomaError as error:
            seconds = next(pauses, None) if session.may_retry else None
            if not is_transient(error) or not seconds or time.monotonic() + 2 * seconds > deadline:
                raise
        yield jittered(seconds)
