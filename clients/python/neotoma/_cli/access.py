"""The instance, and who may do what in it: keys, policies, spaces and their audit trail."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neotoma._documents.results import as_document, assigned, counted
from neotoma._protocol.errors import invalid
from neotoma._terminal.agents import (
    Allow,
    Talk,
    chosen_grants,
    create_and_register,
    grants_in_words,
    key_file,
    new_key_file,
)
from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import EntityType, Limit, NewestFirst
from neotoma._terminal.output import print_rows, say, to_the_second
from neotoma._terminal.sections import Commands, Group, Section

if TYPE_CHECKING:
    from neotoma import Policy

Name = Annotated[str, typer.Argument(metavar="NAME", help="The agent, as provenance shows it.")]
MaxPriority = Annotated[
    int | None, typer.Option(metavar="N", help="A ceiling for the write grants given here.")
]
TokenLifetime = Annotated[
    int | None, typer.Option(metavar="SECONDS", help="The longest that its tokens may live.")
]
AllSpaces = Annotated[bool, typer.Option("--all-spaces", help="Register it in every space.")]

# Another column says these, or only `--json` has room for them.
_UNSHOWN_DETAILS = ("created_at", "entity_type", "former_keys")
_ENUM_PREFIXES = {"status": "KEY_STATUS_", "guest_mode": "GUEST_MODE_", "minimum_tier": "TIER_"}


def info(invocation: Invocation) -> None:
    """Show who the server is, and how far its log has come."""
    found = invocation.client.info()
    session = invocation.client.session
    invocation.report(
        found,
        f"Address     {session.address}",
        f"Instance    {found.instance_id}",
        f"Public key  {found.public_key.hex()}",
        f"Version     {found.server_version}",
        f"Space       {session.space}",
        f"Position    {'(needs a grant)' if found.position is None else found.position}",
    )


def health(invocation: Invocation) -> None:
    """Succeed if the server and its database answer. It needs no key."""
    invocation.client.check_health()
    invocation.report(
        {"serving": True}, f"The server at {invocation.client.session.address} is serving."
    )


def trust(invocation: Invocation) -> None:
    """Accept the instance that now answers at the address, in place of the one seen before."""
    instance_id = invocation.client.trust()
    address = invocation.client.session.address
    invocation.report(
        {"address": address, "instance_id": instance_id},
        f"Trusting instance {instance_id} at {address}.",
    )


def whoami(invocation: Invocation) -> None:
    """Show which agent this key is, and what it may do."""
    agent = invocation.client.whoami()
    invocation.report(
        agent,
        f"Name        {agent.name}",
        f"Public key  {agent.public_key.hex()}",
        f"Space       {invocation.client.session.space}{', and every other' * agent.all_spaces}",
        f"Grants      {grants_in_words(agent)}",
        f"Tokens      at most {agent.max_token_lifetime_seconds:,} s",
    )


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


def create(
    invocation: Invocation,
    name: Name,
    allow: Allow = None,
    talk: Talk = False,
    max_priority: MaxPriority = None,
    token_lifetime: TokenLifetime = None,
    all_spaces: AllSpaces = False,
    local: Annotated[
        bool, typer.Option("--local", help="Only make the file, and print its public key.")
    ] = False,
) -> None:
    """Make a key file for an agent, and register it with its grants."""
    if local:
        if allow or talk or all_spaces or (max_priority, token_lifetime) != (None, None):
            raise typer.BadParameter("--local registers nothing. Give grants to `key register`.")
        _print_public_key(invocation, name, *new_key_file(invocation, name))
        return
    agent, path = create_and_register(
        invocation,
        name,
        chosen_grants(allow, talk),
        max_priority=max_priority,
        all_spaces=all_spaces,
        max_token_lifetime_seconds=token_lifetime,
    )
    done = f"Created {path}, allowed to: {grants_in_words(agent)}."
    invocation.report(as_document(agent) | {"path": str(path)}, done, f"Use it with --as {name}.")


def register(
    invocation: Invocation,
    name: Name,
    public_key: Annotated[
        str | None,
        typer.Argument(metavar="[PUBLIC_KEY]", help="In hex. Default: that of NAME's key file."),
    ] = None,
    allow: Allow = None,
    talk: Talk = False,
    max_priority: MaxPriority = None,
    token_lifetime: TokenLifetime = None,
    all_spaces: AllSpaces = False,
) -> None:
    """Let in a key that exists already, here or on another machine."""
    agent = invocation.client.register_key(
        name,
        _stored_public_key(invocation, name)[0]
        if public_key is None
        else public_key_from(public_key),
        chosen_grants(allow, talk),
        max_priority=max_priority,
        all_spaces=all_spaces,
        max_token_lifetime_seconds=token_lifetime,
    )
    invocation.report(agent, f"Registered {name}, allowed to: {grants_in_words(agent)}.")


def public(invocation: Invocation, name: Name) -> None:
    """Print the public half of a key file."""
    _print_public_key(invocation, name, *_stored_public_key(invocation, name))


def list_keys(invocation: Invocation) -> None:
    """List the space's agents and their grants."""
    agents = invocation.client.keys()
    rows = (
        (each.name, each.status, "all" if each.all_spaces else "this", grants_in_words(each))
        for each in agents
    )
    invocation.print_listing(agents, ("Name", "Status", "Spaces", "Grants"), rows, "key")


