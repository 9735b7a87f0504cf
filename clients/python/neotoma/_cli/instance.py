"""`info`, `health` and `trust`."""

from neotoma._cli.invocation import Invocation
from neotoma._cli.text import say


def info(invocation: Invocation) -> None:
    """Show who the server is, and how far its log has come."""
    found = invocation.client.info()
    if invocation.as_json:
        invocation.print_json(found)
        return
    session = invocation.client.session
    say(f"Address     {session.address}")
    say(f"Instance    {found.instance_id}")
    say(f"Public key  {found.public_key.hex()}")
    say(f"Version     {found.server_version}")
    say(f"Space       {session.space}")
    say(f"Position    {'(needs a grant)' if found.position is None else found.position}")


def health(invocation: Invocation) -> None:
    """Succeed if the server and its database answer. It needs no key."""
    invocation.client.check_health()
    if invocation.as_json:
        invocation.print_json({"serving": True})
    else:
        say(f"The server at {invocation.client.session.address} is serving.")


def trust(invocation: Invocation) -> None:
    """Accept the instance that now answers at the address, in place of the one seen before."""
    instance_id = invocation.client.trust()
    address = invocation.client.session.address
    if invocation.as_json:
        invocation.print_json({"address": address, "instance_id": instance_id})
    else:
        say(f"Trusting instance {instance_id} at {address}.")
