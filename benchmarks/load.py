"""The load generator. It sends bytes that were encoded and signed beforehand and decodes no
reply, so that it takes as little of the machine as it can. A failed call ends the run."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

import grpc

from tests.harness.wire import CHANNEL_OPTIONS

TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Endpoint:
    address: str
    method: str
    metadata: tuple[tuple[str, str], ...] = ()

    def p50_ms(self, requests: Sequence[bytes]) -> float:
        """The median latency that one client sees."""
        return median(self.latencies_ms(requests))

    def latencies_ms(self, requests: Iterable[bytes]) -> list[float]:
        with self._connect() as channel:
            return [1000 * seconds for seconds in self._send(channel, requests)]

    def calls_per_second(self, requests: Sequence[bytes], *, clients: int) -> float:
        """Each client has its own connection, and waits for a reply before it sends again."""
        with ExitStack() as stack, ThreadPoolExecutor(clients) as pool:
            channels = [stack.enter_context(self._connect()) for _ in range(clients)]
            shares = [requests[first::clients] for first in range(clients)]
            started = time.perf_counter()
            list(pool.map(self._send, channels, shares))
            return len(requests) / (time.perf_counter() - started)

    def _connect(self) -> grpc.Channel:
        channel = grpc.insecure_channel(self.address, CHANNEL_OPTIONS)
        # Any answer shows that it is connected. channel_ready_future would leave a polling thread.
        probe: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/no.Such/Method")
        try:
            probe(b"", timeout=TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                raise
        return channel

    def _send(self, channel: grpc.Channel, requests: Iterable[bytes]) -> list[float]:
        call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(self.method)
        latencies_seconds = []
        for request in requests:
            started = time.perf_counter()
            call(request, metadata=self.metadata, timeout=TIMEOUT_SECONDS)
            latencies_seconds.append(time.perf_counter() - started)
        return latencies_seconds
