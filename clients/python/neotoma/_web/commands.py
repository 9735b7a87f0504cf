"""`web`: the inspector and the HTTP API."""

from typing import Annotated

import typer

from neotoma._terminal.invocation import Invocation
from neotoma._terminal.options import AllowCleartext, TlsCert, TlsKey
from neotoma._terminal.output import say
from neotoma._terminal.sections import Commands, Section


def web(
    invocation: Invocation,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Port 0 picks a free one.")
    ] = "127.0.0.1:7412",
    hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="Another name to answer to."),
    ] = None,
    origins: Annotated[
        list[str] | None,
        typer.Option("--allow-origin", metavar="URL", help="A site whose pages may call the API."),
    ] = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    allow_cleartext: AllowCleartext = False,
    api_only: Annotated[bool, typer.Option("--api-only", help="Leave the inspector out.")] = False,
) -> None:
    """Serve the inspector and the HTTP API.

    The inspector acts as this key. Callers of the API bring their own tokens.
    """
    from neotoma._listening import Listener
    from neotoma._web.gateway import Gateway
    from neotoma._web.server import WebServer

    def show_link(link: str) -> None:
        invocation.report(
            {"url": listener.url, "sign_in": link},
            f"To sign a browser in, open this link. It works once.  {link}",
        )

    listener = Listener.open(listen, tls_cert, tls_key, allow_cleartext)
    invocation.enter_context(listener.socket)
    gateway = invocation.connect(Gateway)
    server = WebServer(
        gateway, listener, hosts or (), origins or (), None if api_only else show_link
    )
    if not invocation.as_json:
        say(f"The HTTP API is at {listener.url}, and described at {listener.url}/openapi.json")
    if server.sign_in:
        server.sign_in.offer_link()
    elif invocation.as_json:
        invocation.print_json({"url": listener.url, "sign_in": None})
    server.run()


COMMANDS: Commands = {
    Section.READ: {"web": web},
}
