"""What `import` does with an archive."""

import io
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from neotoma._cli.invocation import Invocation
from neotoma._cli.progress import staged_bar
from neotoma._cli.text import counted, say

if TYPE_CHECKING:
    from neotoma.proofs.archives import Archive

Merge = Annotated[
    bool, typer.Option("--merge", help="Add an archive to a space that is not empty.")
]
PublicKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="Take an archive only if this instance made it.")
]


def opened(invocation: Invocation, file: Path) -> io.BufferedReader:
    """A file, or - for standard input, whose first bytes can be looked at."""
    if str(file) != "-":
        return invocation.enter_context(file.open("rb"))
    piped = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    return invocation.enter_context(piped)


def import_archive(
    invocation: Invocation, content: IO[bytes], merge: bool, public_key: str | None, dry_run: bool
) -> None:
    with staged_bar(invocation, "Importing") as on_progress:
        imported = invocation.client.import_archive(
            content, merge=merge, public_key=public_key, dry_run=dry_run, on_progress=on_progress
        )
    if invocation.as_json:
        invocation.print_json(imported)
        return
    say(f"The archive is sound: {described(imported.archive)}.")
    if dry_run:
        say("Nothing was stored.")
        return
    added = counted(imported.observations_added, "observation")
    say(f"Added {added}, and stored {counted(imported.sources_stored, 'source')}.")
    if imported.sources_skipped:
        say(f"Skipped {counted(imported.sources_skipped, 'source')}, erased here.")


def described(archive: "Archive") -> str:
    signed = archive.checkpoint
    erasures = f" ({counted(archive.erasures, 'erasure')})" if archive.erasures else ""
    return (
        f"{counted(signed.position, 'observation')}{erasures} and "
        f"{counted(archive.sources, 'source')} of space {signed.space} "
        f"on instance {signed.instance_id}"
    )
