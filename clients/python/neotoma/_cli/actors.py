"""The options that name the outside person whom a write is for."""

from typing import TYPE_CHECKING, Annotated

import typer

from neotoma.errors import excerpt, invalid

if TYPE_CHECKING:
    from neotoma.actors import ExternalActor

OnBehalfOf = Annotated[
    str | None, typer.Option(metavar="PROVIDER:ID", help="The outside person that this is for.")
]
ActorName = Annotated[str | None, typer.Option(metavar="NAME", help="That person's name.")]
ActorVerifiedBy = Annotated[
    str | None, typer.Option(metavar="METHOD", help="How you checked who that is, such as oauth.")
]


def external_actor(
    account: str | None, name: str | None, verified_by: str | None
) -> "ExternalActor | None":
    from neotoma.actors import ExternalActor

    if account is None:
        if name or verified_by:
            raise invalid("", "--actor-name and --actor-verified-by need --on-behalf-of.")
        return None
    provider, _, account_id = account.partition(":")
    if not (provider and account_id):
        raise invalid("--on-behalf-of", f"{excerpt(account)} is not PROVIDER:ID.")
    return ExternalActor(provider, account_id, name, verified_by)
