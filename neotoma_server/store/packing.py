"""How derived state becomes bytes.

The claims of one observation repeat its stamp, and the events of one write repeat its writer.
LZ4 removes the repetition for a few microseconds, so the structures need not.
"""

import lz4.block
import msgspec

from neotoma_server.core.fields import Element, FieldState
from neotoma_server.core.reducer import EntityState

Cell = FieldState | Element

encode = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(EntityState).decode
_decode_cell = msgspec.msgpack.Decoder(Cell).decode


def compress(data: bytes) -> bytes:
    compressed: bytes = lz4.block.compress(data)
    return compressed


def decompress(data: bytes) -> bytes:
    decompressed: bytes = lz4.block.decompress(data)
    return decompressed


def decompressed_size(data: bytes) -> int:
    """LZ4 puts it first."""
    return int.from_bytes(data[:4], "little")


def pack(state: EntityState | Cell) -> bytes:
    return compress(encode(state))


def unpack_state(data: bytes) -> EntityState:
    return _decode_state(decompress(data))


def copy_of(state: EntityState) -> EntityState:
    return _decode_state(encode(state))


def unpack_cell(data: bytes) -> Cell:
    cell: Cell = _decode_cell(decompress(data))
    return cell
