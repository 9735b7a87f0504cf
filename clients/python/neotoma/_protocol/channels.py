"""The options of a gRPC channel to a server, and its failed calls as `NeotomaError`."""

import re
from collections.abc import Iterable
from typing import Any

from neotoma._protocol.errors import Fault, NeotomaError

CHANNEL_OPTIONS = (
    # Notice a restarted server within the pauses of a retry, rather than minutes later.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.use_local_subchannel_pool", 1),
    # Notice a connection that died silently under a watch. The server allows a ping every 5 s.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    # A watch sends no data, and gRPC would otherwise stop pinging after the second time.
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_retries", 0),
    # A bearer token is for the server alone.
    ("grpc.enable_http_proxy", 0),
)
# gRPC tells a failed handshake from an outage only in its own words. No retry mends these.
_UNTRUSTED = "has a certificate that is expired or not trusted; name its file in NEOTOMA_TLS_CA"
_MISNAMED = "has a certificate for other host names"
_TLS_FAULTS = {
    "CERTIFICATE_VERIFY_FAILED": _UNTRUSTED,
    "Hostname Verification": _MISNAMED,
    "is not in peer certificate": _MISNAMED,
    "WRONG_VERSION_NUMBER": "does not use TLS; NEOTOMA_TLS=false connects without it",
}
_HUNG_UP = re.compile("Socket closed|Connection reset|Broken pipe|End of TCP stream")


def error_from(failure: Any, address: str) -> NeotomaError:
    """`failure` is the RpcError of either gRPC API; they share methods but no type that says so."""
    code: str = failure.code().name
    trailers: Iterable[tuple[str, Any]] = failure.trailing_metadata() or ()
    for name, value in trailers:
        if name == "grpc-status-details-bin":
            return _from_status(code, value)
    if code in ("UNAVAILABLE", "CANCELLED"):
        return _not_connected(address, failure.details() or "")
    if code == "DEADLINE_EXCEEDED":
        return timed_out(address)
    if code == "UNIMPLEMENTED":
        message = f"The server at {address} lacks this call: it is older, or it is not Neotoma."
        return NeotomaError(code, code, message)
    return NeotomaError(code, code, f"The call to {address} failed: {failure.details()}")


def timed_out(address: str) -> NeotomaError:
    message = f"The server at {address} did not answer in time."
    return NeotomaError("DEADLINE_EXCEEDED", "TIMED_OUT", message)


def ended_early(address: str) -> NeotomaError:
    message = f"The server at {address} ended the stream before it had answered."
    return NeotomaError("UNAVAILABLE", "UNREACHABLE", message)


def closed() -> NeotomaError:
    return NeotomaError("FAILED_PRECONDITION", "CLOSED", "The client is closed.")


def _not_connected(address: str, details: str) -> NeotomaError:
    for sign, fault in _TLS_FAULTS.items():
        if sign in details:
            message = f"The server at {address} {fault}."
            return NeotomaError("FAILED_PRECONDITION", "TLS_FAILED", message)
    message = f"No server answers at {address}; start one with `neotoma-server serve`."
    # A server with TLS hangs up on a client without it.
    if "failed to connect" in details and _HUNG_UP.search(details):
        message = f"The server at {address} hung up. If it uses TLS, set NEOTOMA_TLS_CA."
    return NeotomaError("UNAVAILABLE", "UNREACHABLE", message)


def _from_status(code: str, encoded: bytes) -> NeotomaError:
    from google.rpc import error_details_pb2, status_pb2  # Only a failure pays for these.

    status = status_pb2.Status.FromString(encoded)
    info, bad_request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    for detail in status.details:
        if not detail.Unpack(info):
            detail.Unpack(bad_request)
    faults = [Fault(v.field, v.description, v.reason) for v in bad_request.field_violations]
    fault_count = int(info.metadata.get("fault_count", 0))
    return NeotomaError(code, info.reason or code, status.message, faults, fault_count)
