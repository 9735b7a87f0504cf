"""The authorization server's endpoints: the SDK's handlers, and the checks that it leaves to us."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qs, urlsplit

from mcp.server.auth import routes as sdk
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.metadata import MetadataHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenErrorResponse, TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.provider import AuthorizationParams, AuthorizeError, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.transport_security import RequestBodyLimitMiddleware
from pydantic import AnyHttpUrl, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, request_response

from neotoma._mcp.oauth import page
from neotoma._mcp.oauth.approvals import Approvals
from neotoma._mcp.oauth.clients import Clients, OAuthClient
from neotoma._mcp.oauth.page import ApprovalPage
from neotoma._mcp.oauth.seals import Seals
from neotoma._mcp.oauth.tokens import Tokens

_MAX_BODY_BYTES = 64 * 1024


class OAuth:
    """`origin` is where hosts and browsers reach this process. No request's Host is believed."""

    def __init__(
        self, origin: str, path: str, approvals: Approvals, announce: Callable[[str, str], None]
    ) -> None:
        # Through the settings, the issuer gains no final slash. Hosts compare it as text.
        settings = AuthSettings.model_validate({"issuer_url": origin, "resource_server_url": None})
        self._issuer, self._resource = settings.issuer_url, AnyHttpUrl(origin + path)
        self._other_resource = f"This server gives tokens only for {self._resource}."
        self.url = str(self._resource)
        self.metadata_url = sdk.build_resource_metadata_url(self._resource)
        seals = Seals(approvals.folder, self.url)
        self._clients = Clients(seals)
        self.tokens = Tokens(seals, approvals)
        self.page = ApprovalPage(origin, seals, approvals, self.tokens, announce)

    def routes(self) -> list[Route]:
        # The SDK's type has every method of a provider, and each handler calls only a few.
        clients: Any = self._clients
        tokens: Any = self.tokens
        registration = ClientRegistrationOptions(enabled=True)
        metadata = sdk.build_metadata(
            self._issuer, None, registration, RevocationOptions(enabled=True)
        )
        metadata.client_id_metadata_document_supported = True
        metadata.authorization_response_iss_parameter_supported = True
        authenticator = ClientAuthenticator(clients)
        [resource] = sdk.create_protected_resource_routes(
            self._resource, [self._issuer], resource_name="Neotoma"
        )
        return [
            resource,
            Route("/.well-known/oauth-protected-resource", resource.endpoint, methods=["GET"]),
            _route(
                "/.well-known/oauth-authorization-server", MetadataHandler(metadata).handle, "GET"
            ),
            _route(
                sdk.REGISTRATION_PATH, RegistrationHandler(clients, registration).handle, "POST"
            ),
            _route(sdk.AUTHORIZATION_PATH, self._ask, "GET", "POST"),
            _route(page.PATH, self.page.handle, "GET", "POST"),
            _route(sdk.TOKEN_PATH, self._for_us(TokenHandler(tokens, authenticator)), "POST"),
            _route(sdk.REVOCATION_PATH, RevocationHandler(tokens, authenticator).handle, "POST"),
        ]

    async def get_client(self, client_id: str) -> OAuthClient | None:
        return await self._clients.described(client_id)

    async def authorize(self, client: OAuthClient, params: AuthorizationParams) -> str:
        if not self._is_us(params.resource):
            raise AuthorizeError("invalid_target", self._other_resource)
        if not params.code_challenge:
            raise AuthorizeError("invalid_request", "PKCE is required.")
        return self.page.url_for(client, params)

    async def _ask(self, request: Request) -> Response:
        """The SDK's refusals do not name their issuer, and hosts expect every answer to."""
        provider: Any = self
        response = await AuthorizationHandler(provider).handle(request)
        url = response.headers.get("location", "")
        if "error" in parse_qs(urlsplit(url).query):
            response.headers["location"] = construct_redirect_uri(url, iss=str(self._issuer))
        return response

    def _for_us(self, handler: TokenHandler) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            response: Response
            if all(map(self._is_us, (await request.form(max_files=0)).getlist("resource"))):
                response = await handler.handle(request)
            else:
                refusal = TokenErrorResponse(
                    error="invalid_target", error_description=self._other_resource
                )
                response = handler.response(refusal)
            return response

        return handle

    def _is_us(self, resource: object) -> bool:
        """Older hosts name no resource, and some name only the origin."""
        try:
            named = str(AnyHttpUrl(str(resource or self._resource))).removesuffix("/")
        except ValidationError:
            return False
        return named in (self.url, str(self._issuer))


def _route(path: str, handle: Callable[[Request], Awaitable[Response]], *methods: str) -> Route:
    limited = RequestBodyLimitMiddleware(request_response(handle), _MAX_BODY_BYTES)
    return Route(path, limited, methods=methods)
