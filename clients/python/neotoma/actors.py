"""The outside person that an observation was written for."""

from dataclasses import dataclass
from typing import Self

from neotoma.errors import invalid
from neotoma.v1 import observation_pb2
from neotoma.values import checked_text


@dataclass(frozen=True, slots=True)
class ExternalActor:
    """The writer vouches for this. The server checks nothing about it."""

    provider: str
    id: str
    name: str | None = None
    # How the writer checked, such as "oauth".
    verified_by: str | None = None

    def __str__(self) -> str:
        account = f"{self.provider}:{self.id}"
        return f"{self.name} <{account}>" if self.name else account

    @classmethod
    def from_message(cls, message: observation_pb2.ExternalActor) -> Self:
        return cls(message.provider, message.id, message.name or None, message.verified_by or None)


def set_actor(target: observation_pb2.ExternalActor, actor: object) -> None:
    if not isinstance(actor, ExternalActor):
        raise invalid("on_behalf_of", "Expected a neotoma.ExternalActor.")
    target.SetInParent()
    target.provider = checked_text(actor.provider, "on_behalf_of.provider")
    target.id = checked_text(actor.id, "on_behalf_of.id")
    target.name = checked_text(actor.name or "", "on_behalf_of.name")
    target.verified_by = checked_text(actor.verified_by or "", "on_behalf_of.verified_by")
