"""The four clients, and their calls: one line each, whether the client blocks or is awaited.

A line names an operation (see `neotoma._client`) and the shape of its result. `Call` makes that a
method, which gives the operation the client's session and has the client's runner perform it.
Type checkers learn the method's signature from `Call`'s parameters, and `help()` from the method.
"""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import cached_property
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_args, overload

from neotoma import _exports, _sql
from neotoma._client import (
    access,
    archives,
    conversations,
    documents,
    entities,
    erasure,
    events,
    graph,
    guests,
    leases,
    lineage,
    proofs,
    queries,
    revisions,
    transcripts,
    writes,
)

# Within the class, a call of the same name would hide each of these.
from neotoma._client import history as history_topic
from neotoma._client import peers as peers_topic
from neotoma._client import recall as recall_topic
from neotoma._client import reverts as reverts_topic
from neotoma._client import schemas as schemas_topic
from neotoma._client import sources as sources_topic
from neotoma._client import spaces as spaces_topic
from neotoma._client.connection import Endpoint, Session
from neotoma._client.consumers import Consumer
from neotoma._client.entities import Snapshot
from neotoma._client.filters import Condition
from neotoma._client.leases import DEFAULT_SECONDS, AsyncLease, Lease
from neotoma._client.runners import (
    AsyncListing,
    AsyncRunner,
    AsyncStream,
    BlockingRunner,
    Listing,
    Stream,
)
from neotoma._client.steps import Operation, Page
from neotoma._client.work import OnOutcome, Result, Worker, work_async, work_blocking

P = ParamSpec("P")
T = TypeVar("T")
Blocking = TypeVar("Blocking")
Awaited = TypeVar("Awaited")