def grant(
    invocation: Invocation,
    name: Name,
    allow: Allow = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="ACTION:TYPE", help="A grant to take away.")
    ] = None,
    talk: Talk = False,
    max_priority: MaxPriority = None,
    token_lifetime: TokenLifetime = None,
) -> None:
    """Change what an agent may do."""
    if not (allow or remove or talk) and token_lifetime is None:
        raise typer.BadParameter("Give --allow, --remove, --talk or --token-lifetime.")
    agent = invocation.client.update_grants(
        name,
        add=chosen_grants(allow, talk),
        remove=remove or (),
        max_priority=max_priority,
        max_token_lifetime_seconds=token_lifetime,
    )
    invocation.report(agent, f"{name} is allowed to: {grants_in_words(agent)}.")


def suspend(invocation: Invocation, name: Name) -> None:
    """Refuse an agent until it is resumed."""
    invocation.report(invocation.client.suspend_key(name), f"Suspended {name}.")


def resume(invocation: Invocation, name: Name) -> None:
    """Undo a suspension."""
    invocation.report(invocation.client.resume_key(name), f"Resumed {name}.")


def revoke(invocation: Invocation, name: Name) -> None:
    """Refuse an agent for good. What it wrote stands."""
    invocation.report(invocation.client.revoke_key(name), f"Revoked {name}.")


def rotate(
    invocation: Invocation,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Default: this key's agent.")
    ] = None,
    public_key: Annotated[
        str | None, typer.Option(metavar="HEX", help="A key made elsewhere. No file changes here.")
    ] = None,
) -> None:
    """Give an agent a new key. If it is interrupted, run it again."""
    client = invocation.client
    if public_key is not None:
        agent = client.rotate_key(name or client.whoami().name, public_key_from(public_key))
        invocation.report(agent, f"{agent.name} has its new key. The old one no longer works.")
        return
    rotation = client.rotate_key_file(name)
    done = f"The new key of {rotation.agent.name} is {rotation.path}. The old one no longer works."
    invocation.report(as_document(rotation.agent) | {"path": str(rotation.path)}, done)


def _stored_public_key(invocation: Invocation, name: str) -> tuple[bytes, Path]:
    from neotoma import Key

    with key_file(invocation, name) as path:
        return Key.load(path).public_key, path


def public_key_from(text: str, printed_by: str = "key public") -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:  # Not quoted, in case it is a private key.
        raise invalid(
            "", f"A public key is the 64 hex digits that `{printed_by}` prints."
        ) from None


def _print_public_key(invocation: Invocation, name: str, public_key: bytes, path: Path) -> None:
    invocation.report({"name": name, "public_key": public_key, "path": str(path)}, public_key.hex())


def set_policy(
    invocation: Invocation,
    entity_type: EntityType,
    guests: Annotated[
        str | None,
        typer.Option(metavar="MODE", help="closed, read_only, submit_only, read_own or open."),
    ] = None,
    writable: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="Guests may set only these. '*' means all."),
    ] = None,
    readable: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="Guests may see only these. '*' means all."),
    ] = None,
    minimum_tier: Annotated[
        str | None,
        typer.Option(metavar="TIER", help="signed, authenticated, claimed or anonymous."),
    ] = None,
    read_back_lifetime: Annotated[
        int | None, typer.Option(metavar="SECONDS", help="How long a guest's new token lives.")
    ] = None,
) -> None:
    """Change a type's policy. What is left out stays as it was."""
    policy = invocation.client.set_policy(
        entity_type,
        guests=guests,
        writable=writable,
        readable=readable,
        minimum_tier=minimum_tier,
        read_back_lifetime_seconds=read_back_lifetime,
    )
    if invocation.as_json:
        invocation.print_json(policy)
    else:
        print_policies([policy])


