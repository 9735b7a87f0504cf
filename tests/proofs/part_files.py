"""Archives and evidence files, taken apart and put together as docs/import.md describes."""

import gzip
import io

from google.protobuf.proto import parse_length_prefixed, serialize_length_prefixed

from neotoma.v1.archive_service_pb2 import ArchivePart
from neotoma.v1.proof_pb2 import EvidencePart

_FIRST_LINES = {ArchivePart: b"neotoma-archive/1\n", EvidencePart: b"neotoma-evidence/1\n"}


def parts_of(content):
    [(part_type, line)] = [each for each in _FIRST_LINES.items() if content.startswith(each[1])]
    framed = io.BytesIO(gzip.decompress(content.removeprefix(line)))
    return list(iter(lambda: parse_length_prefixed(part_type, framed), None))


def file_of(parts):
    framed = io.BytesIO()
    for part in parts:
        serialize_length_prefixed(part, framed)
    return _FIRST_LINES[type(parts[0])] + gzip.compress(framed.getvalue())


def flipped(content, at=-1):
    changed = bytearray(content)
    changed[at] ^= 1
    return bytes(changed)
