"""Claims, and the register that reduces the claims on one value.

A register takes claims in any order, any number of times, and ends in the same state. Its size
depends on the number of claimants, never on the length of the history.
"""

from bisect import insort
from collections.abc import Collection
from typing import TypeAlias

from msgspec import Struct

from neotoma.v1 import schema_pb2, write_service_pb2
from neotoma.v1.write_service_pb2 import Rule
from neotoma_server.core.limits import MAX_SOURCES_PER_WRITER
from neotoma_server.core.values import agree

Strategy: TypeAlias = schema_pb2.Strategy.ValueType
Rank = tuple[bool, int, bytes]


# Stored by position: add fields at the end, with defaults, and never reorder them.
class Stamp(Struct, frozen=True, array_like=True, gc=False):
    """What the reducer knows of the observation behind a claim."""

    order: bytes
    observation_id: str
    writer: bytes
    source: str
    priority: int
    is_correction: bool
    is_update: bool
    provenance: bytes


# Stored by position: add fields at the end, with defaults, and never reorder them.
class Claim(Struct, frozen=True, array_like=True, gc=False):
    stamp: Stamp
    value: bytes


def rank(stamp: Stamp, strategy: Strategy) -> Rank:
    """Of two claims, the one of higher rank wins."""
    if strategy in (schema_pb2.STRATEGY_EVOLVING, schema_pb2.STRATEGY_UNION):
        return False, 0, stamp.order
    if strategy == schema_pb2.STRATEGY_HIGHEST_PRIORITY and not stamp.is_correction:
        return False, stamp.priority, stamp.order
    return stamp.is_correction, 0, stamp.order


def deciding_rule(winner: Stamp, loser: Stamp, strategy: Strategy) -> Rule.ValueType:
    winning, losing = rank(winner, strategy), rank(loser, strategy)
    if winning[0] != losing[0]:
        return write_service_pb2.RULE_CORRECTION
    if winning[1] != losing[1]:
        return write_service_pb2.RULE_PRIORITY
    return write_service_pb2.RULE_LATEST


# Stored by position: add fields at the end, with defaults, and never reorder them.
class Register(Struct, array_like=True, tag=0, gc=False):
    # Each claimant's latest claim, earliest first. Superseded ones stay, so that an older claim
    # by the same claimant, arriving late, does not stand in their place.
    claims: list[Claim] = []
    superseded: list[str] = []
    # The winner, when that is not simply the latest claim.
    leader: Claim | None = None
    latest_correction: bytes = b""
    in_conflict: bool = False

    @property
    def winner(self) -> Claim:
        return self.leader or self.claims[-1]

    def standing(self) -> list[Claim]:
        """Latest first."""
        if not (self.superseded or self.latest_correction):
            return self.claims[::-1]
        superseded = set(self.superseded)
        return [
            claim
            for claim in reversed(self.claims)
            if claim.stamp.order >= self.latest_correction
            and claim.stamp.observation_id not in superseded
        ]

    def add(
        self, claim: Claim, strategy: Strategy, supersedes: Collection[str], is_superseded: bool
    ) -> Claim:
        """Returns the winner."""
        stamp = claim.stamp
        if not (is_superseded or stamp.is_correction) and self._is_only_updated_by(stamp):
            self.claims = [claim]
            return claim
        winner = self.winner if self.claims else claim
        if rank(stamp, strategy) > rank(winner.stamp, strategy):
            winner = claim
        if stamp.is_correction:
            self.latest_correction = max(self.latest_correction, stamp.order)

        self._keep_if_recent(claim)
        if supersedes or is_superseded or self.superseded:
            superseded = {*self.superseded, *([stamp.observation_id] if is_superseded else [])}
            self.superseded = [
                kept.stamp.observation_id
                for kept in self.claims
                if kept.stamp.observation_id in superseded
                or (kept.stamp.observation_id in supersedes and kept.stamp.order < stamp.order)
            ]
        self.leader = None if winner.stamp.order == self.claims[-1].stamp.order else winner
        self.in_conflict = self._has_dissent(winner, strategy)
        return self.winner

    def _is_only_updated_by(self, stamp: Stamp) -> bool:
        """The usual case, which the general one would only take longer over: the field is new, or
        has a single claimant, who says something later."""
        if not self.claims:
            return True
        last = self.claims[0].stamp
        return (
            len(self.claims) == 1
            and not (self.leader or self.superseded or last.is_correction)
            and last.writer == stamp.writer
            and last.source == stamp.source
            and last.priority == stamp.priority
            and last.order < stamp.order
        )

    def _keep_if_recent(self, claim: Claim) -> None:
        stamp, claims = claim.stamp, self.claims
        by_writer = [at for at, kept in enumerate(claims) if kept.stamp.writer == stamp.writer]
        # The claim takes the place of its claimant's last or, at the limit, its writer's oldest.
        rivals = [at for at in by_writer if claims[at].stamp.source == stamp.source]
        if not rivals and len(by_writer) == MAX_SOURCES_PER_WRITER:
            rivals = by_writer
        if rivals:
            if claims[rivals[0]].stamp.order >= stamp.order:
                return
            del claims[rivals[0]]
        insort(claims, claim, key=lambda kept: kept.stamp.order)

    def _has_dissent(self, winner: Claim, strategy: Strategy) -> bool:
        if len(self.claims) == 1 and self.leader is None:
            return False
        rivals = self.standing()
        if strategy == schema_pb2.STRATEGY_EVOLVING:
            # A status is meant to change. Only two updates that missed each other conflict.
            rivals = [rival for rival in rivals if rival.stamp.is_update and winner.stamp.is_update]
        return any(not agree(rival.value, winner.value) for rival in rivals)
