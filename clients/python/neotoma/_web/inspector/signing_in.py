"""One-time links, and the browsers that have used them. Both end with the process."""

import secrets
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

_SECRET_BYTES = 24


class SignIn:
    def __init__(self, url: str, show_link: Callable[[str], None]) -> None:
        self._url = url
        self._show_link = show_link
        # Browsers keep cookies by host alone, and two inspectors may share one.
        self._cookie = f"neotoma_{url.rpartition(':')[2]}"
        self._code = secrets.token_urlsafe(_SECRET_BYTES)
        self._sessions: set[str] = set()

    def offer_link(self) -> None:
        self._show_link(f"{self._url}/sign-in?code={self._code}")

    def admit(self, request: Request, response: Response) -> bool:
        """Spend the link that the request came by, and offer another for the next browser."""
        code = request.query_params.get("code", "")
        if not secrets.compare_digest(code.encode(), self._code.encode()):
            return False
        self._code, session = (secrets.token_urlsafe(_SECRET_BYTES) for _ in range(2))
        self._sessions.add(session)
        # Lax, so that a link from elsewhere opens. No GET changes anything.
        is_secure = request.url.scheme == "https"
        response.set_cookie(self._cookie, session, secure=is_secure, httponly=True, samesite="lax")
        self.offer_link()
        return True

    def knows(self, request: Request) -> bool:
        return request.cookies.get(self._cookie) in self._sessions

    def forget(self, request: Request, response: Response) -> None:
        self._sessions.discard(request.cookies.get(self._cookie, ""))
        response.delete_cookie(self._cookie)
