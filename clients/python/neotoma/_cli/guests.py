"""`guest`: what a stranger can do. These commands use no key unless `--as` names one."""

import sys
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from neotoma._cli.access import print_policies
from neotoma._cli.conversations import Body, body_from, print_message
from neotoma._cli.entities import print_notes, print_snapshots
from neotoma._documents.conditions import Question
from neotoma._documents.fields import assigned_fields, external_actor
from neotoma._documents.results import (
    as_document,
    counted,
    guest_type_document,
    shown,
    snapshot_document,
    thread_document,
)
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import (
    ActorName,
    ActorVerifiedBy,
    Assignments,
    CursorFile,
    EntityId,
    EntityType,
    Limit,
    OnBehalfOf,
    Start,
    Timeout,
    Where,
)
from neotoma._terminal.output import print_rows, say, to_the_second
from neotoma._terminal.sections import Commands, Group, Section

if TYPE_CHECKING:
    from neotoma import Submission


Token = Annotated[
    str,
    typer.Option(
        "--token",
        metavar="TOKEN",
        envvar="NEOTOMA_READ_BACK_TOKEN",
        help="From `guest submit`. Other users can see a command line, but not the variable.",
    ),
]
IdempotencyKey = Annotated[
    str | None, typer.Option(metavar="K", help="Makes a retry safe. A secret of 16+ characters.")
]


def types(invocation: Invocation) -> None:
    """List the types that guests may submit or read."""
    found = invocation.guest.types()
    if invocation.as_json:
        invocation.print_lines(map(guest_type_document, found))
    else:
        say(counted(print_policies(each.policy for each in found), "type"))


def submit(
    invocation: Invocation,
    entity_type: EntityType,
    assignments: Assignments = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Yours. Nobody checks it.")
    ] = None,
    on_behalf_of: OnBehalfOf = None,
    actor_name: ActorName = None,
    actor_verified_by: ActorVerifiedBy = None,
    idempotency_key: IdempotencyKey = None,
    only_token: Annotated[
        bool, typer.Option("--only-token", help="Print the read-back token and nothing else.")
    ] = False,
) -> None:
    """Submit a new entity, and get a token to follow it."""

    submitted = invocation.guest.submit(
        entity_type,
        assigned_fields(assignments or (), invocation.guest.field_settings(entity_type)),
        name=name,
        on_behalf_of=external_actor(on_behalf_of, actor_name, actor_verified_by),
        idempotency_key=idempotency_key,
    )
    if invocation.as_json:
        invocation.print_json(submitted)
    elif only_token:
        say(submitted.read_back_token or "")
    else:
        verb = "Already submitted" if submitted.replayed else "Submitted"
        say(f"{verb} {submitted.submission_id}")
        if expires_at := submitted.read_back_expires_at:
            until = to_the_second(expires_at)
            say(f"Keep this token secret. It works until {until}:")
            say(f"  {submitted.read_back_token}")


def follow(invocation: Invocation, token: Token) -> None:
    """Show your submission as it is now, and the messages about it."""
    thread = invocation.guest.submission(token)
    if invocation.as_json:
        invocation.print_json(thread_document(thread))
        return
    _print_submission(thread.submission)
    for message in thread.messages:
        print_message(invocation, message)
    say(counted(len(thread.messages), "message"))


def watch(
    invocation: Invocation,
    token: Token,
    start: Start = None,
    cursor_file: CursorFile = None,
    count: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after N messages.")
    ] = None,
    timeout: Timeout = None,
) -> None:
    """Print your submission whenever it changes, and each message about it."""
    from neotoma import Submission

    with invocation.guest.watch_submission(
        token, start=start, cursor_file=cursor_file, timeout=timeout
    ) as news:
        invocation.announce("Watching. Ctrl-C stops.")
        message_count = 0
        for item in news:
            if not isinstance(item, Submission):
                print_message(invocation, item, kind="message", cursor=news.cursor)
                message_count += 1
            elif invocation.as_json:
                invocation.print_json(as_document(item) | {"kind": "submission"})
            else:
                _print_submission(item)
            if message_count == count:
                return


def reply(
    invocation: Invocation, body: Body, token: Token, idempotency_key: IdempotencyKey = None
) -> None:
    """Write in the thread about your submission."""
    replied = invocation.guest.reply(token, body_from(body), idempotency_key=idempotency_key)
    invocation.report(
        replied, f"{'Already sent' if replied.replayed else 'Sent'} {replied.message_id}"
    )


def get(invocation: Invocation, wanted: EntityId) -> None:
    """Show an entity of a type that guests may read."""
    snapshot = invocation.guest.get(
        **invocation.with_full_ids({"entity_id": wanted}, as_guest=True)
    )
    if invocation.as_json:
        invocation.print_json(snapshot_document(snapshot))
    else:
        _print_fields(snapshot.entity_id, snapshot.fields)


def list_entities(
    invocation: Invocation, entity_type: EntityType, where: Where = None, limit: Limit = None
) -> None:
    """List the entities of a type that guests may read."""

    guest = invocation.guest
    question = Question(where or (), guest.field_settings(entity_type) if where else {})
    listing = guest.list(entity_type, where=question.where, page_size=min(limit or 1000, 1000))
    found = print_snapshots(invocation, islice(listing, limit))
    print_notes(guest, entity_type, question, not found)


def _print_submission(submission: "Submission") -> None:
    _print_fields(submission.submission_id + ", deleted" * submission.deleted, submission.fields)


def _print_fields(title: str, fields: dict[str, object]) -> None:
    say(title)
    print_rows(("Field", "Value"), ((name, shown(value)) for name, value in fields.items()))
    sys.stdout.flush()


COMMANDS: Commands = {
    Section.ACCESS: {
        "guest": Group(
            "Submit and follow up without a registered key.",
            {
                "types": types,
                "submit": submit,
                "follow": follow,
                "watch": watch,
                "reply": reply,
                "get": get,
                "list": list_entities,
            },
        )
    },
}