class Call(Generic[P, Blocking, Awaited]):
    """A method that gives `Blocking` on a Client and, once awaited, `Awaited` on an AsyncClient."""

    def __init__(
        self,
        operation: Callable[..., Operation[Any]],
        runner_name: str,
        containers: tuple[Any, Any] | None = None,
    ) -> None:
        """`containers` are the generic classes in which the two clients give a call's items."""
        self._operation = operation
        self._runner_name = runner_name
        self._containers = containers
        self._name = operation.__name__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, client: None, owner: type) -> Callable[..., Any]: ...
    @overload
    def __get__(self, client: BlockingRunner, owner: type) -> Callable[P, Blocking]: ...
    @overload
    def __get__(
        self, client: AsyncRunner, owner: type
    ) -> Callable[P, Coroutine[Any, Any, Awaited]]: ...
    def __get__(self, client: object, owner: type) -> Callable[..., Any]:
        method = self._awaited if issubclass(owner, AsyncRunner) else self._blocking
        return method if client is None else MethodType(method, client)

    @cached_property
    def _blocking(self) -> Callable[..., Any]:
        return self._method(is_awaited=False)

    @cached_property
    def _awaited(self) -> Callable[..., Any]:
        return self._method(is_awaited=True)

    def _method(self, is_awaited: bool) -> Callable[..., Any]:
        operation, runner_name = self._operation, self._runner_name

        def method(client: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(client, runner_name)(operation(client.session, *args, **kwargs))

        signature = self._signature(is_awaited)
        method.__name__ = method.__qualname__ = self._name
        method.__doc__ = operation.__doc__
        method.__annotations__ = {
            name: parameter.annotation
            for name, parameter in signature.parameters.items()
            if name != "self"
        } | {"return": signature.return_annotation}
        vars(method)["__signature__"] = signature
        return method

    def _signature(self, is_awaited: bool) -> inspect.Signature:
        """The operation's, with `self` for the session, and with what the caller gets back."""
        declared = inspect.signature(self._operation, eval_str=True)
        session, *parameters = declared.parameters.values()
        result = get_args(declared.return_annotation)[-1]
        if self._containers:
            result = self._containers[is_awaited][get_args(result)]
        coroutine: Any = Coroutine
        return inspect.Signature(
            [inspect.Parameter("self", session.kind), *parameters],
            return_annotation=coroutine[Any, Any, result] if is_awaited else result,
        )


def single(operation: Callable[Concatenate[Session, P], Operation[T]]) -> Call[P, T, T]:
    return Call(operation, "_run")


def drained(operation: Callable[Concatenate[Session, P], Operation[T]]) -> Call[P, T, T]:
    """For an operation that reads a stream to its end, and gives one result."""
    return Call(operation, "_run_drained")


def paged(
    operation: Callable[Concatenate[Session, P], Operation[Page[T]]],
) -> Call[P, Listing[T], AsyncListing[T]]:
    return Call(operation, "_run_paged", (Listing, AsyncListing))


def streamed(
    operation: Callable[Concatenate[Session, P], Operation[Consumer[T]]],
) -> Call[P, Stream[T], AsyncStream[T]]:
    return Call(operation, "_run_streamed", (Stream, AsyncStream))


class Calls(Endpoint):
    info = single(spaces_topic.info)
    check_health = single(spaces_topic.check_health)
    trust = single(spaces_topic.trust)

    write = single(writes.write)
    store = single(writes.store)
    update = single(revisions.update)
    correct = single(revisions.correct)
    resolve = single(revisions.resolve)

    retract = single(revisions.retract)
    reinstate = single(revisions.reinstate)
    split = single(revisions.split)
    link = single(revisions.link)
    unlink = single(revisions.unlink)
    merge = single(revisions.merge)
    unmerge = single(revisions.unmerge)
    delete = single(revisions.delete)
    restore = single(revisions.restore)
    plan_erasure = drained(erasure.plan_erasure)
    erase = single(erasure.erase)
    erasure_status = single(erasure.erasure_status)
    plan_revert = drained(reverts_topic.plan_revert)
    revert = single(reverts_topic.revert)
    unrevert = single(reverts_topic.unrevert)
    reverts = paged(reverts_topic.list_reverts)

    get = single(entities.get)
    get_many = single(entities.get_many)
    list = paged(queries.list_entities)
    count = single(queries.count)
    query_notes = single(queries.query_notes)
    entity_types = paged(queries.entity_types)
    recall = single(recall_topic.recall)
    search = single(queries.search)
    lookup = single(queries.lookup)
    conflicts = paged(queries.conflicts)
    duplicates = paged(queries.duplicates)
    sql = drained(_sql.sql)

    observation = single(history_topic.observation)
    history = paged(history_topic.history)
    changes = paged(history_topic.changes)
    diff = single(history_topic.diff)
    why = single(history_topic.why)
    impact = paged(lineage.impact)
    stale = paged(lineage.stale)

    links = paged(graph.links)
    traverse = single(graph.traverse)
    timeline = paged(graph.timeline)

    upload_source = single(sources_topic.upload_source)
    download_source = drained(sources_topic.download_source)
    source = single(sources_topic.get_source)
    sources = paged(sources_topic.list_sources)

    add_document = single(documents.add_document)
    add_turns = single(transcripts.add_turns)

    watch = streamed(events.watch)
    create_subscription = single(events.create_subscription)
    subscriptions = paged(events.list_subscriptions)
    delete_subscription = single(events.delete_subscription)

    lease_holder = single(leases.lease_holder)

    send = single(conversations.send)
    messages = paged(conversations.messages)
    inbox = paged(conversations.inbox)
    watch_messages = streamed(conversations.watch_messages)
    watch_inbox = streamed(conversations.watch_inbox)

    define_schema = single(schemas_topic.define_schema)
    schema = single(schemas_topic.get_schema)
    schemas = single(schemas_topic.list_schemas)
    field_settings = single(schemas_topic.field_settings)

    token = single(access.token)
    whoami = single(access.whoami)
    register_key = single(access.register_key)
    keys = paged(access.list_keys)
    suspend_key = single(access.suspend_key)
    resume_key = single(access.resume_key)
    revoke_key = single(access.revoke_key)
    rotate_key = single(access.rotate_key)
    rotate_key_file = single(access.rotate_key_file)
    update_grants = single(access.update_grants)

    set_policy = single(spaces_topic.set_policy)
    policies = paged(spaces_topic.list_policies)
    guest_limits = single(spaces_topic.guest_limits)
    set_guest_limits = single(spaces_topic.set_guest_limits)
    revoke_read_back = single(spaces_topic.revoke_read_back)

    add_peer = single(peers_topic.add_peer)
    change_peer = single(peers_topic.change_peer)
    pause_peer = single(peers_topic.pause_peer)
    resume_peer = single(peers_topic.resume_peer)
    remove_peer = single(peers_topic.remove_peer)
    peer = single(peers_topic.peer_status)
    peers = paged(peers_topic.list_peers)
    preview_peer = paged(peers_topic.preview_peer)
    sync_peer = drained(peers_topic.sync_peer)
    compare_peer = drained(peers_topic.compare_peer)
    digest = single(peers_topic.digest)

    checkpoint = single(proofs.checkpoint)
    prove = single(proofs.prove)
    evidence = drained(proofs.evidence)
    verify = drained(archives.verify)
    export_archive = drained(archives.export_archive)
    import_archive = single(archives.import_archive)
    export_snapshots = single(_exports.export_snapshots)
    export_links = drained(_exports.export_links)

    create_space = single(spaces_topic.create_space)
    spaces = paged(spaces_topic.list_spaces)
    audit = paged(spaces_topic.audit)


class Client(Calls, BlockingRunner):
    """A connection to one space of one instance, under one key. Threads may share it."""

    # These two hold locks and call the caller's code, which an operation cannot.

    def take_lease(
        self, name: str, *, seconds: float = DEFAULT_SECONDS, type_prefix: str = ""
    ) -> Lease:
        """Take a lease, or raise LEASE_HELD. It runs out `seconds` after its last write."""
        return Lease(self, self._run(leases.take_lease(self.session, name, seconds, type_prefix)))

    def work(
        self,
        type: str,
        handle: Callable[[Snapshot, Lease], Result],
        *,
        where: Iterable[Condition] = (),
        seconds: float = DEFAULT_SECONDS,
        count: int | None = None,
        on_outcome: OnOutcome | None = None,
        type_prefix: str = "",
    ) -> None:
        """Handle each entity that meets the conditions, under a lease that is kept renewed.

        The drafts that `handle` returns are stored once, whichever workers die. If it raises, the
        entity is tried again later. This returns after `count` entities, or when the client closes.
        """
        worker = Worker(self.session, type, where, seconds, count, type_prefix)
        work_blocking(self, worker, handle, on_outcome)


class AsyncClient(Calls, AsyncRunner):
    """The calls of `Client`, to be awaited. It belongs to the event loop of its first call."""

    async def take_lease(
        self, name: str, *, seconds: float = DEFAULT_SECONDS, type_prefix: str = ""
    ) -> AsyncLease:
        """As `Client.take_lease`."""
        taking = leases.take_lease(self.session, name, seconds, type_prefix)
        return AsyncLease(self, await self._run(taking))

    async def work(
        self,
        type: str,
        handle: Callable[[Snapshot, AsyncLease], Awaitable[Result]],
        *,
        where: Iterable[Condition] = (),
        seconds: float = DEFAULT_SECONDS,
        count: int | None = None,
        on_outcome: OnOutcome | None = None,
        type_prefix: str = "",
    ) -> None:
        """As `Client.work`. Cancelling it releases the lease in hand."""
        worker = Worker(self.session, type, where, seconds, count, type_prefix)
        await work_async(self, worker, handle, on_outcome)


class GuestCalls(Endpoint):
    _is_guest = True

    info = single(spaces_topic.info)
    trust = single(spaces_topic.trust)
    types = paged(guests.guest_types)
    field_settings = single(guests.guest_field_settings)

    submit = single(guests.submit)
    submission = single(guests.submission)
    watch_submission = streamed(guests.watch_submission)
    reply = single(guests.reply)

    # For the types that guests may read.
    get = single(entities.get)
    get_many = single(entities.get_many)
    list = paged(queries.list_entities)
    count = single(queries.count)
    query_notes = single(queries.query_notes)
    watch = streamed(events.watch)


class GuestClient(GuestCalls, BlockingRunner):
    """A guest of one space. It has no key unless it is given one, which then signs its writes."""


class AsyncGuestClient(GuestCalls, AsyncRunner):
    """The calls of `GuestClient`, to be awaited."""
