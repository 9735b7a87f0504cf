"""First replies, kept so that a repeated write gets the same answer."""

from collections.abc import Collection

from sqlalchemy import Connection, bindparam, select

from neotoma.v1.write_service_pb2 import WriteResponse
from neotoma_server.store import log
from neotoma_server.store.direct import Lookup
from neotoma_server.store.packing import compress, decompress
from neotoma_server.store.tables import replies

_BY_KEYS = Lookup(
    select(replies.c.replay_key, replies.c.write_position, replies.c.body).where(
        replies.c.space == bindparam("space")
    ),
    by=replies.c.replay_key,
)


def reply_row(space: str, replay_key: bytes, reply: WriteResponse) -> tuple[object, ...]:
    without_receipt = WriteResponse(position=reply.position, results=reply.results)
    body = compress(without_receipt.SerializeToString())
    return space, replay_key, reply.results[0].position, body


def first_replies(
    connection: Connection, space: str, replay_keys: Collection[bytes]
) -> dict[bytes, WriteResponse]:
    found = {}
    for replay_key, write_position, body in _BY_KEYS.rows(connection, space, replay_keys):
        reply = found[replay_key] = WriteResponse.FromString(decompress(body))
        reply.receipt.CopyFrom(log.receipt_at(connection, space, write_position))
    return found
