"""Signed writes that overlap share a call.

A write goes at once unless another has just gone and is not answered yet. Then it joins a batch,
which leaves when that answer comes, when it is full, or when its patience ends.

This lies beneath retries and tokens: it stands in for one attempt at Write. A write that its batch
did not answer, for whatever reason, is sent alone in the time that it has left. The bytes are the
same, so that is safe, and any error is then Write's own.
"""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import grpc

from neotoma._client.steps import Method, Send
from neotoma._protocol import channels
from neotoma._protocol.errors import Fault, NeotomaError
from neotoma.v1 import write_service_pb2 as pb

Event = TypeVar("Event", threading.Event, asyncio.Event)

# Well under the server's limit, so that it can commit one batch while the next is signed.
_MAX_WRITES = 16
_MAX_WRITE_BYTES = 8 * 1024
# How long a call that is not answered keeps later writes back.
_PATIENCE_SECONDS = 0.025

_BATCH_WRITE = Method("WriteService/BatchWrite", pb.BatchWriteResponse)
_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}


@dataclass(eq=False, slots=True)
class _Write:
    step: Send
    request: pb.WriteRequest
    deadline: float
    outcome: pb.WriteOutcome | None = None

    @classmethod
    def of(cls, step: Send) -> "_Write":
        assert isinstance(step.request, bytes)
        seconds = math.inf if step.timeout_seconds is None else step.timeout_seconds
        return cls(step, pb.WriteRequest.FromString(step.request), time.monotonic() + seconds)

    @property
    def sender(self) -> object:
        """The space and the bearer token, which the writes of a batch have in common."""
        return self.request.space, self.step.metadata[:1]

    def response(self) -> pb.WriteResponse | None:
        """None if it must be sent alone. Raises its failure."""
        if self.outcome and self.outcome.HasField("failure"):
            failure = self.outcome.failure
            faults = [Fault(f.field, f.description, f.reason) for f in failure.faults]
            code = _CODE_NAMES[failure.code]
            raise NeotomaError(code, failure.reason, failure.message, faults, failure.fault_count)
        return self.outcome.response if self.outcome and self.outcome.HasField("response") else None


@dataclass(eq=False, slots=True)
class _Batch(Generic[Event]):
    sender: object
    # Those whose callers still wait.
    writes: list[_Write]
    is_due: Event
    is_settled: Event
    sending: asyncio.Task[None] | None = None


class _Batcher(Generic[Event]):
    """When a write waits, and with which others. How it waits is left to the two kinds below."""

    _new_event: Callable[[], Event]

    def __init__(self, address: str) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._forming: _Batch[Event] | None = None
        self._held_until = 0.0
        self._is_offered = True

    def _join(self, write: _Write) -> _Batch[Event] | None:
        """None if it should go now."""
        if not self._is_offered or write.request.ByteSize() > _MAX_WRITE_BYTES:
            return None
        with self._lock:
            if self._forming is None and time.monotonic() < self._held_until:
                self._forming = _Batch(write.sender, [], self._new_event(), self._new_event())
            if (batch := self._forming) is None or batch.sender != write.sender:
                return None
            batch.writes.append(write)
            if len(batch.writes) == _MAX_WRITES:
                self._forming = None
                batch.is_due.set()
            return batch

    def _close(self, batch: _Batch[Event]) -> list[_Write]:
        with self._lock:
            if self._forming is batch:
                self._forming = None
            return batch.writes[:]

    @contextmanager
    def _in_flight(self) -> Iterator[None]:
        self._held_until = held_until = time.monotonic() + _PATIENCE_SECONDS
        try:
            yield
        finally:
            with self._lock:
                if self._held_until == held_until:  # No later call has taken its place.
                    self._held_until = 0.0
                    if self._forming:
                        self._forming.is_due.set()

    @contextmanager
    def _sharing(self) -> Iterator[None]:
        try:
            with self._in_flight(), suppress(NeotomaError):
                yield
        except grpc.RpcError as failure:
            if failure.code() == grpc.StatusCode.UNIMPLEMENTED:  # The server is older.
                self._is_offered = False

    def _alone(self, write: _Write) -> Send:
        if write.deadline <= time.monotonic():
            raise channels.timed_out(self._address)
        return replace(write.step, timeout_seconds=_seconds_until(write.deadline))


class BlockingBatcher(_Batcher[threading.Event]):
    """A batch is sent by the thread of its first write, and so under that one's deadline."""

    _new_event = threading.Event

    def write(self, step: Send, call: Callable[[Send], pb.WriteResponse]) -> pb.WriteResponse:
        write = _Write.of(step)
        if batch := self._join(write):
            if batch.writes[0] is write:
                self._send(batch, call)
            else:
                batch.is_settled.wait(_seconds_until(write.deadline))
            if response := write.response():
                return response
        with self._in_flight():
            return call(self._alone(write))

    def _send(self, batch: _Batch[threading.Event], call: Callable[[Send], object]) -> None:
        try:
            batch.is_due.wait(self._held_until - time.monotonic())
            if len(writes := self._close(batch)) > 1:
                with self._sharing():
                    _share_out(call(_together(writes, writes[0].deadline)), writes)
        finally:
            self._close(batch)
            batch.is_settled.set()


class AsyncBatcher(_Batcher[asyncio.Event]):
    """A batch is sent by a task of its own, which lasts for as long as any of its callers waits."""

    _new_event = asyncio.Event

    async def write(
        self, step: Send, call: Callable[[Send], Awaitable[pb.WriteResponse]]
    ) -> pb.WriteResponse:
        write = _Write.of(step)
        if batch := self._join(write):
            batch.sending = batch.sending or asyncio.create_task(self._send(batch, call))
            try:
                await _wait(batch.is_settled, _seconds_until(write.deadline))
            finally:
                batch.writes.remove(write)
                if not batch.writes:
                    self._close(batch)
                    batch.sending.cancel()
            if response := write.response():
                return response
        with self._in_flight():
            return await call(self._alone(write))

    async def _send(
        self, batch: _Batch[asyncio.Event], call: Callable[[Send], Awaitable[object]]
    ) -> None:
        try:
            await _wait(batch.is_due, self._held_until - time.monotonic())
            if len(writes := self._close(batch)) > 1:
                deadline = max(write.deadline for write in writes)
                with self._sharing():
                    _share_out(await call(_together(writes, deadline)), writes)
        finally:
            batch.is_settled.set()


def _together(writes: list[_Write], deadline: float) -> Send:
    signed = [write.request.signed for write in writes]
    request = pb.BatchWriteRequest(space=writes[0].request.space, writes=signed)
    metadata = writes[0].step.metadata
    return Send(_BATCH_WRITE, request.SerializeToString(), metadata, _seconds_until(deadline))


def _share_out(response: object, writes: list[_Write]) -> None:
    assert isinstance(response, pb.BatchWriteResponse)
    for write, outcome in zip(writes, response.outcomes, strict=False):
        write.outcome = outcome


def _seconds_until(deadline: float) -> float | None:
    return None if deadline == math.inf else deadline - time.monotonic()


async def _wait(event: asyncio.Event, seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
