"""Who a host says it is: by registering (RFC 7591), or by the URL of a metadata document.

A stranger chooses that URL, and this process fetches it. So the name is resolved once, every
address must be public, and the connection goes to one of those very addresses: a name that answers
differently the second time gains nothing. No redirect is followed, and no proxy is used.
"""

import asyncio
import ipaddress
import json
import logging
import socket
import ssl
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.server.auth.provider import RegistrationError
from mcp.shared.auth import OAuthClientInformationFull
from pydantic import AnyHttpUrl, AnyUrl

from neotoma._documents.results import printable
from neotoma._mcp.oauth.seals import Seals
from neotoma._protocol.errors import excerpt

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_MAX_NAME_CHARACTERS = 80
_MAX_ID_CHARACTERS = 2000
_MAX_DOCUMENT_BYTES = 16 * 1024
_FETCH_SECONDS = 5
_MAX_FETCHES = 4
# A browser would act on these itself, rather than hand them to a program.
_BROWSER_SCHEMES = ("about", "blob", "data", "file", "filesystem", "ftp", "javascript", "vbscript")
# Outside it, and in 6to4 and Teredo, an IPv6 address may stand for any IPv4 one.
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")

log = logging.getLogger("neotoma")


class OAuthClient(OAuthClientInformationFull):
    @property
    def title(self) -> str:
        """Its own claim, which nothing checks."""
        return printable((self.client_name or "A host")[:_MAX_NAME_CHARACTERS])

    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        """Scopes decide nothing here. The owner chooses grants."""
        return (requested_scope or "").split()

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        """A program on the owner's machine listens on whichever port is free (RFC 8252)."""
        known = map(_without_port, self.redirect_uris or ())
        if redirect_uri and is_local(redirect_uri) and _without_port(redirect_uri) in known:
            return redirect_uri
        return super().validate_redirect_uri(redirect_uri)


class Clients:
    def __init__(self, seals: Seals) -> None:
        self._seals = seals
        self._fetches = asyncio.Semaphore(_MAX_FETCHES)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        """The SDK replies with this very record, so the ID and secret set here are the host's."""
        try:
            _check_redirects(client_info)
        except ValueError as error:
            raise RegistrationError("invalid_redirect_uri", str(error)) from None
        claims = {
            "jti": client_info.client_id,
            "name": (client_info.client_name or "")[:_MAX_NAME_CHARACTERS],
            "uris": list(map(str, client_info.redirect_uris or ())),
            "auth": client_info.token_endpoint_auth_method,
        }
        client_info.client_id = self._seals.sealed("client", claims)
        if len(client_info.client_id) > _MAX_ID_CHARACTERS:
            raise RegistrationError("invalid_redirect_uri", "Give fewer or shorter redirect URIs.")
        client_info.client_secret = self._secret_of(claims)

    async def get_client(self, client_id: str) -> OAuthClient | None:
        """Enough to check tokens by. A host's site that is down must not end its approval."""
        if is_document(client_id):
            return OAuthClient(client_id=client_id, token_endpoint_auth_method="none")
        if (claims := self._seals.opened("client", client_id)) is None:
            return None
        return OAuthClient(
            client_id=client_id,
            client_secret=self._secret_of(claims),
            client_name=claims["name"],
            redirect_uris=claims["uris"],
            token_endpoint_auth_method=claims["auth"],
        )

    async def described(self, client_id: str) -> OAuthClient | None:
        """With its name and redirect URIs, for a request for approval."""
        if not is_document(client_id):
            return await self.get_client(client_id)
        try:
            async with asyncio.timeout(_FETCH_SECONDS), self._fetches:
                return _client_in(json.loads(await _fetched(client_id)), client_id)
        except (OSError, ValueError, RecursionError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            # Only the owner is told why, or a stranger could learn what names resolve to here.
            cause = excerpt(str(error) or type(error).__name__, 200)
            log.warning("The client document %s is refused: %s", excerpt(client_id, 200), cause)
            return None

    def _secret_of(self, claims: dict[str, Any]) -> str | None:
        if claims["auth"] == "none":
            return None
        return self._seals.secret(f"secret of {claims['jti']}").hex()


def is_document(client_id: str) -> bool:
    return client_id.startswith("https://") and len(client_id) <= _MAX_ID_CHARACTERS


def is_local(uri: AnyUrl) -> bool:
    return uri.scheme == "http" and uri.host in _LOOPBACK_NAMES


def origin_of(text: str) -> str | None:
    """As a browser spells it. None unless OAuth may be served there: by https, or on loopback."""
    try:
        url = AnyHttpUrl(text)
    except ValueError:
        return None
    is_plain = url.path in ("/", "/mcp") and not (url.query or url.fragment or url.username)
    if not is_plain or not (url.scheme == "https" or is_local(url)):
        return None
    return f"{url.scheme}://{urlsplit(str(url)).netloc}"


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address) and (
        address not in _GLOBAL_UNICAST or address.sixtofour or address.teredo
    ):
        return False
    return address.is_global and not address.is_multicast


def _without_port(uri: AnyUrl) -> tuple[str | None, ...]:
    return uri.scheme, uri.username, uri.password, uri.host, uri.path, uri.query, uri.fragment


def _check_redirects(client: OAuthClientInformationFull) -> None:
    if not client.redirect_uris:
        raise ValueError("There is no redirect URI.")
    for uri in client.redirect_uris:
        is_in_clear = uri.scheme == "http" and not is_local(uri)
        has_extras = uri.fragment is not None or uri.username or uri.password
        if is_in_clear or has_extras or uri.scheme in _BROWSER_SCHEMES:
            raise ValueError(
                "A redirect URI is https, http on loopback, or a program's own scheme, "
                "and has no fragment or user."
            )


def _client_in(document: object, url: str) -> OAuthClient:
    if not isinstance(document, dict) or document.get("client_id") != url:
        raise ValueError("Its client_id is not its own address.")
    # ChatGPT prefers private_key_jwt, and lists "none" among the others.
    methods = document.get("token_endpoint_auth_methods_supported")
    if not isinstance(methods, list):
        methods = [document.get("token_endpoint_auth_method", "none")]
    if "none" not in methods:
        raise ValueError('It does not offer the authentication method "none".')
    client = OAuthClient(
        client_id=url,
        client_name=document.get("client_name"),
        redirect_uris=document.get("redirect_uris"),
    )
    _check_redirects(client)
    return client


async def _fetched(text: str) -> bytes:
    url, parts = httpx2.URL(text), urlsplit(text)
    if "#" in text or url.userinfo or not parts.path.strip("/") or ".." in parts.path.split("/"):
        raise ValueError("Expected a URL with a plain path, and no fragment or user.")
    name = url.raw_host.decode()
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    addresses = [str(each[4][0]) for each in found]
    if not all(map(is_public, addresses)):
        raise ValueError("Its address is not public.")
    headers = {"Host": url.netloc.decode(), "Accept-Encoding": "identity"}
    pinned = url.copy_with(host=addresses[0])
    async with (
        httpx2.AsyncClient(verify=ssl.create_default_context(), trust_env=False) as http,
        # The certificate is checked against the name.
        http.stream("GET", pinned, headers=headers, extensions={"sni_hostname": name}) as response,
    ):
        if response.status_code != 200:
            raise ValueError(f"It answered with the status {response.status_code}.")
        content = b""
        async for chunk in response.aiter_raw():
            if len(content := content + chunk) > _MAX_DOCUMENT_BYTES:
                raise ValueError(f"It is over {_MAX_DOCUMENT_BYTES:,} bytes.")
        return content
