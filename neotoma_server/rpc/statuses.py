"""The one mapping from refusals to gRPC statuses."""

from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from neotoma.v1 import error_pb2 as reasons
from neotoma.v1.write_service_pb2 import WriteFailure, WriteFault
from neotoma_server.core.errors import Reason, Refusal

# gRPC turns an error with over about 6 kB of metadata into RESOURCE_EXHAUSTED. The message
# travels twice, once percent-encoded, and the details may be base64-encoded.
_MAX_MESSAGE_BYTES = 400
_MAX_FAULTS_BYTES = 2200

# error.proto numbers the reasons in ranges, one for each code.
_CODES_BY_FIRST_REASON = {
    reasons.ERROR_REASON_INVALID_REQUEST: StatusCode.INVALID_ARGUMENT,
    reasons.ERROR_REASON_TOKEN_MISSING: StatusCode.UNAUTHENTICATED,
    reasons.ERROR_REASON_NOT_GRANTED: StatusCode.PERMISSION_DENIED,
    reasons.ERROR_REASON_SPACE_NOT_FOUND: StatusCode.NOT_FOUND,
    reasons.ERROR_REASON_IDEMPOTENCY_KEY_REUSED: StatusCode.ALREADY_EXISTS,
    reasons.ERROR_REASON_VERSION_MISMATCH: StatusCode.ABORTED,
    reasons.ERROR_REASON_CURSOR_NOT_IN_LOG: StatusCode.FAILED_PRECONDITION,
    reasons.ERROR_REASON_OVERLOADED: StatusCode.RESOURCE_EXHAUSTED,
    reasons.ERROR_REASON_DATABASE_UNAVAILABLE: StatusCode.UNAVAILABLE,
    reasons.ERROR_REASON_INTERNAL: StatusCode.INTERNAL,
    reasons.ERROR_REASON_DAMAGED: StatusCode.DATA_LOSS,
}


def reason_name(reason: Reason) -> str:
    return reasons.ErrorReason.Name(reason).removeprefix("ERROR_REASON_")


def code_of(reason: Reason) -> StatusCode:
    return _CODES_BY_FIRST_REASON[max(first for first in _CODES_BY_FIRST_REASON if first <= reason)]


def status_of(
    refusal: Refusal, request_id: str
) -> tuple[StatusCode, str, tuple[tuple[str, bytes], ...]]:
    """The arguments of `context.abort`."""
    code, message = code_of(refusal.reason), _bounded(refusal.message)
    status = status_pb2.Status(code=code.value[0], message=message)
    info = error_details_pb2.ErrorInfo(domain="neotoma", reason=reason_name(refusal.reason))
    info.metadata["request_id"] = request_id
    if refusal.faults:
        info.metadata["fault_count"] = str(len(refusal.faults))
    status.details.add().Pack(info)
    if refusal.faults:
        status.details.add().Pack(_bad_request(refusal))
    return code, message, (("grpc-status-details-bin", status.SerializeToString()),)


def failure_of(refusal: Refusal) -> WriteFailure:
    """What `status_of` says, for one write of a batch."""
    return WriteFailure(
        code=code_of(refusal.reason).value[0],
        reason=reason_name(refusal.reason),
        message=_bounded(refusal.message),
        faults=[
            WriteFault(field=fault.field, description=fault.description, reason=fault.reason)
            for fault in _bad_request(refusal).field_violations
        ],
        fault_count=len(refusal.faults),
    )


def _bad_request(refusal: Refusal) -> error_details_pb2.BadRequest:
    listed = error_details_pb2.BadRequest()
    for fault in refusal.faults:
        listed.field_violations.add(
            field=fault.path, description=_bounded(fault.message), reason=reason_name(fault.reason)
        )
        if listed.ByteSize() > _MAX_FAULTS_BYTES:
            del listed.field_violations[-1]
            break
    return listed


def _bounded(text: str) -> str:
    encoded = text.encode()
    if len(encoded) <= _MAX_MESSAGE_BYTES:
        return text
    # The start says where, and the end says what to do.
    half = _MAX_MESSAGE_BYTES // 2
    return f"{encoded[:half].decode(errors='ignore')}…{encoded[-half:].decode(errors='ignore')}"
