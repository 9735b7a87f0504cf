"""Cuts observations into batches, and keeps the server busy with one while the next is made."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from neotoma.v1.observation_pb2 import Observation

T = TypeVar("T")
Result = TypeVar("Result")

BATCH_ROWS = 500
# Small enough that the reply, which names each field again, stays within its own limit.
BATCH_BYTES = 512 * 1024


def batches(items: Iterable[T], observation_of: Callable[[T], Observation]) -> Iterator[list[T]]:
    batch: list[T] = []
    batch_bytes = 0
    for item in items:
        size_bytes = observation_of(item).ByteSize()
        if batch and (len(batch) == BATCH_ROWS or batch_bytes + size_bytes > BATCH_BYTES):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(item)
        batch_bytes += size_bytes
    if batch:
        yield batch


def overlapped(
    call: Callable[[T], Result], items: Iterable[T]
) -> Iterator[tuple[T, "Future[Result]"]]:
    """Gives each item with its call. The next call starts when the caller has dealt with that."""
    with ThreadPoolExecutor(1) as thread:
        running = None
        for item in items:
            if running:
                yield running
            running = item, thread.submit(call, item)
        if running:
            yield running
