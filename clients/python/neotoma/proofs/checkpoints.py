"""Checkpoints, and the file in which a client keeps the last one that it saw."""

import fcntl
import json
import os
import re
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from google.protobuf.message import DecodeError
from google.protobuf.timestamp_pb2 import Timestamp

from neotoma.errors import NeotomaError, excerpt, invalid
from neotoma.keys import is_signed_by
from neotoma.output_files import Output, file_errors
from neotoma.proofs.damage import Unsound
from neotoma.signing import CHECKPOINT_TAG, instance_id_of
from neotoma.v1 import proof_pb2
from neotoma.v1.proof_pb2 import SignedCheckpoint
from neotoma.values import from_time

_MAX_FILE_BYTES = 64 * 1024
_HOW_TO_ACCEPT = "If it was restored on purpose, run `neotoma checkpoint --accept-new-history`."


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
                content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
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
