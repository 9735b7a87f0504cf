"""Following a list's page tokens."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from neotoma.operations.exchange import exchange
from neotoma.operations.steps import Method, Operation, Page, Response
from neotoma.session import Session
from neotoma.values import checked_integer, checked_text

T = TypeVar("T")


def checked_page_size(page_size: object) -> int:
    return checked_integer(page_size, "page_size", 0, 2**31 - 1)


def with_token(request: Any, page_token: str) -> Any:
    """A copy, since a listing may be iterated more than once."""
    paged = type(request)(page_token=checked_text(page_token, "page_token"))
    paged.MergeFrom(request)
    return paged


def pages(
    session: Session,
    method: Method[Response],
    request: Any,
    items_of: Callable[[Response], Iterable[T]],
    page_token: str = "",
) -> Operation[Page[T]]:
    response: Any = yield from exchange(session, method, with_token(request, page_token))
    token = response.next_page_token
    fetch_next = partial(pages, session, method, request, items_of, token) if token else None
    return Page(list(items_of(response)), getattr(response, "cursor", ""), fetch_next, token)


def find(listing: Operation[Page[T]], matches: Callable[[T], bool]) -> Operation[T | None]:
    """The first item that matches, on whichever page."""
    page = yield from listing
    while (found := next(filter(matches, page.items), None)) is None and page.fetch_next:
        page = yield from page.fetch_next()
    return found
