"""Messages between agents."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._documents.results import as_document, counted
from neotoma._protocol.errors import invalid
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import Count, CursorFile, Start, Timeout
from neotoma._terminal.output import say, to_the_second
from neotoma._terminal.sections import Commands, Section

if TYPE_CHECKING:
    from neotoma import Message, Stream


Body = Annotated[str, typer.Argument(metavar="TEXT", help="Or - for standard input.")]
Follow = Annotated[bool, typer.Option("--follow", help="Go on to print each new message.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the next message, print it and end.")]


def send(
    invocation: Invocation,
    body: Body,
    to: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An agent, who joins the thread.")
    ] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="ID", help="Continue this conversation.")
    ] = None,
    about: Annotated[
        str | None, typer.Option(metavar="ID", help="Write in this entity's thread.")
    ] = None,
    reply_to: Annotated[str | None, typer.Option(metavar="ID", help="Answer this message.")] = None,
    subject: Annotated[str | None, typer.Option(metavar="TEXT", help="The thread's.")] = None,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Makes a retry safe.")
    ] = None,
) -> None:
    """Send a message to other agents."""
    sent = invocation.client.send(
        body_from(body),
        to=to or (),
        conversation=conversation,
        about=about,
        reply_to=reply_to,
        subject=subject,
        idempotency_key=idempotency_key,
    )
    if invocation.as_json:
        invocation.print_json(sent)
    else:
        verb = "Already sent" if sent.replayed else "Sent"
        say(f"{verb} {sent.message_id} in {sent.conversation_id}")


def thread(
    invocation: Invocation,
    entity_id: Annotated[
        str, typer.Argument(metavar="ID", help="A conversation, or what the thread is about.")
    ],
    follow: Follow = False,
    wait: Wait = False,
    start: Start = None,
    cursor_file: CursorFile = None,
    count: Count = None,
    timeout: Timeout = None,
) -> None:
    """Read a conversation, or the thread about an entity."""
    client = invocation.client
    is_conversation = entity_id.rpartition("_")[0] == "conversation"
    conversation, about = (entity_id, None) if is_conversation else (None, entity_id)
    listing = partial(client.messages, conversation=conversation, about=about)
    watching = partial(client.watch_messages, conversation=conversation, about=about)
    _read(invocation, listing, watching, follow, wait, start, cursor_file, count, timeout)


def inbox(
    invocation: Invocation,
    follow: Follow = False,
    wait: Wait = False,
    start: Start = None,
    cursor_file: CursorFile = None,
    count: Count = None,
    timeout: Timeout = None,
) -> None:
    """Read the messages that are addressed to you."""
    listing, watching = invocation.client.inbox, invocation.client.watch_inbox
    _read(invocation, listing, watching, follow, wait, start, cursor_file, count, timeout)


def body_from(argument: str) -> str:
    return sys.stdin.buffer.read().decode(errors="surrogateescape") if argument == "-" else argument


def _read(
    invocation: Invocation,
    listing: Callable[[], Iterable["Message"]],
    watching: Callable[..., "Stream[Message]"],
    follow: bool,
    wait: bool,
    start: str | None,
    cursor_file: Path | None,
    count: int | None,
    timeout: float | None,
) -> None:
    if wait and follow:
        raise typer.BadParameter("Give --wait or --follow, not both.")
    if not (wait or follow):
        if (start, cursor_file, timeout) != (None, None, None):
            raise invalid("", "--from, --cursor-file and --timeout need --wait or --follow.")
        total = 0
        for message in islice(listing(), count):
            print_message(invocation, message)
            total += 1
        if not invocation.as_json:
            say(counted(total, "message"))
        return
    if wait:
        count = 1 if count is None else count
        if start is None and cursor_file is None:
            start = "now"
    with watching(start=start, cursor_file=cursor_file, timeout=timeout) as messages:
        invocation.announce("Waiting. Ctrl-C stops.")
        for message in islice(messages, count):
            print_message(invocation, message, cursor=messages.cursor)


def print_message(invocation: Invocation, message: "Message", **further_keys: str) -> None:
    if invocation.as_json:
        invocation.print_json(as_document(message) | further_keys)
        return
    sender = invocation.attributed(message.sender, message.origin)
    heading = (
        to_the_second(message.sent_at),
        f"{sender} to {', '.join(message.to)}" if message.to else sender,
        message.message_id,
        message.reply_to and f"answers {message.reply_to}",
        "edited" if message.edited else "",
    )
    say("  ".join(filter(None, heading)))
    # Indented, so that a body cannot pass for another message's heading.
    for line in message.body.splitlines():
        say(f"    {line}")


COMMANDS: Commands = {
    Section.SIGNALS: {"send": send, "thread": thread, "inbox": inbox},
}
