"""Verifying a space: by the server, which alone can replay it, and by this client."""

import math
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from neotoma.errors import NeotomaError, invalid
from neotoma.operations.archives import receive_archive
from neotoma.operations.exchange import exchange
from neotoma.operations.proofs import checkpoint_file, instance_key
from neotoma.operations.steps import Method, Operation, Receive, Work
from neotoma.proofs.archives import ArchiveCheck, Progress
from neotoma.proofs.checkpoints import Checkpoint
from neotoma.proofs.damage import Unsound
from neotoma.session import Session
from neotoma.transport import ended_early
from neotoma.v1 import proof_service_pb2 as service

Checker = Literal["server", "client"]

_VERIFY = Method("ProofService/Verify", service.VerifyResponse, streams=True)
_FINDINGS = ("DAMAGED", "LOG_ROLLED_BACK", "LOG_REWRITTEN")


@dataclass(frozen=True, slots=True)
class Damage:
    """The first fault that one side found. At most one of the last three says where."""

    found_by: Checker
    message: str
    position: int | None = None
    source_id: str | None = None
    entity_id: str | None = None


@dataclass(slots=True)
class Verification:
    damage: list[Damage] = field(default_factory=list)
    # How much was found sound. Only the server checks entities.
    observations: int = 0
    sources: int = 0
    entities: int = 0
    # The kept checkpoint that the log was found to extend.
    extends: Checkpoint | None = None

    @property
    def sound(self) -> bool:
        return not self.damage

    def joined_with(self, other: "Verification") -> "Verification":
        return Verification(
            self.damage + other.damage,
            max(self.observations, other.observations),
            max(self.sources, other.sources),
            max(self.entities, other.entities),
            self.extends or other.extends,
        )


def verify(
    session: Session,
    *,
    only: Checker | None = None,
    checkpoint_file: str | Path | None = None,
    on_progress: Progress | None = None,
) -> Operation[Verification]:
    """Have the server check its database, then check its whole log here. Damage is returned.

    A log that this client finds sound leaves its checkpoint in `checkpoint_file`.
    """
    if only not in (None, "server", "client"):
        raise invalid("only", 'Expected "server" or "client".')
    found = Verification()
    if only != "client":
        found = yield from _by_server(session, on_progress)
    if only != "server":
        found = found.joined_with((yield from _by_client(session, checkpoint_file, on_progress)))
    return found


def _by_server(session: Session, on_progress: Progress | None) -> Operation[Verification]:
    session.drop_token()  # The stream ends when its token does.
    step = yield from exchange(
        session, _VERIFY, service.VerifyRequest(space=session.space), math.inf
    )
    while not step.is_done:
        if on_progress:
            done = step.observations_checked + min(step.observations_replayed, step.size)
            on_progress("server", done, 2 * step.size)
        if (step := (yield Receive())) is None:
            raise ended_early(session.address)
    found = Verification([], step.observations_checked, step.sources_checked, step.entities_checked)
    if step.HasField("damage"):
        fault = step.damage
        where = fault.position or None, fault.source_id or None, fault.entity_id or None
        found.damage.append(Damage("server", fault.message, *where))
    return found


def _by_client(
    session: Session, file: str | Path | None, on_progress: Progress | None
) -> Operation[Verification]:
    key = yield from instance_key(session)
    keeper = checkpoint_file(session, key, file)
    yield Work(keeper.load)
    with ArchiveCheck(key, keeper.kept, on_progress) as check:
        try:
            archive = yield from receive_archive(session, check)
        except Unsound as fault:
            where = fault.position or None, fault.source_id or None
            return Verification([Damage("client", fault.cause, *where)])
        except NeotomaError as error:
            if error.reason not in _FINDINGS:
                raise
            return Verification([Damage("client", error.message)])
    yield Work(partial(keeper.save, check.start.checkpoint))
    return Verification([], archive.checkpoint.position, archive.sources, extends=keeper.kept)
