"""Keeping a reply small. What does not fit is on the next page, or is marked as cut.

Sizes are in bytes of JSON, which follow the cost in tokens better than characters do.
"""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from neotoma._cli.text import jsonable
from neotoma.async_client import AsyncListing
from neotoma.errors import invalid

T = TypeVar("T")
Document = dict[str, Any]

# For a reply's items. Page tokens and the like come on top.
PAGE_BYTES = 16_000
MAX_ITEMS = 100
DEFAULT_ITEMS = 20
_PART_BYTES = 500
_MARK_BYTES = 40


def encoded(value: object) -> str:
    return json.dumps(value, default=jsonable, ensure_ascii=False, separators=(",", ":"))


def size_of(value: object) -> int:
    return len(encoded(value).encode(errors="replace"))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else encoded(value)


def start_of(text: str, max_bytes: int) -> str:
    start = text[:max_bytes]
    while start and (size := size_of(start)) > max_bytes:
        start = start[: len(start) * max_bytes // size]
    return start


def cut(value: Any, max_bytes: int = _PART_BYTES) -> Any:
    """The value, or else the start of its text and a mark."""
    if size_of(value) <= max_bytes:
        return value
    text = as_text(value)
    start = start_of(text, max(0, max_bytes - _MARK_BYTES))
    return f"{start}…[cut: {len(text) - len(start)} more characters]"


def present(**parts: Any) -> Document:
    """Without the parts that are empty, false or zero."""
    return {name: part for name, part in parts.items() if part}


def brief(**parts: Any) -> Document:
    return {name: cut(part) for name, part in present(**parts).items()}


def leading(items: Iterable[T], max_bytes: int = PAGE_BYTES) -> list[T]:
    """As many as fit, and at least one."""
    taken: list[T] = []
    for item in items:
        max_bytes -= size_of(item) + 1
        if taken and max_bytes < 0:
            break
        taken.append(item)
    return taken


def leading_entries(entries: Mapping[str, Any], max_bytes: int) -> Document:
    taken = dict(leading(entries.items(), max_bytes))
    left = len(entries) - len(taken)
    return taken | present(**{"…": left and f"[cut: {left} more]"})


async def paged(
    fetch: Callable[[int], Awaitable[AsyncListing[T]]],
    describe: Callable[[T], Document],
    limit: int,
) -> tuple[Document, AsyncListing[T]]:
    """A page of the server's. If it is too large, a shorter one is fetched, for its token."""
    while True:
        listing = await fetch(limit)
        items = leading(map(describe, listing.first_page))
        if len(items) == len(listing.first_page):
            return {"items": items, **present(next=listing.next_page_token)}, listing
        limit = len(items)


def sliced(items: Sequence[Any], page: str, limit: int = MAX_ITEMS) -> Document:
    """A page of a list that is at hand."""
    start = offset_in(page)
    taken = leading(items[start : start + limit])
    end = start + len(taken)
    return {"items": taken, **present(next=end < len(items) and str(end))}


def offset_in(page: str) -> int:
    if page and not (page.isascii() and page.isdigit() and len(page) < 10):
        raise invalid("page", "It is not a page of this call.", "INVALID_PAGE_TOKEN")
    return int(page or 0)
