"""The blocking client: performs operations' steps with gRPC's synchronous API."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import grpc

from neotoma import transport
from neotoma.calls import Calls
from neotoma.endpoint import Endpoint
from neotoma.errors import NeotomaError
from neotoma.operations.consuming import Consumer
from neotoma.operations.steps import Operation, Page, Pause, Receive, Send, Step, Work

T = TypeVar("T")


class BlockingRunner(Endpoint):
    """Holds the channel, and runs operations on it."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End the client's streams and its connection."""
        self._closed = True
        for stream in list(self._streams):
            stream.close()
        if self._senders:
            self._channel.close()

    @cached_property
    def _channel(self) -> grpc.Channel:
        channel: grpc.Channel = transport.open_channel(grpc, self.session.address, self.tls)
        return channel

    def _run(self, operation: Operation[T], perform: Callable[[Any], Any] | None = None) -> T:
        perform_step: Callable[[Any], Any] = perform or self._perform
        try:
            step = next(operation)
            while True:
                try:
                    result = perform_step(step)
                except grpc.RpcError as failure:
                    error = transport.error_from(failure, self.session.address)
                except NeotomaError as refusal:
                    error = refusal
                else:
                    step = operation.send(result)
                    continue
                step = operation.throw(error)
        except StopIteration as finished:
            value: T = finished.value
            return value
        finally:
            operation.close()  # If it was interrupted, it lets go of its files now.

    def _run_paged(self, operation: Operation[Page[T]]) -> "Listing[T]":
        return Listing(self, self._run(operation))

    def _run_streamed(self, operation: Operation[Consumer[T]]) -> "Stream[T]":
        stream: Stream[T] = Stream(self)
        try:
            stream._consumer = self._run(operation, stream._perform)
        except BaseException:
            stream.close()
            raise
        return stream

    def _run_drained(self, operation: Operation[T]) -> T:
        with Stream[T](self) as stream:
            return self._run(operation, stream._perform)

    def _perform(self, step: Send | Work | Pause) -> Any:
        if isinstance(step, Pause):
            return time.sleep(step.seconds)
        if isinstance(step, Work):
            return step.function()
        if self._closed:
            raise transport.closed()
        method = step.method
        sender = self._senders.get(method.name)
        if sender is None:
            sender = self._senders[method.name] = transport.sender_for(self._channel, method)
        timeout = None if method.streams else step.timeout_seconds
        request = step.request if isinstance(step.request, bytes) else step.request()
        return sender(request, metadata=step.metadata, timeout=timeout)


class Client(Calls, BlockingRunner):
    """A connection to one space of one instance, under one key. Threads may share it."""


class Listing(Generic[T]):
    """Iterates over every page of a list. A watch from `cursor` misses nothing that it lacks."""

    def __init__(self, client: BlockingRunner, first_page: Page[T]) -> None:
        self._client = client
        self._start = first_page
        self.cursor = first_page.cursor
        self.first_page = first_page.items
        self.next_page_token = first_page.next_page_token

    def __iter__(self) -> Iterator[T]:
        page = self._start
        yield from page.items
        while page.fetch_next:
            page = self._client._run(page.fetch_next())
            yield from page.items


class Stream(Generic[T]):
    """Iterates until it is closed, which any thread may do.

    With a cursor file, an item counts as handled once the next is asked for, or once the `with`
    block ends without an exception.
    """

    _consumer: Consumer[T]

    def __init__(self, client: BlockingRunner) -> None:
        self._client = client
        self._call: Any = None
        self._closed = threading.Event()
        client._streams.add(self)

    @property
    def cursor(self) -> str:
        """Resumes just after the last item that the iterator gave."""
        return self._consumer.feed.cursor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        try:
            if exception_type is None and hasattr(self, "_consumer"):
                self._client._run(self._consumer.save())
        finally:
            self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if not self._closed.is_set():
            try:
                return self._client._run(self._consumer.next(), self._perform)
            except NeotomaError:
                if not self._closed.is_set():
                    raise
        raise StopIteration

    def close(self) -> None:
        self._closed.set()
        if self._call is not None:
            self._call.cancel()
        if hasattr(self, "_consumer"):
            self._consumer.release()

    def _perform(self, step: Step) -> Any:
        if self._closed.is_set():
            raise transport.closed()
        if isinstance(step, Pause):
            return self._closed.wait(step.seconds)
        if isinstance(step, Receive):
            return self._receive(step.timeout_seconds)
        if isinstance(step, Send) and step.method.streams:
            return self._open(step)
        return self._client._perform(step)

    def _open(self, step: Send) -> Any:
        if self._call is not None:
            self._call.cancel()
        self._call = self._client._perform(step)
        if self._closed.is_set():  # Closed just now, too early to cancel this call.
            self._call.cancel()
        first = self._receive(step.timeout_seconds)
        if first is None:
            raise transport.ended_early(self._client.session.address)
        return first

    def _receive(self, timeout_seconds: float | None) -> Any:
        call = self._call
        if timeout_seconds is None:
            return next(call, None)
        # A gRPC deadline would end the whole stream, and this one is for a single response.
        deadline = threading.Timer(timeout_seconds, call.cancel)
        deadline.daemon = True
        deadline.start()
        try:
            return next(call, None)
        except grpc.RpcError:
            if call.cancelled():
                raise transport.timed_out(self._client.session.address) from None
            raise
        finally:
            deadline.cancel()
