"""`whoami`, `token`, `space` and `audit`."""

from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any

import typer

from neotoma._cli.invocation import Invocation, Limit
from neotoma._cli.keys import grants_in_words
from neotoma._cli.tables import print_rows
from neotoma._cli.text import assigned, counted, say, shown
from neotoma._cli.times import NewestFirst

# Another column says these, or only `--json` has room for them.
_UNSHOWN_DETAILS = ("created_at", "entity_type", "former_keys")
_ENUM_PREFIXES = {"status": "KEY_STATUS_", "guest_mode": "GUEST_MODE_", "minimum_tier": "TIER_"}


def whoami(invocation: Invocation) -> None:
    """Show which agent this key is, and what it may do."""
    agent = invocation.client.whoami()
    if invocation.as_json:
        invocation.print_json(agent)
        return
    say(f"Name        {agent.name}")
    say(f"Public key  {agent.public_key.hex()}")
    say(f"Space       {invocation.client.session.space}{', and every other' * agent.all_spaces}")
    say(f"Grants      {grants_in_words(agent)}")
    say(f"Tokens      at most {agent.max_token_lifetime_seconds:,} s")


def token(
    invocation: Invocation,
    lifetime: Annotated[
        int | None, typer.Option(metavar="SECONDS", help="Default: 1800, if the key may.")
    ] = None,
) -> None:
    """Print a bearer token, for grpcurl and curl."""
    bearer_token = invocation.client.token(lifetime)
    if invocation.as_json:
        import jwt

        expiry = jwt.decode(bearer_token, options={"verify_signature": False})["exp"]
        expires_at = datetime.fromtimestamp(expiry, UTC)
        invocation.print_json({"token": bearer_token, "expires_at": expires_at})
    else:
        say(bearer_token)


def create_space(
    invocation: Invocation, name: Annotated[str, typer.Argument(metavar="NAME")]
) -> None:
    """Add a space, with its own log, schemas, keys and policies."""
    invocation.client.create_space(name)
    if invocation.as_json:
        invocation.print_json({"name": name})
    else:
        say(f"Created the space {name}. Use it with --space {name}.")


def list_spaces(invocation: Invocation) -> None:
    """List the spaces in which this key is active."""
    for name in invocation.client.spaces():
        if invocation.as_json:
            invocation.print_json({"name": name})
        else:
            say(name)


def audit(invocation: Invocation, newest_first: NewestFirst = False, limit: Limit = None) -> None:
    """List every change to keys, grants, policies and other settings."""
    entries = islice(invocation.client.audit(newest_first=newest_first), limit)
    if invocation.as_json:
        invocation.print_lines(entries)
        return
    rows = (
        (
            shown(entry.recorded_at.replace(microsecond=0)),
            entry.actor,
            entry.change,
            entry.subject,
            _in_brief(entry.details),
        )
        for entry in entries
    )
    say(counted(print_rows(("When", "By", "Change", "Subject", "Left as"), rows), "change"))


def _in_brief(details: dict[str, Any]) -> str:
    """A setting in the words that the commands take."""
    brief = {name: value for name, value in details.items() if name not in _UNSHOWN_DETAILS}
    for name in brief.keys() & _ENUM_PREFIXES:
        brief[name] = brief[name].removeprefix(_ENUM_PREFIXES[name]).lower()
    if "grants" in brief:
        brief["grants"] = ",".join(map(_spelled, brief["grants"]))
    return assigned(brief)


def _spelled(grant: dict[str, Any]) -> str:
    ceiling = f" (priority up to {grant['max_priority']})" if "max_priority" in grant else ""
    return f"{grant['action'].removeprefix('ACTION_').lower()}:{grant['entity_type']}{ceiling}"
