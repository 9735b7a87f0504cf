"""Works out, from signed bytes alone, which observations a file's own reverts cover."""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from neotoma._protocol.signing import SOURCE_TAG, instance_id_of
from neotoma.v1.observation_pb2 import Observation, Revert
from neotoma.v1.write_pb2 import Receipt, WriteHeader

_BEYOND_REACH = ("erase", "revert", "unrevert")


class Signed(NamedTuple):
    observation_id: str
    observation: Observation
    number: int
    header: WriteHeader
    receipt: Receipt

    @property
    def order(self) -> tuple[int, int, bytes, int]:
        written_at, own = self.header.written_at, self.observation
        observed_at = own.observed_at if own.HasField("observed_at") else written_at
        times = observed_at.ToMicroseconds(), written_at.ToMicroseconds()
        return *times, self.receipt.write_id, self.number


def reverted_among(proven: Iterable[Signed]) -> dict[str, str]:
    """By observation ID, the first revert in force that covers it."""
    proven = list(proven)
    unreverts = [each for each in proven if each.observation.HasField("unrevert")]
    in_force = [
        each
        for each in proven
        if each.observation.HasField("revert")
        and not any(_undoes(unrevert, each) for unrevert in unreverts)
    ]
    return {
        each.observation_id: revert.observation_id
        for revert in reversed(in_force)
        for each in proven
        if covers(revert.observation.revert, each)
    }


def _undoes(unrevert: Signed, revert: Signed) -> bool:
    said = unrevert.observation.unrevert
    return (
        said.revert_id == revert.observation_id
        and set(said.entity_types) == set(revert.observation.revert.entity_types)
        and unrevert.order > revert.order
    )


def covers(revert: Revert, signed: Signed) -> bool:
    observation = signed.observation
    if observation.WhichOneof("statement") in _BEYOND_REACH or observation.schema.built_in:
        return False
    if revert.entity_types and observation.entity_type not in revert.entity_types:
        return False
    return (
        signed.observation_id in revert.observation_ids
        or signed.receipt.write_id.hex() in revert.write_ids
        or (revert.HasField("selector") and _is_selected(revert, signed))
    )


def _is_selected(revert: Revert, signed: Signed) -> bool:
    selector, observation, receipt = revert.selector, signed.observation, signed.receipt
    key, at_us = signed.header.writer_key, receipt.accepted_at.ToMicroseconds()
    source_hash = sha256(SOURCE_TAG + observation.source.name.encode()).digest()
    return (
        selector.writer_key in (b"", receipt.writer_first_key or key)
        and (not selector.writer_name or (selector.writer_name == receipt.writer_name and not key))
        and selector.origin in ("", instance_id_of(receipt.origin_key))
        and selector.source_hash in (b"", source_hash)
        and selector.source_id in ("", observation.source.source_id)
        and (not selector.entity_types or observation.entity_type in selector.entity_types)
        and (not selector.HasField("since") or selector.since.ToMicroseconds() <= at_us)
        and (not selector.HasField("until") or at_us < selector.until.ToMicroseconds())
    )
