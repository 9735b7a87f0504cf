"""The arguments and options that commands of several topics take."""

from pathlib import Path
from typing import Annotated

import typer

# What a command is about.
EntityId = Annotated[str, typer.Argument(metavar="ID")]
Types = Annotated[
    list[str] | None, typer.Option("--type", metavar="TYPE", help="Entities of this type.")
]
EntityType = Annotated[str, typer.Argument(metavar="TYPE")]
ObservationId = Annotated[str, typer.Argument(metavar="OBSERVATION_ID")]
FromId = Annotated[str, typer.Argument(metavar="FROM_ID")]
Entities = Annotated[list[str] | None, typer.Option("--entity", metavar="ID", help="This entity.")]
Kinds = Annotated[
    list[str] | None, typer.Option("--kind", metavar="KIND", help="Such as facts or merge.")
]

# Reading.
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after N.")]
NewestFirst = Annotated[bool, typer.Option("--newest-first", help="Reverse the order.")]
KnownAt = Annotated[
    str | None, typer.Option(metavar="POSITION|TIME", help="As this instance knew it then.")
]
ValidAt = Annotated[
    str | None, typer.Option(metavar="TIME", help="By what had been observed by then.")
]
OptionalType = Annotated[str | None, typer.Argument(metavar="[TYPE]", help="Default: all types.")]
Where = Annotated[
    list[str] | None,
    typer.Option(
        metavar="CONDITION",
        help="FIELD=TEXT, also with != < <= > >=; FIELD:=JSON; 'FIELD in (A, B)'; "
        "'FIELD contains TEXT'; 'FIELD exists'; 'FIELD missing'. Join them with and, or, not "
        "and brackets. All must hold.",
    ),
]

# Writing.
Assignments = Annotated[list[str] | None, typer.Argument(metavar="[FIELD=TEXT | FIELD:=JSON]...")]
SourceId = Annotated[str | None, typer.Option(metavar="ID", help="A stored source to cite.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the record.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check, but store nothing.")]
ObservedAt = Annotated[
    str | None, typer.Option(metavar="TIME", help="When it was true. Default: now.")
]
OnBehalfOf = Annotated[
    str | None, typer.Option(metavar="PROVIDER:ID", help="The outside person that this is for.")
]
ActorName = Annotated[str | None, typer.Option(metavar="NAME", help="That person's name.")]
ActorVerifiedBy = Annotated[
    str | None, typer.Option(metavar="METHOD", help="How you checked who that is, such as oauth.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace FILE.")]

# Following a stream.
Start = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="start|now|CURSOR", help="Where to begin, if no cursor is saved."
    ),
]
CursorFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Keep the cursor here, and resume from it.")
]
Count = Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after N.")]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Fail if nothing arrives for this long.")
]

# Serving HTTP.
TlsCert = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM chain.")
]
TlsKey = Annotated[Path | None, typer.Option(metavar="FILE", help="The chain's private key.")]
AllowCleartext = Annotated[
    bool, typer.Option("--allow-cleartext", help="Listen beyond loopback without TLS.")
]
