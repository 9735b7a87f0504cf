"""Codes and tokens, as the SDK's handlers ask for them.

A token is a sealed reference to an approval, so none is stored. A code and a refresh token each
work once. A second use means that two parties hold it, and there is no telling which is the host,
so it ends all the approval's tokens.
"""

import secrets
import time
from typing import Any

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    RefreshToken,
    TokenError,
)
from mcp.shared.auth import OAuthToken

from neotoma import Key
from neotoma._mcp.oauth.approvals import Approval, Approvals
from neotoma._mcp.oauth.seals import Seals

_CODE_SECONDS = 300
_ACCESS_SECONDS = 3600
_REFRESH_SECONDS = 90 * 24 * 3600
_ENDED = "The approval has ended. Ask for a new one."


class _Code(AuthorizationCode):
    name: str
    serial: str
    is_used: bool = False


class _Refresh(RefreshToken):
    claims: dict[str, Any]


class Tokens:
    def __init__(self, seals: Seals, approvals: Approvals) -> None:
        self._seals = seals
        self._approvals = approvals
        self._codes: dict[str, _Code] = {}

    def new_code(self, approval: Approval, asked: AuthorizationParams) -> str:
        now, text = time.time(), secrets.token_urlsafe(32)
        self._codes = {each.code: each for each in self._codes.values() if each.expires_at > now}
        self._codes[text] = _Code(
            **asked.model_dump(exclude={"state"}),
            code=text,
            expires_at=now + _CODE_SECONDS,
            client_id=approval.client_id,
            name=approval.name,
            serial=approval.serial,
        )
        return text

    async def key_for(self, access_token: str) -> Key | None:
        approval = self._approval_in(self._seals.opened("access", access_token))
        return await self._approvals.key_of(approval) if approval else None

    async def load_authorization_code(self, _client: object, text: str) -> _Code | None:
        return self._codes.get(text)

    async def exchange_authorization_code(self, _client: object, code: _Code) -> OAuthToken:
        """The SDK has checked the client, the expiry, the redirect URI and the PKCE verifier."""
        if code.is_used:
            self._approvals.end_tokens(code.name, code.serial)
            raise TokenError("invalid_grant", f"The code was used before. {_ENDED}")
        code.is_used = True
        approval = await self._standing({"sub": code.name, "serial": code.serial})
        return self._issued(approval, code.scopes)

    async def load_refresh_token(self, _client: object, text: str) -> _Refresh | None:
        claims = self._seals.opened("refresh", text)
        if claims is None or (approval := self._approval_in(claims)) is None:
            return None
        scopes = claims["scopes"]
        return _Refresh(token=text, client_id=approval.client_id, scopes=scopes, claims=claims)

    async def exchange_refresh_token(
        self, _client: object, token: _Refresh, _scopes: list[str]
    ) -> OAuthToken:
        approval = await self._standing(token.claims)
        # Nothing is awaited from reading the count to saving it, so only one of a race wins.
        if token.claims["refreshes"] != approval.refreshes:
            self._approvals.end_tokens(approval.name, approval.serial)
            raise TokenError("invalid_grant", f"The refresh token was used before. {_ENDED}")
        approval.refreshes += 1
        self._approvals.save(approval)
        return self._issued(approval, token.scopes)

    async def load_access_token(self, text: str) -> AccessToken | None:
        """Only so that a host can revoke it."""
        claims = self._seals.opened("access", text)
        if (approval := self._approval_in(claims)) is None:
            return None
        return AccessToken(token=text, client_id=approval.client_id, scopes=[], claims=claims)

    async def revoke_token(self, token: AccessToken | _Refresh) -> None:
        assert token.claims is not None
        self._approvals.end_tokens(token.claims["sub"], token.claims["serial"])

    def _approval_in(self, claims: dict[str, Any] | None) -> Approval | None:
        if claims is None or (approval := self._approvals.named(claims["sub"])) is None:
            return None
        return approval if approval.serial == claims["serial"] else None

    async def _standing(self, claims: dict[str, Any]) -> Approval:
        """Read again once the server has answered, since it may have changed meanwhile."""
        before = self._approval_in(claims)
        if before and await self._approvals.key_of(before) and (now := self._approval_in(claims)):
            return now
        raise TokenError("invalid_grant", _ENDED)

    def _issued(self, approval: Approval, scopes: list[str]) -> OAuthToken:
        claims = {"sub": approval.name, "serial": approval.serial, "refreshes": approval.refreshes}
        refreshing = claims | {"scopes": scopes}
        return OAuthToken(
            access_token=self._seals.sealed("access", claims, _ACCESS_SECONDS),
            expires_in=_ACCESS_SECONDS,
            refresh_token=self._seals.sealed("refresh", refreshing, _REFRESH_SECONDS),
        )
