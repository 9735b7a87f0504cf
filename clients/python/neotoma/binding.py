"""Turns an operation into a method of both clients, with the right type on each."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import wraps
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from neotoma.operations.consuming import Consumer
from neotoma.operations.steps import Operation, Page
from neotoma.session import Session

if TYPE_CHECKING:
    from neotoma.async_client import AsyncListing, AsyncRunner, AsyncStream
    from neotoma.client import BlockingRunner, Listing, Stream

P = ParamSpec("P")
T = TypeVar("T")
Blocking = TypeVar("Blocking")
Awaited = TypeVar("Awaited")


class Call(Generic[P, Blocking, Awaited]):
    """A method that gives `Blocking` on a Client and, once awaited, `Awaited` on an AsyncClient."""

    def __init__(self, operation: Callable[..., Operation[Any]], runner_name: str) -> None:
        @wraps(operation)  # For help() and inspect.signature().
        def method(client: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(client, runner_name)(operation(client.session, *args, **kwargs))

        self._method = method

    @overload
    def __get__(self, client: BlockingRunner, owner: type) -> Callable[P, Blocking]: ...
    @overload
    def __get__(
        self, client: AsyncRunner, owner: type
    ) -> Callable[P, Coroutine[Any, Any, Awaited]]: ...
    def __get__(self, client: object, owner: type) -> Callable[..., Any]:
        return self._method if client is None else MethodType(self._method, client)


def single(operation: Callable[Concatenate[Session, P], Operation[T]]) -> Call[P, T, T]:
    return Call(operation, "_run")


def drained(operation: Callable[Concatenate[Session, P], Operation[T]]) -> Call[P, T, T]:
    """For an operation that reads a stream to its end, and gives one result."""
    return Call(operation, "_run_drained")


def paged(
    operation: Callable[Concatenate[Session, P], Operation[Page[T]]],
) -> Call[P, Listing[T], AsyncListing[T]]:
    return Call(operation, "_run_paged")


def streamed(
    operation: Callable[Concatenate[Session, P], Operation[Consumer[T]]],
) -> Call[P, Stream[T], AsyncStream[T]]:
    return Call(operation, "_run_streamed")
