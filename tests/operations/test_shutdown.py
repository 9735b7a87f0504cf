"""SIGTERM and Ctrl-C end the server in good order."""

import json
import os
import signal

import grpc
import pytest

from neotoma.v1.event_service_pb2 import WatchRequest
from neotoma.v1.event_service_pb2_grpc import EventServiceStub
from tests.harness.wire import open_channel
from tests.operations.workload import Batches


def test_sigterm_with_open_streams_and_writes_in_flight(server):
    batches = Batches(server, count=96)
    with open_channel(server) as channel:
        streams = [
            EventServiceStub(channel).Watch(WatchRequest(), metadata=batches.signer.metadata)
            for _ in range(3)
        ]
        for stream in streams:
            next(stream)

        endings = batches.send_until(lambda: os.kill(server.pid, signal.SIGTERM), after=10)

        for stream in streams:
            with pytest.raises(grpc.RpcError) as ended:
                list(stream)
            assert ended.value.code() == grpc.StatusCode.UNAVAILABLE
            assert b"SHUTTING_DOWN" in dict(stream.trailing_metadata())["grpc-status-details-bin"]
    assert server.wait() == 0
    # gRPC itself cancels a call that arrives as it closes, before any handler sees it.
    assert endings <= {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED}
    assert_quiet(server.log_text())

    server.start()
    # Unlike a crash, a graceful stop answers every write that it stores.
    assert batches.check_nothing_is_lost_or_partial() == set(batches.acknowledged)
    batches.check_retries_complete_the_rest()


def test_ctrl_c(server):
    os.kill(server.pid, signal.SIGINT)
    assert server.wait() == 0
    assert_quiet(server.log_text())


def assert_quiet(log):
    assert "Traceback" not in log
    assert {json.loads(line)["level"] for line in log.splitlines()} <= {"info"}
