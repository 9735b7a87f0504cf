"""The one mapping from errors to HTTP statuses."""

from starlette.responses import Response

from neotoma._cli.text import to_json
from neotoma.errors import NeotomaError

# As google.rpc.Code documents them.
_STATUSES_BY_CODE = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
# These lie between this process and the server, so no change to the request would help.
_GATEWAY_REASONS = ("INSTANCE_CHANGED", "TLS_FAILED", "KEY_FILE", "CLOSED")


class HttpError(NeotomaError):
    """One for which HTTP has a status of its own."""

    def __init__(self, status: int, code: str, reason: str, message: str) -> None:
        super().__init__(code, reason, message)
        self.status = status


def status_of(error: NeotomaError) -> int:
    if isinstance(error, HttpError):
        return error.status
    return 502 if error.reason in _GATEWAY_REASONS else _STATUSES_BY_CODE.get(error.code, 500)


def error_document(error: NeotomaError) -> dict[str, object]:
    names = ("code", "reason", "message", "faults", "fault_count")
    return {"error": {name: getattr(error, name) for name in names}}


def error_response(error: NeotomaError) -> Response:
    status = status_of(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(to_json(error_document(error)), status, headers, "application/json")
