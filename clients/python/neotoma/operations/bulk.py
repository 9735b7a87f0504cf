"""Calls for many observations at once. They stay protobuf messages, which spares decoding them."""

from collections.abc import Sequence

from neotoma.operations.exchange import exchange
from neotoma.operations.paging import pages
from neotoma.operations.steps import Method, Operation, Page
from neotoma.session import Session
from neotoma.v1 import write_service_pb2 as service
from neotoma.v1.history_service_pb2 import (
    ListObservationsRequest,
    ListObservationsResponse,
    LogEntry,
)
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import SignedWrite

_CHECK = Method("WriteService/CheckObservations", service.CheckObservationsResponse)
_WRITE = Method("WriteService/Write", service.WriteResponse)
_LIST = Method("HistoryService/ListObservations", ListObservationsResponse)


def check(session: Session, observations: Sequence[Observation]) -> Operation[list[str]]:
    """The entity that each names. Raises what a write would, as far as the log has no say."""
    request = service.CheckObservationsRequest(space=session.space, observations=observations)
    return (yield from exchange(session, _CHECK, request)).entity_ids[:]


def send(session: Session, write: SignedWrite) -> Operation[service.WriteResponse]:
    return exchange(session, _WRITE, service.WriteRequest(space=session.space, signed=write))


def log_entries(session: Session, request: ListObservationsRequest) -> Operation[Page[LogEntry]]:
    return pages(session, _LIST, request, lambda page: page.entries)
