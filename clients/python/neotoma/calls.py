"""The calls that `Client` and `AsyncClient` share, one line each."""

from pathlib import Path
from typing import Any
from weakref import WeakSet

from neotoma.binding import drained, paged, single, streamed
from neotoma.keys import Key
from neotoma.operations import (
    access,
    decisions,
    entities,
    events,
    explanations,
    following,
    graph,
    instance,
    queries,
    revisions,
    sending,
    writes,
)
from neotoma.operations import history as log
from neotoma.operations import messages as message_operations
from neotoma.operations import schemas as schema_operations
from neotoma.operations import sources as source_operations
from neotoma.operations import subscriptions as registry
from neotoma.session import Session


class Calls:
    def __init__(
        self,
        address: str | None = None,
        *,
        key: Key | str | Path | None = None,
        space: str | None = None,
        data_dir: str | Path | None = None,
        instance_id: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        """Nothing is sent until the first call.

        `key` is a key, a key's name in the data folder, or a key file; by default, "owner".
        `instance_id` is the only instance to accept, in place of the first one seen at `address`.
        `timeout` is the deadline of each request, retries included, in seconds.
        """
        self.session = Session(address, key, space, data_dir, instance_id, timeout)
        self._senders: dict[str, Any] = {}
        self._streams: WeakSet[Any] = WeakSet()
        self._closed = False

    info = single(instance.info)
    trust = single(instance.trust)

    write = single(writes.write)
    store = single(writes.store)
    update = single(revisions.update)
    correct = single(revisions.correct)
    resolve = single(revisions.resolve)

    retract = single(decisions.retract)
    reinstate = single(decisions.reinstate)
    split = single(decisions.split)
    link = single(decisions.link)
    unlink = single(decisions.unlink)
    merge = single(decisions.merge)
    unmerge = single(decisions.unmerge)
    delete = single(decisions.delete)
    restore = single(decisions.restore)

    get = single(entities.get)
    get_many = single(entities.get_many)
    list = paged(queries.list_entities)
    count = single(queries.count)
    lookup = single(queries.lookup)
    duplicates = paged(queries.duplicates)

    observation = single(log.observation)
    history = paged(log.history)
    changes = paged(log.changes)
    diff = single(explanations.diff)
    why = single(explanations.why)

    links = paged(graph.links)
    traverse = single(graph.traverse)
    timeline = paged(graph.timeline)

    upload_source = single(source_operations.upload_source)
    download_source = drained(source_operations.download_source)
    source = single(source_operations.get_source)
    sources = paged(source_operations.list_sources)

    watch = streamed(events.watch)
    create_subscription = single(registry.create_subscription)
    subscriptions = paged(registry.list_subscriptions)
    delete_subscription = single(registry.delete_subscription)

    send = single(sending.send)
    messages = paged(message_operations.messages)
    inbox = paged(message_operations.inbox)
    watch_messages = streamed(following.watch_messages)
    watch_inbox = streamed(following.watch_inbox)

    define_schema = single(schema_operations.define_schema)
    schema = single(schema_operations.get_schema)
    schemas = single(schema_operations.list_schemas)
    field_settings = single(schema_operations.field_settings)

    token = single(access.token)
    register_key = single(access.register_key)
