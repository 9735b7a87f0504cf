"""What every check starts from: checkpoints, and the signed writes of the log that one describes.

A client keeps the last checkpoint that it saw in a file, and holds the next one to it.
"""

import fcntl
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from google.protobuf.message import DecodeError
from google.protobuf.timestamp_pb2 import Timestamp

from neotoma._client.output_files import Output, file_errors
from neotoma._client.values import from_time
from neotoma._protocol.errors import NeotomaError, excerpt, invalid
from neotoma._protocol.keys import is_signed_by
from neotoma._protocol.merkle import leaf_hash
from neotoma._protocol.signing import (
    CHECKPOINT_TAG,
    NewerFormat,
    NotAuthentic,
    checked_header,
    checked_receipt,
    instance_id_of,
)
from neotoma.v1 import proof_pb2
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.proof_pb2 import SignedCheckpoint
from neotoma.v1.write_pb2 import AcceptedWrite

_MAX_CHECKPOINT_FILE_BYTES = 64 * 1024
_HOW_TO_ACCEPT = "If it was restored on purpose, run `neotoma checkpoint --accept-new-history`."


class Unsound(NeotomaError):
    """Something is not as it was signed."""

    def __init__(self, cause: str, *, position: int = 0, source_id: str = "") -> None:
        where = f"Position {position}: " if position else ""
        where = f"Source {source_id}: " if source_id else where
        super().__init__("DATA_LOSS", "NOT_AUTHENTIC", where + cause)
        self.cause = cause
        self.position = position
        self.source_id = source_id


def newer_format(message: str) -> NeotomaError:
    return NeotomaError("FAILED_PRECONDITION", "UNKNOWN_FORMAT", message)


@contextmanager
def checking(position: int) -> Iterator[None]:
    try:
        yield
    except NotAuthentic as error:
        raise Unsound(str(error), position=position) from None
    except NewerFormat as error:
        raise newer_format(str(error)) from None


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """An instance's signed statement of what its log of a space held."""

    instance_id: str
    space: str
    position: int
    root_hash: bytes
    signed_at: datetime


def instance_key_from(given: bytes | str) -> bytes:
    digits = given.hex() if isinstance(given, bytes) else str(given).strip()
    if not re.fullmatch("[0-9a-fA-F]{64}", digits):
        raise invalid("public_key", "Expected the 64 hex digits that `neotoma info` prints.")
    return bytes.fromhex(digits)


def checked_checkpoint(signed: SignedCheckpoint, public_key: bytes) -> Checkpoint:
    try:
        said = proof_pb2.Checkpoint.FromString(signed.checkpoint)
    except DecodeError:
        raise Unsound("The checkpoint cannot be decoded.") from None
    if said.instance_id != (instance_id := instance_id_of(public_key)):
        named = excerpt(said.instance_id)
        raise Unsound(f"The checkpoint names instance {named}, and the key is of {instance_id}.")
    if not is_signed_by(public_key, CHECKPOINT_TAG + signed.checkpoint, signed.signature):
        raise Unsound("The checkpoint does not match the instance's signature.")
    return Checkpoint(instance_id, said.space, said.size, said.root_hash, time_of(said.signed_at))


def time_of(timestamp: Timestamp, position: int = 0) -> datetime:
    try:
        return from_time(timestamp)
    except OverflowError:
        raise Unsound("A time is outside the years 1 to 9999.", position=position) from None


def rolled_back(kept: Checkpoint, position: int) -> NeotomaError:
    message = (
        f"The log was rolled back: it ends at position {position}, and had reached "
        f"{kept.position} on {kept.signed_at:%Y-%m-%d at %H:%M:%S} UTC. {_HOW_TO_ACCEPT}"
    )
    return NeotomaError("DATA_LOSS", "LOG_ROLLED_BACK", message)


def rewritten(kept: Checkpoint) -> NeotomaError:
    message = (
        f"The log was rewritten: up to position {kept.position}, it is not what the instance "
        f"signed on {kept.signed_at:%Y-%m-%d at %H:%M:%S} UTC. {_HOW_TO_ACCEPT}"
    )
    return NeotomaError("DATA_LOSS", "LOG_REWRITTEN", message)


