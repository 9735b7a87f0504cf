"""Concurrent batch writes that something interrupts, and what must hold afterwards."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc

from neotoma.v1.entity_service_pb2 import ListEntitiesRequest
from neotoma.v1.entity_service_pb2_grpc import EntityServiceStub
from neotoma.v1.event_service_pb2 import WatchRequest
from neotoma.v1.event_service_pb2_grpc import EventServiceStub
from neotoma.v1.instance_service_pb2 import GetInfoRequest
from neotoma.v1.instance_service_pb2_grpc import InstanceServiceStub
from neotoma.v1.write_service_pb2_grpc import WriteServiceStub
from tests.harness.wire import Signer, open_channel, text_facts

WRITERS = 8
BATCH_SIZE = 20


class Batches:
    """Writes that are signed once. Each creates entities that carry its number."""

    def __init__(self, server, count):
        self.server = server
        self.signer = Signer(server)
        self.requests = [
            self.signer.request(
                text_facts("row", f"{number}/{index}", {"batch": str(number)})
                for index in range(BATCH_SIZE)
            )
            for number in range(count)
        ]
        self.acknowledged = {}

    def send_until(self, interrupt, *, after):
        """Send the unacknowledged writes, and call `interrupt` once `after` more are answered."""
        waiting = [n for n in range(len(self.requests)) if n not in self.acknowledged]
        interrupt_at = len(self.acknowledged) + after
        counting = threading.Lock()

        def send(numbers):
            with open_channel(self.server) as channel:
                for number in numbers:
                    try:
                        reply = self._write(channel, number)
                    except grpc.RpcError as error:
                        return error.code()
                    with counting:
                        self.acknowledged[number] = reply
                        if len(self.acknowledged) == interrupt_at:
                            interrupt()
            return grpc.StatusCode.OK

        with ThreadPoolExecutor(WRITERS) as pool:
            return set(pool.map(send, [waiting[first::WRITERS] for first in range(WRITERS)]))

    def check_nothing_is_lost_or_partial(self):
        """Returns the numbers of the writes that are stored."""
        snapshots = self._snapshots()
        sizes = Counter(int(snapshot.fields["batch"].value.text) for snapshot in snapshots)
        assert set(self.acknowledged) <= set(sizes)
        assert set(sizes.values()) == {BATCH_SIZE}

        # The log, which a watch reads, tells the same story as the snapshots.
        events = self._events()
        assert [event.position for event in events] == list(range(1, len(snapshots) + 1))
        logged = {event.observation_id: event.position for event in events}
        assert logged == {
            snapshot.fields["batch"].provenance.observation_id: snapshot.version
            for snapshot in snapshots
        }
        for reply in self.acknowledged.values():
            assert all(logged[result.observation_id] == result.position for result in reply.results)
        return set(sizes)

    def check_retries_complete_the_rest(self):
        stored = self.check_nothing_is_lost_or_partial()
        with open_channel(self.server) as channel:
            for number in range(len(self.requests)):
                reply = self._write(channel, number)
                assert reply.replayed == (number in stored)
                first_reply = self.acknowledged.setdefault(number, reply)
                assert (reply.results, reply.receipt) == (first_reply.results, first_reply.receipt)
        assert len(self.check_nothing_is_lost_or_partial()) == len(self.requests)

    def _write(self, channel, number):
        stub = WriteServiceStub(channel)
        return stub.Write(self.requests[number], metadata=self.signer.metadata, timeout=60)

    def _snapshots(self):
        request = ListEntitiesRequest(query={"entity_type": "row"}, page_size=1000)
        snapshots = []
        with open_channel(self.server) as channel:
            while True:
                page = EntityServiceStub(channel).ListEntities(
                    request, metadata=self.signer.metadata
                )
                snapshots += page.snapshots
                if not page.next_page_token:
                    return snapshots
                request.page_token = page.next_page_token

    def _events(self):
        metadata = self.signer.metadata
        events = []
        with open_channel(self.server) as channel:
            end = InstanceServiceStub(channel).GetInfo(GetInfoRequest(), metadata=metadata).position
            stream = EventServiceStub(channel).Watch(
                WatchRequest(from_beginning=True), metadata=metadata, timeout=60
            )
            while not events or events[-1].position < end:
                events += next(stream).events
        return events
