"""The asyncio client: performs operations' steps with grpc.aio."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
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
        channel: grpc.aio.Channel = transport.open_channel(grpc.aio, self.session.address, self.tls)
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
        if self._closed:
            raise transport.closed()
        method = step.method
        sender = self._senders.get(method.name)
        if sender is None:
            sender = self._senders[method.name] = transport.sender_for(self._channel, method)
        timeout = None if method.streams else step.timeout_seconds
        request = step.request if isinstance(step.request, bytes) else _in_thread(step.request())
        return sender(request, metadata=step.metadata, timeout=timeout)


async def _in_thread(requests: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (request := await asyncio.to_thread(next, requests, None)) is not None:
        yield request


class AsyncClient(Calls, AsyncRunner):
    """The calls of `Client`, to be awaited. It belongs to the event loop of its first call."""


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
            raise transport.closed()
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
            raise transport.ended_early(self._client.session.address)
        return first

    async def _receive(self, timeout_seconds: float | None) -> Any:
        try:
            async with asyncio.timeout(timeout_seconds):
                return await self._read()
        except TimeoutError:
            raise transport.timed_out(self._client.session.address) from None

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
