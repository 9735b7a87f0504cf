"""`checkpoint`, `prove`, `evidence`, `check` and `verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from neotoma._cli.archive_imports import described, opened
from neotoma._cli.entities import flattened
from neotoma._cli.exports import Overwrite
from neotoma._cli.invocation import EntityId, Invocation
from neotoma._cli.progress import staged_bar
from neotoma._cli.text import as_document, assigned, counted, say, shown

if TYPE_CHECKING:
    from neotoma.operations.history import LogEntry
    from neotoma.operations.verifying import Damage, Verification
    from neotoma.proofs.checkpoints import Checkpoint
    from neotoma.proofs.evidence import Evidence

_KeptIn = Annotated[
    Path | None,
    typer.Option("--checkpoint-file", metavar="FILE", help="Default: one in the data folder."),
]


def checkpoint(
    invocation: Invocation,
    file: _KeptIn = None,
    accept_new_history: Annotated[
        bool, typer.Option("--accept-new-history", help="After a restore: start from this log.")
    ] = False,
) -> None:
    """Check that the log has only grown since the last time, and remember it."""
    found = invocation.client.checkpoint(file, accept_new_history=accept_new_history)
    if invocation.as_json:
        invocation.print_json(found)
        return
    say(f"Instance {_signed(found.checkpoint)}.")
    say(f"Root {found.checkpoint.root_hash.hex()}")
    if found.previous is None:
        say("No checkpoint had been kept, so there was nothing to compare it with.")
    elif found.new_history:
        say(f"Accepted a log that does not extend {_kept(found.previous)}, which is set aside.")
    else:
        say(f"The log extends {_kept(found.previous)}.")
    say(f"Kept in {found.file}")


def prove(
    invocation: Invocation, observation_id: Annotated[str, typer.Argument(metavar="OBSERVATION_ID")]
) -> None:
    """Check the proof that an observation is in the log."""
    proof = invocation.client.prove(observation_id)
    if invocation.as_json:
        invocation.print_json(as_document(proof) | {"observation": _document(proof.observation)})
        return
    say(f"Proven: instance {_signed(proof.checkpoint)}, and it holds:")
    _say_entry(proof.observation, proof.checkpoint)


def evidence(
    invocation: Invocation,
    entity_id: EntityId,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")],
    field: Annotated[str | None, typer.Argument(metavar="[FIELD]")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the history of an entity or a field, with proofs, for an auditor."""
    found = invocation.client.evidence(entity_id, field, to=output, overwrite=overwrite)
    if invocation.as_json:
        invocation.print_json(_evidence_document(found))
        return
    say(f"Wrote {counted(len(found.observations), 'observation')} with proofs to {output}")
    key = invocation.client.info().public_key.hex()
    say(f"Anyone can check the file with: neotoma check FILE --public-key {key}")


def check(
    invocation: Invocation,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Or - for standard input.")],
    public_key: Annotated[
        str, typer.Option(metavar="KEY", help="The instance's, as `neotoma info` prints it.")
    ],
) -> None:
    """Check an evidence file or an archive, without a server."""
    from neotoma.proofs.archives import check_archive
    from neotoma.proofs.evidence import check_evidence
    from neotoma.proofs.part_files import ARCHIVE

    content = opened(invocation, file)
    if not ARCHIVE.starts(content):
        found = check_evidence(content, public_key)
        invocation.print_json(_evidence_document(found)) if invocation.as_json else _explain(found)
        return
    with staged_bar(invocation, "Checking") as on_progress:
        archive = check_archive(content, public_key, on_progress=on_progress)
    if invocation.as_json:
        invocation.print_json(archive)
    else:
        say(f"The archive is sound: {described(archive)}.")


