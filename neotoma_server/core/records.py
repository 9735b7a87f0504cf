"""An observation as the log holds it: with its place, its entity and its writer."""

import struct
from dataclasses import dataclass, field
from functools import cached_property

from neotoma.v1.observation_pb2 import Facts, Observation
from neotoma.v1.snapshot_pb2 import Provenance
from neotoma.v1.write_pb2 import TIER_SIGNED, Writer
from neotoma_server.core.kinds import Kind, empty_observation, kind_of, target_of
from neotoma_server.core.names import GUEST_PREFIX
from neotoma_server.core.values import Decoded, decoded, microseconds, timestamp

# By field, in order of name.
Values = dict[str, Decoded]

_ORDER = struct.Struct(">QQ32sH")
_BEFORE_YEAR_1_US = 1 << 56  # Makes every time positive, so that its bytes sort as it does.


@dataclass(frozen=True)
class WriteContext:
    """What the observations of one write share."""

    write_id: bytes
    written_at_us: int
    recorded_at_us: int
    writer: Writer
    # By the origin's clock, and so the same on every instance.
    accepted_at_us: int = 0

    @cached_property
    def is_by_guest(self) -> bool:
        return self.writer.name.startswith(GUEST_PREFIX)

    @cached_property
    def shared_provenance(self) -> bytes:
        return Provenance(
            writer=self.writer, observed_at=timestamp(self.written_at_us)
        ).SerializeToString()

    @cached_property
    def claimant(self) -> bytes:
        """Without a signature, a writer is only who its origin says it is."""
        writer = self.writer
        if writer.tier == TIER_SIGNED:
            return lasting_key(writer)
        return (lasting_key(writer) or writer.name.encode()) + writer.origin.encode()


@dataclass(slots=True)
class Record:
    position: int
    observation_id: str
    entity_id: str
    observation: Observation
    write: WriteContext
    index: int
    # The far end of a link or an unlink, as the origin resolved it.
    to_entity_id: str = ""
    # What `values_of` gives, if the observation's checks have worked that out already.
    values: Values | None = field(default=None, compare=False, repr=False)
    kind: Kind = field(init=False)
    observed_at_us: int = field(init=False)

    def __post_init__(self) -> None:
        self.kind = kind_of(self.observation)
        self.observed_at_us = observed_at_us(self.observation, self.write.written_at_us)

    @property
    def target(self) -> str | None:
        """The ID of the other entity, observation or source that the statement is about."""
        return self.to_entity_id or target_of(self.kind, self.observation) or None

    @property
    def link_kind(self) -> str:
        return self.observation.link.kind or self.observation.unlink.kind

    @property
    def order(self) -> bytes:
        return order_of(
            self.observed_at_us, self.write.written_at_us, self.write.write_id, self.index
        )

    def provenance(self) -> Provenance:
        # Setting fields one by one is several times faster than passing them.
        observation, provenance = (
            self.observation,
            Provenance.FromString(self.write.shared_provenance),
        )
        provenance.observation_id = self.observation_id
        provenance.position = self.position
        provenance.kind = self.kind
        provenance.priority = facts_of(observation).priority
        if observation.HasField("observed_at"):
            provenance.observed_at.CopyFrom(timestamp(self.observed_at_us))
        if observation.HasField("source"):
            provenance.source.CopyFrom(observation.source)
        if observation.HasField("on_behalf_of"):
            provenance.on_behalf_of.CopyFrom(observation.on_behalf_of)
        return provenance


def placeholder_for(entity_type: str, kind: Kind) -> Observation:
    """Stands in for an observation that has been erased. It says nothing."""
    observation = empty_observation(kind)
    observation.MergeFrom(Observation(entity_type=entity_type, observed_at=timestamp(0)))
    return observation


def lasting_key(writer: Writer) -> bytes:
    """The same for an agent before and after it changes its key."""
    return writer.first_key or writer.public_key


def facts_of(observation: Observation) -> Facts:
    """Empty for the kinds that claim nothing."""
    return observation.correction if observation.HasField("correction") else observation.facts


def values_of(observation: Observation) -> Values:
    fields = facts_of(observation).fields
    return {name: decoded(fields[name]) for name in sorted(fields)}


def observed_at_us(observation: Observation, written_at_us: int) -> int:
    if observation.HasField("observed_at"):
        return microseconds(observation.observed_at)
    return written_at_us


def order_of(observed_at_us: int, written_at_us: int, write_id: bytes, index: int) -> bytes:
    """Sorts observations from earliest to latest, in the same way on every instance."""
    return _ORDER.pack(
        observed_at_us + _BEFORE_YEAR_1_US,
        written_at_us + _BEFORE_YEAR_1_US,
        write_id,
        index,
    )


def time_in_order_us(order: bytes) -> int:
    """The `observed_at` that an order starts with."""
    return int.from_bytes(order[:8]) - _BEFORE_YEAR_1_US
