"""Cursors: places in the stream of events, tied to one log and to its content.

Each position has a *chain*: a hash of the chain before it and its observation's ID. A cursor
carries the start of that hash, so a log that was restored from a backup and has grown another
way refuses it instead of skipping events. Rebuilding and erasing change no IDs, so no chains.
"""

import binascii
import struct
from hashlib import sha256
from typing import NamedTuple

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Refusal

CHAIN_BYTES = 8
AFTER_ALL_EVENTS = 0xFFFF_FFFF

_LAYOUT = struct.Struct(f">4sqH{CHAIN_BYTES}s")
# Only a revert gives more events than this. Their cursors have the whole index at the end.
_SHORT_AFTER_ALL = 0xFFFF
_LONG_INDEX_BYTES = 4


class Cursor(NamedTuple):
    position: int
    # One observation may give several events. This counts them from 0.
    event_index: int
    chain: bytes


def first_chain(instance_id: str, space: str) -> bytes:
    return sha256(f"neotoma.log.v1\n{instance_id}\n{space}".encode()).digest()[:CHAIN_BYTES]


def next_chain(chain: bytes, observation_id: str) -> bytes:
    return sha256(chain + observation_id.encode()).digest()[:CHAIN_BYTES]


class CursorCodec:
    """Turns the cursors of one space's log into text, and back."""

    def __init__(self, instance_id: str, space: str) -> None:
        self.beginning = Cursor(0, AFTER_ALL_EVENTS, first_chain(instance_id, space))
        self._log_tag = self.beginning.chain[:4]

    def encode(self, position: int, chain: bytes, event_index: int = AFTER_ALL_EVENTS) -> str:
        short = min(event_index, _SHORT_AFTER_ALL)
        packed = _LAYOUT.pack(self._log_tag, position, short, chain)
        if _SHORT_AFTER_ALL <= event_index < AFTER_ALL_EVENTS:
            packed += event_index.to_bytes(_LONG_INDEX_BYTES)
        # Hex never starts with "-", which a command line would take for an option.
        return packed.hex()

    def decode(self, text: str) -> Cursor:
        try:
            packed = binascii.unhexlify(text)
            log_tag, position, event_index, chain = _LAYOUT.unpack_from(packed)
            if rest := packed[_LAYOUT.size :]:
                if len(rest) != _LONG_INDEX_BYTES or event_index != _SHORT_AFTER_ALL:
                    raise ValueError
                event_index = int.from_bytes(rest)
            elif event_index == _SHORT_AFTER_ALL:
                event_index = AFTER_ALL_EVENTS
        except (ValueError, struct.error):
            raise Refusal(
                reasons.ERROR_REASON_INVALID_CURSOR,
                "That is not a cursor. Pass one from an event, a watch or a list, unchanged.",
            ) from None
        if log_tag != self._log_tag or position < 0:
            raise Refusal(
                reasons.ERROR_REASON_INVALID_CURSOR,
                "The cursor belongs to another instance or space.",
            )
        return Cursor(position, event_index, chain)
