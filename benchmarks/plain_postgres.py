"""The Postgres baseline: a JSONB upsert and a select behind grpc.aio and uvloop.

It is what a good engineer would write who needed no history, provenance or checks: pooled
connections, prepared statements, one round trip per call, and JSON handed straight to Postgres.
"""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
import psycopg
import uvloop

from tests.harness.ports import LOOPBACK
from tests.harness.programs import ROOT

SERVICE = "plain.Store"
POOL_SIZE = 16
ON_CONFLICT = "ON CONFLICT (key) DO UPDATE SET fields = entities.fields || excluded.fields"
# A request is its statement's parameters, one to a line.
STATEMENTS = {
    "Put": f"INSERT INTO entities VALUES (%s, %s::jsonb) {ON_CONFLICT}",
    "PutMany": f"INSERT INTO entities SELECT * FROM jsonb_each(%s::jsonb) {ON_CONFLICT}",
    "Get": "SELECT fields::text FROM entities WHERE key = %s",
}


@contextmanager
def running(database_url: str) -> Iterator[str]:
    """Run the baseline in a process of its own, as Neotoma is, and give its address."""
    command = [sys.executable, "-m", __name__, database_url]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.kill()


async def serve(database_url: str) -> None:
    with psycopg.connect(database_url) as setup:
        setup.execute("CREATE TABLE entities (key text PRIMARY KEY, fields jsonb NOT NULL)")
    pool: asyncio.LifoQueue[psycopg.AsyncConnection[Any]] = asyncio.LifoQueue()
    for _ in range(POOL_SIZE):
        pool.put_nowait(await psycopg.AsyncConnection.connect(database_url, autocommit=True))

    def handler(statement: str) -> "grpc.RpcMethodHandler[bytes, bytes]":
        async def handle(request: bytes, _: object) -> bytes:
            parameters = request.decode().split("\n")
            connection = await pool.get()
            try:
                cursor = await connection.execute(statement, parameters, prepare=True)
                if cursor.rownumber is None:
                    return b""
                [(fields,)] = await cursor.fetchall()
                return str(fields).encode()
            finally:
                pool.put_nowait(connection)

        return grpc.unary_unary_rpc_method_handler(handle)

    handlers = {method: handler(statement) for method, statement in STATEMENTS.items()}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(SERVICE, handlers)])
    port = server.add_insecure_port(f"{LOOPBACK}:0")
    await server.start()
    print(f"{LOOPBACK}:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
