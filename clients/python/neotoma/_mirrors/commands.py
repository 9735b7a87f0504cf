"""`mirror`: a folder of Markdown files, or a webhook, that follows a scope."""

from pathlib import Path
from typing import Annotated, Any

import typer

from neotoma._documents.results import counted
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import CursorFile, Entities, Kinds, Start, Types
from neotoma._terminal.sections import Commands, Section


def mirror(
    invocation: Invocation,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep a Markdown file per entity here.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="POST each event here, signed.")
    ] = None,
    types: Types = None,
    entities: Entities = None,
    kinds: Kinds = None,
    subscription: Annotated[
        str | None, typer.Option(metavar="NAME", help="The scope of this subscription.")
    ] = None,
    start: Start = None,
    cursor_file: CursorFile = None,
    once: Annotated[bool, typer.Option("--once", help="Catch up, then exit.")] = False,
    print_key: Annotated[
        bool, typer.Option("--print-key", help="Print the key that receivers verify with.")
    ] = False,
) -> None:
    """Keep a folder of Markdown, or a webhook, up to date."""
    if (folder is not None) + (url is not None) + print_key != 1:
        raise typer.BadParameter("Give one of --folder, --url and --print-key.")
    if folder is not None:
        if kinds or subscription or start or cursor_file:
            raise typer.BadParameter(
                "A folder shows the present, and keeps its own cursor. --kind, --subscription, "
                "--from and --cursor-file go with --url."
            )
        _to_folder(invocation, folder.expanduser(), types or [], entities or [], once)
    elif url is not None:
        scope = {"types": types, "entities": entities, "kinds": kinds, "subscription": subscription}
        _to_url(invocation, url, cursor_file, once, start=start, **scope)
    else:
        from neotoma._mirrors.webhook import verifying_key

        key = verifying_key(invocation.client.session.key)
        invocation.report({"public_key": key}, key)


def _to_folder(
    invocation: Invocation, root: Path, types: list[str], entities: list[str], once: bool
) -> None:
    from neotoma._mirrors.folder import FolderMirror

    with FolderMirror(invocation.client, root, types, entities) as folder:
        if not once:
            invocation.announce(f"Mirroring to {root}. Ctrl-C stops.")
        folder.run(once=once)
    files, written, removed = (
        len(folder.pages.entity_ids),
        folder.pages.written,
        folder.pages.removed,
    )
    invocation.report(
        {"files": files, "written": written, "removed": removed},
        f"{root} holds {counted(files, 'entity', 'entities')}: "
        f"{written:,} written, {removed:,} removed.",
    )


def _to_url(
    invocation: Invocation, url: str, cursor_file: Path | None, once: bool, **watch_options: Any
) -> None:
    from neotoma._mirrors.batches import watch_batches
    from neotoma._mirrors.webhook import Webhook, webhook_cursor_path

    client, delivered = invocation.client, 0
    client.info()  # The default cursor file goes by the instance's ID.
    webhook = Webhook(url, client.session.key)
    cursor_file = cursor_file or webhook_cursor_path(client.session, url)
    # One at a time, so that the cursor is saved after each.
    with watch_batches(
        client, max_events=1, once=once, cursor_file=cursor_file, **watch_options
    ) as batches:
        if not once:
            invocation.announce(f"Mirroring to {webhook.host}. Ctrl-C stops.")
        for [event], _ in batches:
            webhook.deliver(event, once=once)
            delivered += 1
    invocation.report({"delivered": delivered}, f"Delivered {counted(delivered, 'event')}.")


COMMANDS: Commands = {
    Section.SIGNALS: {"mirror": mirror},
}
