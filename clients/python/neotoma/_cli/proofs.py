"""Proofs of what the log holds, and the files that take it away: evidence and exports."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from neotoma._documents.results import (
    assigned,
    counted,
    coverage_in_words,
    evidence_document,
    proof_document,
    shown,
    verification_document,
)
from neotoma._documents.values import position_or_time
from neotoma._protocol.errors import invalid
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import EntityId, KnownAt, ObservationId, Overwrite
from neotoma._terminal.output import archive_in_words, say, to_the_second
from neotoma._terminal.progress import staged_bar
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from neotoma import Checkpoint, Damage, Evidence, LogEntry, Verification


_KeptIn = Annotated[
    Path | None,
    typer.Option("--checkpoint-file", metavar="FILE", help="Default: one in the data folder."),
]

_Format = Literal["archive", "jsonl", "csv", "parquet"]
_FORMATS_BY_SUFFIX: dict[str, _Format] = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}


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


def prove(invocation: Invocation, observation_id: ObservationId) -> None:
    """Check the proof that an observation is in the log."""
    proof = invocation.client.prove(observation_id)
    if invocation.as_json:
        invocation.print_json(proof_document(proof))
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
        invocation.print_json(evidence_document(found))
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
    from neotoma import check_archive, check_evidence
    from neotoma._client.offline.part_files import ARCHIVE

    content = invocation.open_input(file)
    if not ARCHIVE.starts(content):
        found = check_evidence(content, public_key)
        if invocation.as_json:
            invocation.print_json(evidence_document(found))
        else:
            _explain(found)
        return
    with staged_bar(invocation, "Checking") as on_progress:
        archive = check_archive(content, public_key, on_progress=on_progress)
    invocation.report(archive, f"The archive is sound: {archive_in_words(archive)}.")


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
        invocation.print_json(verification_document(found))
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
    subject = entry.entity_id or entry.entity_type
    details = (
        f"{entry.kind} on {subject}" if subject else entry.kind,
        entry.reverted_by and "(reverted)",
        entry.covers and coverage_in_words(entry.covers),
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
        f"{signed.position} at {to_the_second(signed.signed_at)}"
    )


def _kept(kept: "Checkpoint") -> str:
    when = to_the_second(kept.signed_at)
    return f"the checkpoint of {when} (position {kept.position})"


def export(
    invocation: Invocation,
    file: Annotated[str, typer.Argument(metavar="[FILE]", help="Default: standard output.")] = "-",
    format: Annotated[
        _Format | None,
        typer.Option(help="Default: archive, unless FILE is .csv, .jsonl or .parquet."),
    ] = None,
    entity_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="Not for an archive.")
    ] = None,
    links: Annotated[
        bool, typer.Option("--links", help="The entities' links, in place of their snapshots.")
    ] = False,
    known_at: KnownAt = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the space as an archive, or its snapshots or links as JSON Lines, CSV or Parquet."""
    format = format or _FORMATS_BY_SUFFIX.get(Path(file).suffix.lower(), "archive")
    is_piped = file == "-"
    for option, given in {"--type": entity_type, "--links": links, "--known-at": known_at}.items():
        if format == "archive" and given:
            advice = "Give --format jsonl, csv or parquet."
            raise invalid(option, f"An archive holds the whole space. {advice}")
    moment = position_or_time(known_at, "--known-at")
    # Text in a CSV file could hold terminal escapes.
    if is_piped and format != "jsonl" and (sys.stdout.isatty() or invocation.as_json):
        raise invalid("", "Name a FILE, or redirect the output and leave out --json.")
    client, to = invocation.client, sys.stdout.buffer if is_piped else file
    with staged_bar(invocation, "Exporting") as show:
        result: object
        if format == "archive":
            result = archive = client.export_archive(to, overwrite=overwrite, on_progress=show)
            summary = archive_in_words(archive)
        elif links:
            result = linked = client.export_links(
                to, format, entity_type, known_at=moment, overwrite=overwrite, on_progress=show
            )
            summary = f"{counted(linked.links, 'link')}, as of position {linked.position:,},"
        else:
            result = plain = client.export_snapshots(
                to, format, entity_type, known_at=moment, overwrite=overwrite, on_progress=show
            )
            entities = counted(plain.entities, "entity", "entities")
            summary = f"{entities}, as of position {plain.position:,},"
    for note in getattr(result, "notes", ()):
        invocation.announce(f"Note: {note}")
    if not is_piped:
        invocation.report(result, f"Wrote {summary} to {file}")


COMMANDS: Commands = {
    Section.PROOFS: {
        "checkpoint": checkpoint,
        "prove": prove,
        "evidence": evidence,
        "check": check,
        "verify": verify,
        "export": export,
    },
}
