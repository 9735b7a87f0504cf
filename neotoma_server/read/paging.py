"""Page sizes and page tokens.

A token says where to go on from, and is sealed together with its query, so that it can be neither
forged nor used with another. It grants nothing: each page is checked like the first.
"""

from collections.abc import Iterable
from hmac import compare_digest
from typing import Any, Generic, TypeVar

import msgspec
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message

from neotoma.v1 import error_pb2 as reasons
from neotoma_server.core.errors import Refusal
from neotoma_server.core.limits import DEFAULT_PAGE_SIZE, MAX_PAGE_BYTES, MAX_PAGE_SIZE
from neotoma_server.read.view import View

Place = TypeVar("Place")
Item = TypeVar("Item", bound=Message)

_CHECK_BYTES = 12


def page_size_of(requested: int) -> int:
    if requested < 0:
        raise Refusal(reasons.ERROR_REASON_INVALID_REQUEST, "page_size may not be negative.")
    return min(requested, MAX_PAGE_SIZE) or DEFAULT_PAGE_SIZE


class PageTokens(Generic[Place]):
    def __init__(self, place_type: type[Place], view: View, request: Message) -> None:
        self._place_type = place_type
        self._view = view
        self._request: Any = request

    def place(self) -> Place | None:
        """Where the request's token says to go on from; None on the first page."""
        if not self._request.page_token:
            return None
        try:
            token = bytes.fromhex(self._request.page_token)
            check, body = token[:_CHECK_BYTES], token[_CHECK_BYTES:]
            if compare_digest(check, self._check(body)):
                return msgspec.msgpack.decode(body, type=self._place_type)
        except ValueError:
            pass
        raise Refusal(
            reasons.ERROR_REASON_INVALID_PAGE_TOKEN,
            "The page token is damaged or belongs to another query. Repeat the query that gave "
            "it, or start again without one.",
        )

    def token(self, place: Place) -> str:
        body = msgspec.msgpack.encode(place)
        return (self._check(body) + body).hex()

    def _check(self, body: bytes) -> bytes:
        query = type(self._request)()
        query.CopyFrom(self._request)
        for name in ("space", "page_token", "page_size"):
            if name in query.DESCRIPTOR.fields_by_name:
                query.ClearField(name)
        preimage = f"{self._view.space} {query.DESCRIPTOR.name} ".encode()
        preimage += query.SerializeToString(deterministic=True)
        return self._view.instance.seal(preimage + body)[:_CHECK_BYTES]


def fill(
    target: "RepeatedCompositeFieldContainer[Item]",
    items: Iterable[tuple[Place, Item]],
    tokens: PageTokens[Place],
    size: int,
    budget_bytes: int = MAX_PAGE_BYTES,
) -> str:
    """Add items until the page is full, by count or by bytes. Returns the next page's token."""
    last: list[Place] = []
    for place, item in items:
        budget_bytes -= item.ByteSize()
        if last and (len(target) == size or budget_bytes < 0):
            return tokens.token(last[0])
        target.append(item)
        last = [place]
    return ""
