"""A write of a log, checked as far as it can be without its place in the tree."""

from collections.abc import Collection
from hashlib import sha256

from google.protobuf.message import DecodeError
from google.protobuf.timestamp_pb2 import Timestamp

from neotoma.authenticity import checked_header, checked_receipt
from neotoma.merkle import leaf_hash
from neotoma.proofs.checkpoints import time_of
from neotoma.proofs.damage import Unsound, checking
from neotoma.v1.observation_pb2 import Observation
from neotoma.v1.write_pb2 import AcceptedWrite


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
