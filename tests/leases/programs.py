"""The Python worker and the server for test_fleet.py, each with a wrong clock.

python programs.py worker KEY LEASE_SECONDS CLOCK_SKEW_SECONDS
python programs.py server CLOCK_SKEW_SECONDS ARGUMENTS...
"""

import sys
import time
from types import SimpleNamespace

import grpc._channel

REAL_TIME, REAL_TIME_NS = time.time, time.time_ns


def skew(seconds, patch=setattr):
    """gRPC keeps the real clock, since it compares its deadlines with the system's."""
    patch(grpc._channel, "time", SimpleNamespace(**vars(time) | {"time": REAL_TIME}))
    patch(time, "time_ns", lambda: REAL_TIME_NS() + int(seconds) * 10**9)
    patch(time, "time", lambda: REAL_TIME() + int(seconds))


def worker(key, lease_seconds, skew_seconds):
    skew(skew_seconds)
    from neotoma import Client, facts, link

    def handle(task, _):
        print("took", task.entity_id, flush=True)
        if not sys.stdin.readline():
            sys.exit(1)
        result = facts("result", {"by": key}, new=True)
        done = facts("task", {"status": "done", "by": key}, entity_id=task.entity_id)
        return [result, link(result, "of", task.entity_id), done]

    def report(task, error):
        is_lost = getattr(error, "reason", "") == "LEASE_LOST"
        print("lost" if is_lost else error or "finished", task.entity_id, flush=True)

    where = [("status", "=", "open")]
    Client(key=key).work(
        "task", handle, where=where, seconds=float(lease_seconds), on_outcome=report
    )


def server(skew_seconds, *arguments):
    skew(skew_seconds)
    from neotoma_server.main import main

    sys.argv[1:] = arguments
    main()


if __name__ == "__main__":
    {"worker": worker, "server": server}[sys.argv[1]](*sys.argv[2:])
