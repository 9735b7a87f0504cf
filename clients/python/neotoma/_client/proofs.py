"""Checkpoints, proofs of inclusion and evidence. Each is checked here, whatever the server says."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from neotoma._client.connection import Session
from neotoma._client.history import LogEntry
from neotoma._client.offline.checkpoints import (
    Checkpoint,
    CheckpointFile,
    Unsound,
    checked_checkpoint,
    rewritten,
    rolled_back,
)
from neotoma._client.offline.evidence import Evidence, EvidenceCheck, proven_entries
from neotoma._client.offline.part_files import EVIDENCE, PartWriter
from neotoma._client.output_files import Destination
from neotoma._client.steps import Method, Operation, Receive, Work, exchange, handshake
from neotoma._client.values import checked_flag, checked_text
from neotoma._protocol.merkle import EMPTY_ROOT, is_consistent
from neotoma._protocol.signing import instance_id_of
from neotoma.v1 import proof_service_pb2 as service

_CHECKPOINT = Method("ProofService/GetCheckpoint", service.GetCheckpointResponse)
_PROVE = Method("ProofService/ProveObservation", service.ProveObservationResponse)
_EVIDENCE = Method("ProofService/GetEvidence", service.GetEvidenceResponse, streams=True)


@dataclass(frozen=True, slots=True)
class Continuity:
    checkpoint: Checkpoint
    # The one that had been kept, if any.
    previous: Checkpoint | None
    # The log does not extend `previous`, and the caller has accepted that.
    new_history: bool
    file: str


@dataclass(frozen=True, slots=True)
class Proof:
    checkpoint: Checkpoint
    observation: LogEntry
    # The inclusion proof of RFC 9162.
    path: list[bytes]


def checkpoint(
    session: Session, file: str | Path | None = None, *, accept_new_history: bool = False
) -> Operation[Continuity]:
    """Check that the log extends the checkpoint in `file`, and keep the new one there.

    Raises LOG_ROLLED_BACK or LOG_REWRITTEN if it does not, and leaves the file alone.
    """
    checked_flag(accept_new_history, "accept_new_history")
    key = yield from instance_key(session)
    keeper = checkpoint_file(session, key, file)
    yield Work(keeper.load)
    kept = keeper.kept
    size, root = (kept.position, kept.root_hash) if kept else (0, EMPTY_ROOT)
    request = service.GetCheckpointRequest(space=session.space, known_size=size)
    response = yield from exchange(session, _CHECKPOINT, request)
    now = of_this_space(session, checked_checkpoint(response.checkpoint, key))
    extends = is_consistent(size, root, now.position, now.root_hash, response.consistency_path[:])
    if kept and not extends and not accept_new_history:
        raise rolled_back(kept, now.position) if now.position < size else rewritten(kept)
    yield Work(partial(keeper.save, response.checkpoint, sets_aside=not extends))
    return Continuity(now, kept, not extends, str(keeper.path))


def prove(session: Session, observation_id: str) -> Operation[Proof]:
    """Check that an observation is in the log that the instance signs now."""
    request = service.ProveObservationRequest(
        space=session.space, observation_id=checked_text(observation_id, "observation_id")
    )
    key = yield from instance_key(session)
    response = yield from exchange(session, _PROVE, request)
    now = of_this_space(session, checked_checkpoint(response.checkpoint, key))
    entries = list(proven_entries(response.write, now))
    if [entry.observation_id for entry in entries] != [observation_id]:
        raise Unsound("The proof is for another observation.")
    return Proof(now, entries[0], response.write.inclusions[0].path[:])


def evidence(
    session: Session,
    entity_id: str,
    field: str | None = None,
    *,
    to: Destination,
    overwrite: bool = False,
) -> Operation[Evidence]:
    """Write what bears on an entity or a field, with proofs, for `check_evidence` to check."""
    request = service.GetEvidenceRequest(
        space=session.space,
        entity_id=checked_text(entity_id, "entity_id"),
        field=checked_text(field or "", "field"),
    )
    check = EvidenceCheck((yield from instance_key(session)))
    with PartWriter(EVIDENCE, to, overwrite) as writer:
        yield Work(writer.begin)
        response = yield from exchange(session, _EVIDENCE, request)
        while response is not None:
            yield Work(partial(check.add, [response.part]))
            yield Work(partial(writer.add, [response.part]))
            response = yield Receive(session.timeout_seconds)
        found = check.result()
        of_this_space(session, found.checkpoint)
        yield Work(writer.commit)
    return found


def instance_key(session: Session) -> Operation[bytes]:
    """The ID is pinned, and it fixes the key."""
    key = (yield from handshake(session)).public_key
    if instance_id_of(key) != session.instance_id:
        raise Unsound("The server's public key is not that of the instance it claims to be.")
    return key


def checkpoint_file(session: Session, key: bytes, file: str | Path | None) -> CheckpointFile:
    name = f"{quote(session.space, safe='')}.json"
    usual = session.data_dir / "checkpoints" / session.instance_id / name
    return CheckpointFile(Path(file).expanduser() if file else usual, key, session.space)


def of_this_space(session: Session, signed: Checkpoint) -> Checkpoint:
    if signed.space != session.space:
        raise Unsound("The server signed the log of another space.")
    return signed
