"""Threads that share one Python client, each storing a record at a time. Prints writes a second.

It is a program of its own so that the release's Python can run it too, with the release's client.
Run it in a server's `env`, with the number of threads and of writes.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import neotoma
from benchmarks.workload import ENTITY_TYPE, Record, Workload


def writes_per_second(threads: int, count: int) -> float:
    workload = Workload()
    workload.random.seed()  # So that what it creates is new to the server, in every round.
    with neotoma.Client() as client, ThreadPoolExecutor(threads) as pool:

        def store(record: Record) -> None:
            client.store(ENTITY_TYPE, record.fields, key=record.key)

        list(pool.map(store, workload.creations(count // 2)))
        records = workload.mixed(count)
        started = time.perf_counter()
        list(pool.map(store, records))
        return count / (time.perf_counter() - started)


if __name__ == "__main__":
    print(writes_per_second(*map(int, sys.argv[1:])))
