"""What one caller may do in one space."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from neotoma.v1 import access_service_pb2 as pb
from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Refusal
from neotoma_server.core.names import EVERYTHING

Action: TypeAlias = pb.Action.ValueType


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    public_key: bytes
    space: str
    types_by_action: Mapping[int, frozenset[str]]

    def may(self, action: Action, entity_type: str) -> bool:
        types = self.types_by_action.get(action, frozenset())
        return EVERYTHING in types or entity_type in types

    def may_read(self, entity_type: str) -> bool:
        return self.may(pb.ACTION_READ, entity_type)

    @property
    def is_admin(self) -> bool:
        return self.may(pb.ACTION_ADMIN, EVERYTHING)

    def may_use(self, entity_type: str) -> bool:
        """Whether it may do anything with the type, and so needs to see its schema."""
        return any({EVERYTHING, entity_type} & types for types in self.types_by_action.values())

    def readable_types(self) -> frozenset[str] | None:
        """None means all."""
        types = self.types_by_action.get(pb.ACTION_READ, frozenset())
        return None if EVERYTHING in types else types

    def require(self, action: Action, entity_type: str) -> None:
        if not self.may(action, entity_type):
            grant = f"{pb.Action.Name(action).removeprefix('ACTION_').lower()}:{entity_type}"
            raise Refusal(
                reasons.ERROR_REASON_NOT_GRANTED,
                f"The key {self.name} lacks the grant {grant} in the space {self.space}.",
            )