def verify(
    invocation: Invocation,
    only: Annotated[
        Literal["server", "client"] | None, typer.Option(help="Run just one side's checks.")
    ] = None,
    file: _KeptIn = None,
) -> None:
    """Check every hash and signature, and that the state follows from the log."""
    from concurrent.futures import ThreadPoolExecutor
    from functools import partial

    client = invocation.client
    client.info()  # One handshake, and one error if there is no server.
    with staged_bar(invocation, "Verifying") as on_progress:
        run = partial(client.verify, checkpoint_file=file, on_progress=on_progress)
        if only:
            found = run(only=only)
        else:
            beside = ThreadPoolExecutor(1)
            by_server = beside.submit(run, only="server")
            beside.shutdown(wait=False)  # On a failure here, closing the client ends it.
            by_client = run(only="client")
            found = by_server.result().joined_with(by_client)
    if invocation.as_json:
        invocation.print_json({"sound": found.sound} | as_document(found))
    elif found.sound:
        _say_sound(found, only)
    else:
        for damage in found.damage:
            _say_damage(damage)
    if not found.sound:
        raise typer.Exit(1)


def _say_sound(found: "Verification", only: str | None) -> None:
    log = f"{counted(found.observations, 'observation')} and {counted(found.sources, 'source')}"
    say(f"Sound: {log} match their hashes, signatures and tree.")
    if only != "client":
        entities = counted(found.entities, "entity", "entities")
        say(f"The server's replay of the log gives the state that it serves: {entities}.")
    if found.extends:
        say(f"The log extends {_kept(found.extends)}.")
    elif only != "server":
        say("No checkpoint had been kept, so a rewritten log would not have shown. One is now.")


def _say_damage(damage: "Damage") -> None:
    places = {"position": damage.position, "source": damage.source_id, "entity": damage.entity_id}
    where = "".join(f" at {noun} {place}" for noun, place in places.items() if place)
    say(f"The {damage.found_by} found damage{where}: {damage.message}")
    if damage.entity_id and not damage.position:
        say("That is derived state, which `neotoma-server rebuild` mends.")


def _explain(found: "Evidence") -> None:
    subject = f"{found.field} of {found.entity_id}" if found.field else found.entity_id
    say(f"Proven: instance {_signed(found.checkpoint)}, and it holds:")
    for entry in found.observations:
        _say_entry(entry, found.checkpoint, found.field)
    say("The instance also states, over its signature but without proof:")
    say(f"  These are all the observations on {subject} that whoever asked may read.")
    for entry in found.observations:
        if entry.observation_id == found.winning_observation_id:
            say(f"  The claim at position {entry.position} wins.")
    if found.field and not found.winning_observation_id:
        say("  No claim wins.")
    say("Not proven: that what was observed is true, or that nothing has changed since.")


def _say_entry(entry: "LogEntry", signed: "Checkpoint", field: str | None = None) -> None:
    said = entry.provenance
    values = {name: value for name, value in entry.fields.items() if field in (None, name)}
    removed = {name: value for name, value in entry.removals.items() if field in (None, name)}
    details = (
        f"{entry.kind} on {entry.entity_id or entry.entity_type}",
        entry.link_kind,
        entry.other_entity_id,
        entry.target_observation_id,
        assigned(values),
        removed and f"removes {assigned(removed)}",
    )
    say(f"  Position {entry.position}: {'  '.join(each for each in details if each)}")
    origin = "this instance" if said.origin == signed.instance_id else f"instance {said.origin}"
    if said.tier == "SIGNED":
        say(f"    Signed by key {said.writer_key.hex()}, which {origin} knew as {said.writer}.")
    else:
        say(
            f"    Not signed by its writer: {origin} says it came from {said.writer} ({said.tier})."
        )
    source = f" from {said.source}" if said.source else ""
    say(f"    Observed {shown(said.observed_at)}{source}, as {entry.observation_id}.")


def _signed(signed: "Checkpoint") -> str:
    return (
        f"{signed.instance_id} signed the log of space {signed.space} up to position "
        f"{signed.position} at {shown(signed.signed_at.replace(microsecond=0))}"
    )


def _kept(kept: "Checkpoint") -> str:
    when = shown(kept.signed_at.replace(microsecond=0))
    return f"the checkpoint of {when} (position {kept.position})"


def _document(entry: "LogEntry") -> dict[str, object]:
    return {key: value for key, value in flattened(entry).items() if key != "retracted"}


def _evidence_document(found: "Evidence") -> dict[str, object]:
    return as_document(found) | {"observations": list(map(_document, found.observations))}