class CheckpointFile:
    """Holds one checkpoint of one log, with its signature, so that it can be shown to others."""

    def __init__(self, path: Path, public_key: bytes, space: str) -> None:
        self.path = path
        self.kept: Checkpoint | None = None
        self._public_key = public_key
        self._space = space
        self._loaded: bytes | None = None

    def load(self) -> None:
        self._loaded = self._read()
        if self._loaded is None:
            return
        try:
            content = json.loads(self._loaded)
            signed = SignedCheckpoint(
                checkpoint=bytes.fromhex(content["checkpoint"]),
                signature=bytes.fromhex(content["signature"]),
            )
            kept = checked_checkpoint(signed, self._public_key)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise self._unusable("It is damaged, or is not a checkpoint.") from None
        except Unsound as error:
            raise self._unusable(error.cause) from None
        if kept.space != self._space:
            raise self._unusable(f"It is of the space {excerpt(kept.space)}.")
        self.kept = kept

    def save(self, signed: SignedCheckpoint, *, sets_aside: bool = False) -> None:
        """`sets_aside` keeps the old content too: it is the only proof of the earlier history."""
        content = {"checkpoint": signed.checkpoint.hex(), "signature": signed.signature.hex()}
        with file_errors(str(self.path)):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(f"{self.path}.lock", "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                # Another client has saved one, and this one was not checked against that.
                if self._read() != self._loaded:
                    return
                if sets_aside and self._loaded is not None:
                    aside = f"{self.path}.old-{sha256(self._loaded).hexdigest()[:16]}"
                    _replace(aside, self._loaded)
                _replace(self.path, json.dumps(content).encode() + b"\n")

    def _read(self) -> bytes | None:
        with file_errors(str(self.path)):
            if not self.path.exists():
                return None
            with self.path.open("rb") as file:
                content = file.read(_MAX_CHECKPOINT_FILE_BYTES + 1)
        if len(content) > _MAX_CHECKPOINT_FILE_BYTES:
            raise self._unusable("It is too large to be a checkpoint.")
        return content

    def _unusable(self, problem: str) -> NeotomaError:
        message = f"Cannot use the checkpoint in {self.path}. {problem} Move it, or name another."
        return NeotomaError("FAILED_PRECONDITION", "CHECKPOINT_FILE", message)


def _replace(path: str | os.PathLike[str], content: bytes) -> None:
    with Output(path, overwrite=True) as output:
        output.begin()
        output.write(content)
        output.commit()


class Envelope:
    """`indexes` are the observations that it is shown for, and `position` that of the first."""

    def __init__(
        self,
        accepted: AcceptedWrite,
        recorded_at: Timestamp,
        space: str,
        indexes: Collection[int],
        position: int,
    ) -> None:
        with checking(position):
            self.receipt = checked_receipt(accepted)
            self.header = checked_header(accepted, self.receipt)
        if (self.header.space or "default") != space:
            raise Unsound("The write was made for another space.", position=position)
        time_of(self.receipt.accepted_at, position)
        self.recorded_at = time_of(recorded_at, position)
        self._recorded_at_us = microseconds(recorded_at)
        self._receipt_hash = sha256(accepted.receipt.receipt).digest()
        self._bodies = accepted.write.observations[:]
        self._hashes = self.header.observation_hashes[:]
        shown = set(indexes)
        if (
            not 0 < len(shown) == len(indexes)
            or max(shown) >= len(self._bodies)
            or any(body and index not in shown for index, body in enumerate(self._bodies))
        ):
            raise Unsound("The write does not hold the observations it lists.", position=position)

    def leaf(self, index: int) -> bytes:
        return leaf_hash(self._receipt_hash, index, self._recorded_at_us)

    def observation(self, index: int, position: int) -> Observation | None:
        """None if it is blank."""
        if not (body := self._bodies[index]):
            return None
        if sha256(body).digest() != self._hashes[index]:
            raise Unsound("An observation does not match its signed hash.", position=position)
        try:
            return Observation.FromString(body)
        except DecodeError:
            raise Unsound("An observation cannot be decoded.", position=position) from None


def microseconds(timestamp: Timestamp) -> int:
    return timestamp.seconds * 1_000_000 + timestamp.nanos // 1000
