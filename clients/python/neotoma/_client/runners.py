"""The two ways to perform an operation's steps: by blocking, and by awaiting with grpc.aio.

A runner holds the channel. It sends an operation each step's result, or throws a failed call into
it as `NeotomaError`, until the operation returns. A listing runs one more operation for each page.
A stream performs its own steps, since it holds the open call that `Receive` reads and `close` ends.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import grpc

from neotoma._client.batches import AsyncBatcher, BlockingBatcher
from neotoma._client.connection import Endpoint, Tls
from neotoma._client.consumers import Consumer
from neotoma._client.steps import Method, Operation, Page, Pause, Receive, Send, Step, Work
from neotoma._protocol import channels
from neotoma._protocol.errors import NeotomaError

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
        channel: grpc.Channel = open_channel(grpc, self.session.address, self.tls)
        return channel

    def _run(self, operation: Operation[T], perform: Callable[[Any], Any] | None = None) -> T:
        perform_step: Callable[[Any], Any] = perform or self._perform
        try:
            step = next(operation)
            while True:
                try:
                    result = perform_step(step)
                except grpc.RpcError as failure:
                    error = channels.error_from(failure, self.session.address)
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
        if step.method.is_batchable:
            return self._batcher.write(step, self._call)
        return self._call(step)

    @cached_property
    def _batcher(self) -> BlockingBatcher:
        return BlockingBatcher(self.session.address)

    def _call(self, step: Send) -> Any:
        if self._closed:
            raise channels.closed()
        method = step.method
        sender = self._senders.get(method.name)
        if sender is None:
            sender = self._senders[method.name] = sender_for(self._channel, method)
        timeout = None if method.streams else step.timeout_seconds
        request = step.request if isinstance(step.request, bytes) else step.request()
        return sender(request, metadata=step.metadata, timeout=timeout)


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
            raise channels.closed()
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
            raise channels.ended_early(self._client.session.address)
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
                raise channels.timed_out(self._client.session.address) from None
            raise
        finally:
            deadline.cancel()


class AsyncRunner(Endpoint):
    """Holds the channel, and runs operations on it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End the client's streams and its connection."""
        self._closed = True
        for stream in list(self._streams):
            stream.close()
        if self._senders:
            await self._channel.close(None)

    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        channel: grpc.aio.Channel = open_channel(grpc.aio, self.session.address, self.tls)
        return channel

    async def _run(
        self, operation: Operation[T], perform: Callable[[Any], Awaitable[Any]] | None = None
    ) -> T:
        perform_step: Callable[[Any], Any] = perform or self._perform
        try:
            step = next(operation)
            while True:
                try:
                    result = await perform_step(step)
                except grpc.RpcError as failure:
                    error = channels.error_from(failure, self.session.address)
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

    async def _run_paged(self, operation: Operation[Page[T]]) -> "AsyncListing[T]":
        return AsyncListing(self, await self._run(operation))

    async def _run_streamed(self, operation: Operation[Consumer[T]]) -> "AsyncStream[T]":
        stream: AsyncStream[T] = AsyncStream(self)
        try:
            stream._consumer = await self._run(operation, stream._perform)
        except BaseException:
            stream.close()
            raise
        return stream

    async def _run_drained(self, operation: Operation[T]) -> T:
        async with AsyncStream[T](self) as stream:
            return await self._run(operation, stream._perform)

    def _perform(self, step: Send | Work | Pause) -> Any:
        if isinstance(step, Pause):
            return asyncio.sleep(step.seconds)
        if isinstance(step, Work):
            return asyncio.to_thread(step.function)
        if step.method.is_batchable:
            return self._batcher.write(step, self._call)
        return self._call(step)

    @cached_property
    def _batcher(self) -> AsyncBatcher:
        return AsyncBatcher(self.session.address)

    def _call(self, step: Send) -> Any:
        if self._closed:
            raise channels.closed()
        method = step.method
        sender = self._senders.get(method.name)
        if sender is None:
            sender = self._senders[method.name] = sender_for(self._channel, method)
        timeout = None if method.streams else step.timeout_seconds
        request = step.request if isinstance(step.request, bytes) else _in_thread(step.request())
        return sender(request, metadata=step.metadata, timeout=timeout)


