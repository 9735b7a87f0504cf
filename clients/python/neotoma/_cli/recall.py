"""`recall`."""

from typing import Annotated

import typer

from neotoma._documents.recall import local_now, text_and_since
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.sections import Commands, Section


def recall(
    invocation: Invocation,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]", help="Words, or a question.")
    ] = None,
    about: Annotated[list[str] | None, typer.Option(metavar="ID", help="This entity.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME|CURSOR", help="What has changed since then.")
    ] = None,
    max_tokens: Annotated[int, typer.Option(metavar="N", help="From 100 to 20,000.")] = 1500,
) -> None:
    """Say what to know of something, as text for a model.

    With no question it is a briefing: preferences, decisions, open work, waiting messages, and what
    has changed since this key's last one.
    """
    text, start = text_and_since(" ".join(words or ()), since, "--since")
    recalled = invocation.client.recall(
        text, about=about or (), since=start, max_tokens=max_tokens, now=local_now()
    )
    invocation.report(recalled, *recalled.text.split("\n"))


COMMANDS: Commands = {Section.READ: {"recall": recall}}