def list_policies(invocation: Invocation) -> None:
    """List the types that have a policy. The others are closed to guests."""
    policies = invocation.client.policies()
    if invocation.as_json:
        invocation.print_lines(policies)
    else:
        say(counted(print_policies(policies), "policy", "policies"))


def limits(
    invocation: Invocation,
    calls_per_minute: Annotated[
        int | None, typer.Option(metavar="N", help="All guests together.")
    ] = None,
    calls_per_minute_per_address: Annotated[
        int | None, typer.Option(metavar="N", help="Each IPv4 address or IPv6 /64.")
    ] = None,
    writes_per_minute: Annotated[
        int | None, typer.Option(metavar="N", help="Submissions and replies, all together.")
    ] = None,
    max_write_bytes: Annotated[
        int | None, typer.Option(metavar="N", help="One submission or reply.")
    ] = None,
    max_streams: Annotated[int | None, typer.Option(metavar="N", help="Open at once.")] = None,
) -> None:
    """Show or change what guests may take of each server."""
    changes = {
        "calls_per_minute": calls_per_minute,
        "calls_per_minute_per_address": calls_per_minute_per_address,
        "writes_per_minute": writes_per_minute,
        "max_write_bytes": max_write_bytes,
        "max_streams": max_streams,
    }
    if any(value is not None for value in changes.values()):
        current = invocation.client.set_guest_limits(**changes)
    else:
        current = invocation.client.guest_limits()
    if invocation.as_json:
        invocation.print_json(current)
        return
    rows = ((name.replace("_", " "), f"{value:,}") for name, value in as_document(current).items())
    print_rows(("Limit", "Value"), rows)


def revoke_read_back(
    invocation: Invocation, submission_id: Annotated[str, typer.Argument(metavar="SUBMISSION_ID")]
) -> None:
    """End a guest's access to its submission and thread, for good."""
    invocation.client.revoke_read_back(submission_id)
    invocation.report(
        {"submission_id": submission_id}, f"Revoked the read-back token of {submission_id}."
    )


def print_policies(policies: "Iterable[Policy]") -> int:
    rows = (
        (
            policy.type,
            policy.guests,
            ", ".join(policy.writable),
            ", ".join(policy.readable),
            policy.minimum_tier.lower(),
            f"{policy.read_back_lifetime_seconds:,} s",
        )
        for policy in policies
    )
    return print_rows(("Type", "Guests", "May set", "May see", "Minimum tier", "Read-back"), rows)


def create_space(
    invocation: Invocation, name: Annotated[str, typer.Argument(metavar="NAME")]
) -> None:
    """Add a space, with its own log, schemas, keys and policies."""
    invocation.client.create_space(name)
    invocation.report({"name": name}, f"Created the space {name}. Use it with --space {name}.")


def list_spaces(invocation: Invocation) -> None:
    """List the spaces in which this key is active."""
    for name in invocation.client.spaces():
        invocation.report({"name": name}, name)


def audit(invocation: Invocation, newest_first: NewestFirst = False, limit: Limit = None) -> None:
    """List every change to keys, grants, policies and other settings."""
    entries = islice(invocation.client.audit(newest_first=newest_first), limit)
    rows = (
        (
            to_the_second(entry.recorded_at),
            entry.actor,
            entry.change,
            entry.subject,
            _in_brief(entry.details),
        )
        for entry in entries
    )
    invocation.print_listing(
        entries, ("When", "By", "Change", "Subject", "Left as"), rows, "change"
    )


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


COMMANDS: Commands = {
    Section.ACCESS: {
        "info": info,
        "health": health,
        "trust": trust,
        "whoami": whoami,
        "token": token,
        "key": Group(
            "Let agents in, change what they may do, and shut them out.",
            {
                "create": create,
                "register": register,
                "public": public,
                "list": list_keys,
                "grant": grant,
                "suspend": suspend,
                "resume": resume,
                "revoke": revoke,
                "rotate": rotate,
            },
        ),
        "policy": Group(
            "Set what types demand of writers, and what guests may do.",
            {
                "set": set_policy,
                "list": list_policies,
                "limits": limits,
                "revoke-read-back": revoke_read_back,
            },
        ),
        "space": Group("Keep tenants apart.", {"create": create_space, "list": list_spaces}),
        "audit": audit,
    },
}
