"""Who the server is, and whether it is well."""

from dataclasses import dataclass

from neotoma.errors import NeotomaError
from neotoma.operations.exchange import GET_INFO, ask_who_answers, exchange, handshake
from neotoma.operations.steps import Method, Operation, Send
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


def check_health(session: Session) -> Operation[None]:
    """Raises unless the server and its database answer. It needs no key, and is not retried."""
    from grpc_health.v1.health_pb2 import HealthCheckResponse

    check = Method("Health/Check", HealthCheckResponse, package="grpc.health.v1")
    response = yield Send(check, b"", (), session.timeout_seconds)
    if response.status != HealthCheckResponse.SERVING:
        message = f"The server at {session.address} is stopping, or has lost its database."
        raise NeotomaError("UNAVAILABLE", "NOT_SERVING", message)


def trust(session: Session) -> Operation[str]:
    """Pin whichever instance answers at the address now, and return its ID."""
    response = yield from ask_who_answers(session)
    session.trust(response.instance_id)
    return response.instance_id
