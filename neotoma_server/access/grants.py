"""What one caller may do in one space."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from neotoma.v1 import access_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma.v1 import write_pb2 as tiers
from neotoma.v1.observation_pb2 import Observation
from neotoma_server.core.errors import Refusal, quoted
from neotoma_server.core.flows import PeerGrant
from neotoma_server.core.kinds import Family, definition_of, types_of
from neotoma_server.core.limits import DEFAULT_TOKEN_LIFETIME_SECONDS
from neotoma_server.core.names import EVERYTHING, GUEST_PREFIX, is_entity_type

Action: TypeAlias = pb.Action.ValueType
Tier: TypeAlias = tiers.Tier.ValueType

ANONYMOUS = GUEST_PREFIX + "anonymous"
READS_ALL = (pb.GUEST_MODE_READ_ONLY, pb.GUEST_MODE_OPEN)
READS_OWN = (pb.GUEST_MODE_READ_OWN, pb.GUEST_MODE_OPEN)
SUBMITS = (pb.GUEST_MODE_SUBMIT_ONLY, *READS_OWN)

_NO_POLICY = pb.Policy()


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    # Empty for a guest that has proved none.
    public_key: bytes
    space: str
    types_by_action: Mapping[int, frozenset[str]]
    # The space's, by type.
    policies: Mapping[str, pb.Policy] = field(default_factory=dict)
    # By the type of the write grant that has one.
    priority_ceilings: Mapping[str, int] = field(default_factory=dict)
    # Empty unless the agent has changed its key.
    first_key: bytes = b""
    in_all_spaces: bool = False
    max_token_lifetime_seconds: int = DEFAULT_TOKEN_LIFETIME_SECONDS
    # Set if it is another instance, which has no other grants.
    peer: PeerGrant | None = None
    # Where a guest calls from, which is all that tells one that floods from the others.
    network: str = field(default="", compare=False)
    # Set if a replica that has reached this position may answer the call.
    min_position: int | None = field(default=None, compare=False)

    @property
    def is_guest(self) -> bool:
        return self.name.startswith(GUEST_PREFIX)

    @property
    def is_admin(self) -> bool:
        return self.may(pb.ACTION_ADMIN, EVERYTHING)

    @property
    def is_operator(self) -> bool:
        return self.in_all_spaces and self.is_admin

    @property
    def unsigned_tier(self) -> Tier:
        if self.public_key:
            return tiers.TIER_AUTHENTICATED
        return tiers.TIER_ANONYMOUS if self.name == ANONYMOUS else tiers.TIER_CLAIMED

    def may(self, action: Action, entity_type: str) -> bool:
        types = self.types_by_action.get(action, frozenset())
        is_granted = EVERYTHING in types or entity_type in types
        return is_granted or (action == pb.ACTION_REVERT and self.is_admin)

    def may_read(self, entity_type: str) -> bool:
        return self.may(pb.ACTION_READ, entity_type)

    def may_use(self, entity_type: str) -> bool:
        """Whether it may do anything with the type, and so needs to see its schema."""
        return any({EVERYTHING, entity_type} & types for types in self.types_by_action.values())

    def readable_types(self) -> frozenset[str] | None:
        """None means all."""
        types = self.types_by_action.get(pb.ACTION_READ, frozenset())
        return None if EVERYTHING in types else types

    def policy(self, entity_type: str) -> pb.Policy:
        return self.policies.get(entity_type, _NO_POLICY)

    def visible_fields(self, entity_type: str) -> Collection[str]:
        """Empty means all."""
        return self.policy(entity_type).guest_readable_fields if self.is_guest else ()

    def require(self, action: Action, entity_type: str) -> None:
        if self.may(action, entity_type):
            return
        if self.is_guest:
            raise closed_to_guests(f"Guests may not do that with the type {quoted(entity_type)}.")
        raise Refusal(
            reasons.ERROR_REASON_NOT_GRANTED,
            f"The key {self.name} lacks the grant {spelled(action, entity_type)} "
            f"in the space {self.space}.",
        )

    def require_tier(self, tier: Tier, entity_type: str) -> None:
        if tier < (minimum := self.policy(entity_type).minimum_tier):
            needed = tiers.Tier.Name(minimum).removeprefix("TIER_")
            raise Refusal(
                reasons.ERROR_REASON_TIER_TOO_LOW,
                f"Writes to {entity_type} must be at least {needed}. Sign the write.",
            )

    def require_for(self, observations: Iterable[Observation], tier: Tier) -> None:
        """Check everything that a write of these needs, but for the far ends of links."""
        for kind, entity_type, priority, reads_state in {
            (definition_of(o), entity_type, o.facts.priority, _reads_state(o))
            for o in observations
            for entity_type in types_of(o)
        }:
            # Anything else is refused as a fault.
            if kind and (is_entity_type(entity_type) or kind.family is Family.REVERT):
                self.require(kind.action, entity_type)
                self.require_tier(tier, entity_type)
                if reads_state:
                    self.require(pb.ACTION_READ, entity_type)
                if kind.action == pb.ACTION_WRITE and self.priority_ceilings:
                    self._require_priority(priority, entity_type)

    def _require_priority(self, priority: int, entity_type: str) -> None:
        """Any one grant that covers the write will do."""
        covering = self.types_by_action[pb.ACTION_WRITE] & {entity_type, EVERYTHING}
        ceiling = max(self.priority_ceilings.get(name, priority) for name in covering)
        if priority > ceiling:
            raise Refusal(
                reasons.ERROR_REASON_PRIORITY_TOO_HIGH,
                f"The key {self.name} may write {entity_type} at a priority of at most {ceiling}.",
            )


def _reads_state(observation: Observation) -> bool:
    """Whether the answer to it would tell the writer something about the entity."""
    return observation.HasField("expected_version") or bool(observation.supersedes)


def spelled(action: Action, entity_type: str) -> str:
    return f"{pb.Action.Name(action).removeprefix('ACTION_').lower()}:{entity_type}"


def closed_to_guests(message: str) -> Refusal:
    return Refusal(reasons.ERROR_REASON_CLOSED_TO_GUESTS, message)
