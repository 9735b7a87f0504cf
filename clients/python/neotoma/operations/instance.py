"""Who the server is."""

from dataclasses import dataclass

from neotoma.operations.exchange import GET_INFO, ask_who_answers, exchange, handshake
from neotoma.operations.steps import Operation
from neotoma.session import Session
from neotoma.v1.instance_service_pb2 import GetInfoRequest


@dataclass(frozen=True, slots=True)
class Info:
    instance_id: str
    public_key: bytes
    server_version: str
    # The end of the space's log. None for a caller with no grant in the space.
    position: int | None


def info(session: Session) -> Operation[Info]:
    """Who the server is, and how far its log has come."""
    if session.has_key:
        response = yield from exchange(session, GET_INFO, GetInfoRequest(space=session.space))
        session.recognise(response.instance_id)
    else:
        response = yield from handshake(session)
    position = response.position if response.HasField("position") else None
    return Info(response.instance_id, response.public_key, response.server_version, position)


def trust(session: Session) -> Operation[str]:
    """Pin whichever instance answers at the address now, and return its ID."""
    response = yield from ask_who_answers(session)
    session.trust(response.instance_id)
    return response.instance_id