async def _in_thread(requests: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (request := await asyncio.to_thread(next, requests, None)) is not None:
        yield request


class AsyncListing(Generic[T]):
    """Iterates over every page of a list. A watch from `cursor` misses nothing that it lacks."""

    def __init__(self, client: AsyncRunner, first_page: Page[T]) -> None:
        self._client = client
        self._start = first_page
        self.cursor = first_page.cursor
        self.first_page = first_page.items
        self.next_page_token = first_page.next_page_token

    async def __aiter__(self) -> AsyncIterator[T]:
        page = self._start
        while True:
            for item in page.items:
                yield item
            if not page.fetch_next:
                return
            page = await self._client._run(page.fetch_next())


class AsyncStream(Generic[T]):
    """Iterates until it is closed. A wait that is cancelled, as by a timeout, loses nothing."""

    _consumer: Consumer[T]

    def __init__(self, client: AsyncRunner) -> None:
        self._client = client
        self._call: Any = None
        self._closed = asyncio.Event()
        client._streams.add(self)

    @property
    def cursor(self) -> str:
        """Resumes just after the last item that the iterator gave."""
        return self._consumer.feed.cursor

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, exception_type: object, *_: object) -> None:
        try:
            if exception_type is None and hasattr(self, "_consumer"):
                await self._client._run(self._consumer.save())
        finally:
            self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not self._closed.is_set():
            try:
                return await self._client._run(self._consumer.next(), self._perform)
            except NeotomaError:
                if not self._closed.is_set():
                    raise
        raise StopAsyncIteration

    def close(self) -> None:
        self._closed.set()
        if self._call is not None:
            self._call.cancel()
        if hasattr(self, "_consumer"):
            self._consumer.release()

    async def _perform(self, step: Step) -> Any:
        if self._closed.is_set():
            raise channels.closed()
        if isinstance(step, Pause):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closed.wait(), step.seconds)
            return None
        if isinstance(step, Receive):
            return await self._receive(step.timeout_seconds)
        if isinstance(step, Send) and step.method.streams:
            return await self._open(step)
        return await self._client._perform(step)

    async def _open(self, step: Send) -> Any:
        if self._call is not None:
            self._call.cancel()
        self._call = self._client._perform(step)
        first = await self._receive(step.timeout_seconds)
        if first is None:
            raise channels.ended_early(self._client.session.address)
        return first

    async def _receive(self, timeout_seconds: float | None) -> Any:
        try:
            async with asyncio.timeout(timeout_seconds):
                return await self._read()
        except TimeoutError:
            raise channels.timed_out(self._client.session.address) from None

    async def _read(self) -> Any:
        try:
            response = await self._call.read()
        except asyncio.CancelledError:
            # grpc.aio raises this for a cancelled call too. Only the task's own must propagate.
            self._call.cancel()
            task = asyncio.current_task()
            if task is not None and task.cancelling():
                raise
            return None
        return None if response is grpc.aio.EOF else response


def open_channel(api: Any, address: str, tls: Tls | None) -> Any:
    """`api` is `grpc` or `grpc.aio`."""
    if tls is None:
        return api.insecure_channel(address, channels.CHANNEL_OPTIONS)
    credentials = grpc.ssl_channel_credentials(tls.trusted_certificates)
    return api.secure_channel(address, credentials, channels.CHANNEL_OPTIONS)


def sender_for(channel: Any, method: Method[Any]) -> Any:
    """Requests are encoded already. `channel` is of either gRPC API."""
    if method.uploads:
        make = channel.stream_unary
    else:
        make = channel.unary_stream if method.streams else channel.unary_unary
    return make(method.path, None, method.response_type.FromString)
